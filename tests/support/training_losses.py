"""Prints, as JSON, each network's held-out loss before training and as the exported model.

usage: python training_losses.py SPEECH_DIRECTORY NOISE_DIRECTORY MODEL_DIRECTORY SEED
It is a script so that TensorFlow is not initialised in the test process.
"""

import json
import sys
from pathlib import Path

import keras

from auricle.runtime.model import get_model_path
from auricle_training.simulation.corpus import load_corpus
from auricle_training.trainer.build import compare_losses, sample_examples
from auricle_training.trainer.loop import Trainer, set_thread_count
from auricle_training.trainer.recipes import INITIAL_CONFIGS

ROOM_COUNT = 8


def measure_losses(recipe, corpus, model_directory, seed):
    keras.utils.set_random_seed(seed)  # gives the initial weights of the training run
    examples = sample_examples(recipe, corpus, ROOM_COUNT, seed)
    untrained = Trainer(recipe, examples[0], 1, model_directory / "no-checkpoint")
    return compare_losses(untrained, get_model_path(recipe.name, model_directory), examples)


if __name__ == "__main__":
    speech_directory, noise_directory, model_directory = map(Path, sys.argv[1:4])
    set_thread_count(1)
    corpus = load_corpus(speech_directory, noise_directory, True)
    print(json.dumps({r.name: measure_losses(r, corpus, model_directory, int(sys.argv[4])) for r in INITIAL_CONFIGS}))
