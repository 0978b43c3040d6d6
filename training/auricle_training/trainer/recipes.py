"""The schedules of the four default models."""

from dataclasses import replace

from auricle_training.models.direction_dataset import generate_direction_examples
from auricle_training.models.direction_network import DirectionNetwork
from auricle_training.models.echo_dataset import generate_echo_direction_examples, generate_echo_mask_examples
from auricle_training.models.mask_dataset import generate_mask_examples
from auricle_training.models.mask_network import EchoMaskNetwork, MaskNetwork
from auricle_training.trainer.loop import TrainingConfig

_DIRECTION = TrainingConfig("direction", DirectionNetwork, generate_direction_examples, 12000, 6e-3)
_MASK = TrainingConfig("mask", MaskNetwork, generate_mask_examples, 9000, 6e-3)
_DIRECTION_ECHO = TrainingConfig(
    "direction-echo", DirectionNetwork, generate_echo_direction_examples, 4000, 3e-3, "direction", steps_per_room=12
)
_MASK_ECHO = TrainingConfig(
    "mask-echo", EchoMaskNetwork, generate_echo_mask_examples, 3000, 3e-3, "mask", steps_per_room=12
)
INITIAL_CONFIGS = _DIRECTION, _MASK  # from random weights
ECHO_CONFIGS = _DIRECTION_ECHO, _MASK_ECHO
CONTINUED_CONFIGS = tuple(
    replace(
        config,
        base_model=config.name,
        steps=steps,
        learning_rate=learning_rate,
        steps_per_room=steps_per_room,
        pool_scenes=512,
        base_fraction=base_fraction,
    )
    for config, steps, learning_rate, steps_per_room, base_fraction in (
        (_DIRECTION, 7000, 2.5e-3, 3, 0.7),
        (_MASK, 7000, 2.5e-3, 3, 0.7),
        (_DIRECTION_ECHO, 2000, 1e-3, 6, 0.0),
        (_MASK_ECHO, 2000, 1e-3, 6, 0.0),
    )
)
