"""The training loop, with checkpoints that let it resume."""

import contextlib
import time
import zipfile
from collections.abc import Callable, Generator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import keras
import numpy as np
import tensorflow as tf
from keras import ops

from auricle.errors import AuricleError
from auricle.util.files import write_atomically
from auricle_training.models.layers import Trunk
from auricle_training.trainer.data_loader import create_progress_bar, generate_batches

_CHECKPOINT_S = 30
_WARM_UP_STEPS = 50  # for a network that starts from trained weights


@dataclass(frozen=True)
class TrainingConfig:
    """A network, its examples and its schedule."""

    name: str
    network: Callable[[], Trunk]
    make_examples: Callable[..., list[Any]]
    steps: int
    learning_rate: float
    base_model: str | None = None  # the name of the model to start from, whose features come first
    scenes_per_step: int = 8
    steps_per_room: int = 1
    pool_scenes: int = 256  # Batches are drawn from this many of the latest examples.
    base_fraction: float = 0  # of the base model in the final weights, which limits what the network forgets

    def scale_steps(self, effort: float) -> int:
        return max(round(self.steps * effort), 1)


class _TrapezoidalSchedule(keras.optimizers.schedules.LearningRateSchedule):
    """A linear warm-up, a constant rate, and a linear decay to zero over the last 70% of the steps."""

    def __init__(self, learning_rate: float, steps: int, warm_up_steps: int) -> None:
        self._learning_rate = learning_rate
        self._steps = steps
        self._warm_up_steps = warm_up_steps

    def __call__(self, step: Any) -> Any:
        step = ops.cast(step, "float32")
        warm_up = ops.minimum((step + 1) / self._warm_up_steps, 1.0)
        return self._learning_rate * warm_up * ops.minimum((1 - step / self._steps) / 0.7, 1.0)


class Trainer:
    def __init__(self, config: TrainingConfig, example: Any, steps: int, checkpoint: Path) -> None:
        self._config = config
        self._steps = steps
        self._checkpoint = checkpoint
        self.features_shape = example.features_q6.shape[1:]
        self.network = config.network()
        self.network.build(self.features_shape)
        schedule = _TrapezoidalSchedule(config.learning_rate, steps, _WARM_UP_STEPS if config.base_model else 1)
        self.optimizer = keras.optimizers.Muon(schedule, weight_decay=0.03, momentum=0.92, global_clipnorm=2.0)
        self.optimizer.build(self.network.trainable_variables)
        # XLA makes TensorFlow's convolutions on a CPU several times slower.
        self.network.compile(self.optimizer, jit_compile=False)
        if checkpoint.exists():
            restore_variables(checkpoint, self._get_variables())

    @property
    def completed_steps(self) -> int:
        return int(self.optimizer.iterations.numpy())

    def fit(self, dataset: Any, seed: int, worker_count: int) -> None:
        """Train until the last step, on examples that the configuration makes from `dataset`."""
        if self.completed_steps >= self._steps:
            return
        config = self._config
        batches = self._generate_batches(dataset, seed, worker_count)
        steps = range(self.completed_steps, self._steps)
        saved_s = time.monotonic()
        with (
            contextlib.closing(batches),
            create_progress_bar(steps, config.name, self._steps, steps.start, "step") as bar,
        ):
            for _, batch in zip(bar, batches, strict=False):
                mean_loss = self.network.train_on_batch(concatenate_examples(batch))
                if not np.isfinite(mean_loss):
                    raise AuricleError(f"the loss of {config.name} diverged; train again with another --seed")
                if time.monotonic() > saved_s + _CHECKPOINT_S:
                    bar.set_postfix_str(f"loss {mean_loss:.3f}", refresh=False)
                    self.network.reset_metrics()
                    save_variables(self._checkpoint, self._get_variables())
                    saved_s = time.monotonic()
        save_variables(self._checkpoint, self._get_variables())

    def _generate_batches(self, dataset: Any, seed: int, worker_count: int) -> Generator[list[Any], None, None]:
        config = self._config
        return generate_batches(
            config.make_examples,
            dataset,
            convert_example,
            np.random.default_rng([seed, self.completed_steps]),
            worker_count,
            config.scenes_per_step,
            int(np.clip(self._steps, config.scenes_per_step, config.pool_scenes)),
            config.steps_per_room,
        )

    def _get_variables(self) -> list[Any]:
        return [*self.network.trainable_variables, *self.optimizer.variables]


def convert_example(example: Any) -> Any:
    """A batch of one, as tensors on the training device."""
    return type(example)(*(ops.convert_to_tensor(field[None]) for field in example))


def concatenate_examples(batches: Sequence[Any]) -> Any:
    return type(batches[0])(*(ops.concatenate(fields) for fields in zip(*batches, strict=True)))


def set_thread_count(count: int) -> None:
    """Call before TensorFlow does any work."""
    tf.config.threading.set_intra_op_parallelism_threads(count)
    tf.config.threading.set_inter_op_parallelism_threads(1)


def save_variables(path: Path, variables: list[Any]) -> None:
    with write_atomically(path) as temporary_path, temporary_path.open("wb") as file:
        np.savez(file, *(variable.numpy() for variable in variables))


def restore_variables(path: Path, variables: list[Any]) -> None:
    try:
        with np.load(path) as saved:
            for variable, value in zip(variables, saved.values(), strict=True):
                variable.assign(value)
    except (ValueError, EOFError, zipfile.BadZipFile):
        raise AuricleError(f"{path} is damaged or from another version; delete it to start again") from None
