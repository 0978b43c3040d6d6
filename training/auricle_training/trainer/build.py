"""Trains each model, exports it, and checks the int8 model against the float one."""

import json
import logging
import shutil
import tempfile
from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import keras
import numpy as np
from keras import ops

from auricle.errors import AuricleError
from auricle.runtime.model import Network, compute_model_digests, get_echo_model_path, get_model_path, open_model
from auricle.util.files import write_atomically
from auricle_training.models.echo_dataset import generate_echo_mask_examples
from auricle_training.models.int8_weights import blend_int8_weights, load_int8_weights
from auricle_training.models.layers import delay_hops
from auricle_training.simulation.corpus import Corpus
from auricle_training.simulation.mapped_clips import map_corpus
from auricle_training.trainer.data_loader import open_checkpoint_directory
from auricle_training.trainer.export import export_int8
from auricle_training.trainer.loop import (
    Trainer,
    TrainingConfig,
    concatenate_examples,
    convert_example,
    set_thread_count,
)

log = logging.getLogger(__name__)

_CALIBRATION_ROOMS = 4
_CHECK_ROOMS = 8
_MAX_INT8_LOSS = 0.1  # how much higher the int8 model's loss may be than the float model's


def build_models(
    configs: Sequence[TrainingConfig],
    corpus: Corpus,
    held_out: Corpus,
    directory: Path,
    effort: float,
    seed: int,
    jobs: int,
    base_directory: Path | None = None,
) -> None:
    """A model that is continued comes from `base_directory`, or else from the shipped ones."""
    worker_count = max(jobs // 2, 1)  # TensorFlow gains little from more than half of the cores.
    set_thread_count(worker_count)
    settings: dict[str, Any] = {"effort": effort, "seed": seed, "audio": corpus.fingerprint}
    base_digests = _compute_base_digests(base_directory) if base_directory else {}
    checkpoint_directory = open_checkpoint_directory(
        directory,
        settings | base_digests,
        [f"{config.name}.tflite" for config in configs],
    )
    with tempfile.TemporaryDirectory(dir=checkpoint_directory) as corpus_directory:
        corpus = map_corpus(corpus, Path(corpus_directory))
        for config in configs:
            keras.utils.set_random_seed(seed)
            config = replace(config, steps=config.scale_steps(effort))
            if config.base_model:
                publish_models([], directory)
            if config.make_examples is generate_echo_mask_examples:  # `mask` runs while nothing plays.
                config = replace(config, make_examples=partial(config.make_examples, model=directory))
            example = sample_examples(config, corpus, 1, seed)[0]
            trainer = Trainer(config, example, config.steps, checkpoint_directory / f"{config.name}.npz")
            base_path = _get_base_path(config, directory, base_directory)
            if base_path and not trainer.completed_steps:
                load_int8_weights(trainer.network, base_path)
            trainer.fit(corpus, seed, worker_count)
            if base_path and config.base_fraction:
                blend_int8_weights(trainer.network, base_path, config.base_fraction)
            exported_path = get_model_path(config.name, checkpoint_directory)
            _export_model(trainer, config, corpus, held_out, seed, exported_path, base_digests.get(config.name))
            publish_models([exported_path], directory)
    log.info("done; use the models with --model %s", directory)


def _get_base_path(config: TrainingConfig, directory: Path, base_directory: Path | None) -> Path | None:
    if config.base_model != config.name:
        return get_model_path(config.base_model, directory) if config.base_model else None
    if config.name.endswith("-echo"):
        return get_echo_model_path(config.name.removesuffix("-echo"), base_directory)
    return get_model_path(config.name, base_directory)


def _compute_base_digests(base_directory: Path) -> dict[str, str]:
    if not all((base_directory / f"{name}.tflite").is_file() for name in ("direction", "mask")):
        raise AuricleError(f"--base {base_directory} must be a directory with direction.tflite and mask.tflite")
    for name in ("direction", "mask"):
        open_model(get_model_path(name, base_directory), "give --base a directory from `auricle train`")
    return compute_model_digests(base_directory, has_echo=True)


def sample_examples(config: TrainingConfig, corpus: Corpus, room_count: int, seed: int) -> list[Any]:
    rng = np.random.default_rng(seed)
    return [example for _ in range(room_count) for example in config.make_examples(rng, corpus)]


def _export_model(
    trainer: Trainer,
    config: TrainingConfig,
    corpus: Corpus,
    held_out: Corpus,
    seed: int,
    path: Path,
    base_digest: str | None,
) -> None:
    recipe = {name: value for name, value in vars(config).items() if not callable(value)}
    description = json.dumps(
        recipe | {"seed": seed, "corpus_digest": corpus.compute_digest(), "base_digest": base_digest}
    )
    features_q6 = [example.features_q6 for example in sample_examples(config, corpus, _CALIBRATION_ROOMS, seed)]
    export_int8(trainer.network, features_q6, path, description)
    float_loss, int8_loss = compare_losses(trainer, path, sample_examples(config, held_out, _CHECK_ROOMS, seed))
    log.info("%s: loss on held-out scenes %.3f as float, %.3f as int8", config.name, float_loss, int8_loss)
    if not int8_loss < float_loss + _MAX_INT8_LOSS:
        raise AuricleError(
            f"the int8 {config.name} model is clearly worse than the float one; train again with another --seed"
        )


def publish_models(paths: list[Path], directory: Path) -> None:
    """Copy the models at `paths` to `directory`, with the shipped version of each missing default model."""
    missing = [get_model_path(name) for name in ("direction", "mask") if not get_model_path(name, directory).exists()]
    for source in (*missing, *paths):
        with write_atomically(directory / source.name) as temporary_path:
            shutil.copyfile(source, temporary_path)


def compare_losses(trainer: Trainer, model: Path, examples: list[Any]) -> tuple[float, float]:
    """The loss of the float network, and of the exported one run as the edge runs it."""
    int8_outputs = []
    for example in examples:
        network = Network(model, trainer.features_shape)
        int8_outputs.append(network.dequantize_outputs(network.run_inference(example.features_q6)))
    batch = concatenate_examples([convert_example(example) for example in examples])
    float_outputs = trainer.network.forward(ops.cast(batch.features_q6, "float32") / 64, delay_hops)
    float_loss, int8_loss = (
        float(sum(trainer.network.compute_loss_terms(outputs, batch)))
        for outputs in (float_outputs, ops.convert_to_tensor(np.array(int8_outputs, np.float32)))
    )
    return float_loss, int8_loss
