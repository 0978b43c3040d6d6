"""Utterances that music starts by mistake: python benchmarks/music.py [--notes DIR] [--scenes N] [--seed N]

Each scene has 4 s of one source in a simulated room. --notes is a directory of recorded notes of instruments.
"""

import argparse
from functools import partial
from pathlib import Path

import numpy as np

import auricle
from auricle.constants import RATE_HZ
from auricle_training.simulation import loudspeakers, scenes, sounds
from auricle_training.simulation.corpus import load_clips
from utterance_scenes import create_room, mix_conversation

SAMPLE_COUNT = 4 * RATE_HZ


def has_utterance(synthesize, seed, index):
    rng = np.random.default_rng([seed, index])
    room = create_room(rng, index)
    sound = synthesize(rng, SAMPLE_COUNT)
    source = scenes.render_source(room.sample_responses(1, 3)[0], sound, RATE_HZ // 2, SAMPLE_COUNT + RATE_HZ)
    scene = mix_conversation(rng, room, [source])
    return bool(list(auricle.utterances(scene.audio, scene.array, RATE_HZ)))


def sample_recorded_music(notes, rng, sample_count):
    return sounds.sample_music(rng, notes, sample_count)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--notes", type=Path)
    parser.add_argument("--scenes", type=int, default=40)
    parser.add_argument("--seed", type=int, default=1)
    args = parser.parse_args()
    kinds = {"a synthetic melody": sounds.synthesize_notes, "synthetic parts": loudspeakers.synthesize_music}
    if args.notes:
        kinds["recorded notes"] = partial(sample_recorded_music, load_clips(args.notes, held_out=True))
    for name, synthesize in kinds.items():
        count = sum(has_utterance(synthesize, args.seed, index) for index in range(args.scenes))
        print(f"{name}: {count} of {args.scenes} scenes gave an utterance", flush=True)


if __name__ == "__main__":
    main()
