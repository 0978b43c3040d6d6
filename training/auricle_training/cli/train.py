"""Train models from a directory of clean speech and a directory of noises. Rooms and arrays are simulated.

Without --array, it rebuilds the default models. They serve every array, so you need this only to teach them other
voices or noises. With --base, it continues from existing models.
--sources does that on a fixed list of public audio, which is how the shipped models were made.
With --array, it trains the co-prime paper's CNN, which serves that array alone.
If it is stopped, the same command resumes. Use the result with --model.

examples:
  auricle train --sources downloads -o my-models
  auricle train --speech LibriSpeech/train-clean-100 --noise ESC-50/audio -o my-models
  auricle train --speech LibriSpeech/train-clean-100 --noise ESC-50/audio --echo -o my-models
  auricle train --speech LibriSpeech/train-clean-100 --noise musan --array my-array.toml -o my-cnn
"""

import argparse
import importlib
import os
from pathlib import Path

from auricle.cli import options
from auricle.errors import AuricleError


def import_keras() -> None:
    """Without its notices, some of which no setting silences."""
    from auricle.runtime.model import suppress_standard_error

    os.environ["KERAS_BACKEND"] = "tensorflow"  # Only its converter exports the models.
    os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "3")
    with suppress_standard_error():
        importlib.import_module("keras")


def add_corpus_options(parser: argparse.ArgumentParser, required: bool = True) -> None:
    parser.add_argument(
        "--speech", type=Path, required=required, metavar="DIR", help="dry speech, one talker to a file"
    )
    parser.add_argument("--noise", type=Path, required=required, metavar="DIR", help="sounds with no speech in them")


def add_job_options(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--seed", type=_parse_seed, default=1, metavar="N", help="of all random choices (default: 1)")
    parser.add_argument(
        "--jobs", type=_parse_jobs, default=os.cpu_count() or 1, metavar="N", help="cores to use (default: all)"
    )


def add_effort_option(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--effort", type=_parse_effort, default=1.0, metavar="X", help="times the usual amount of training (default: 1)"
    )


_parse_seed = options.create_range_parser(int, 0, 2**32 - 1)
_parse_jobs = options.create_range_parser(int, 1, 1024)
_parse_effort = options.create_range_parser(float, 0.0001, 1000)


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_corpus_options(parser, required=False)
    parser.add_argument(
        "--sources",
        type=Path,
        metavar="DIR",
        help="instead of --speech and --noise: a directory of the public sources; missing ones are listed",
    )
    parser.add_argument(
        "--base",
        type=Path,
        metavar="DIR",
        help="continue from the models in DIR (default: with --sources, the shipped ones)",
    )
    options.add_array_option(parser, required=False)
    parser.add_argument(
        "-o", "--output", type=Path, default=Path("auricle-training"), metavar="DIR", help="default: auricle-training"
    )
    parser.add_argument("--only", choices=("direction", "mask"), help="train just this default model (default: both)")
    parser.add_argument(
        "--echo",
        action="store_true",
        help="fine-tune the echo-aware models, from the models in the output directory or else the shipped ones",
    )
    add_effort_option(parser)
    add_job_options(parser)


def run(args: argparse.Namespace) -> None:
    from auricle.arrays.loader import load_array

    if args.array and args.only:
        raise AuricleError(
            "--only chooses among the default models, and --array trains a CNN instead; give one of them"
        )
    if args.array and (args.echo or args.base):
        option = "--echo" if args.echo else "--base"
        raise AuricleError(
            f"{option} fine-tunes the default models, and --array trains a CNN instead; give one of them"
        )
    if not bool(args.speech) == bool(args.noise) == (not args.sources):
        raise AuricleError("give --speech and --noise, or else --sources")
    array = load_array(args.array) if args.array else None
    from auricle_training.simulation.corpus import load_corpus
    from auricle_training.simulation.sources import build_corpus

    speech, noise, notes = args.speech, args.noise, None
    if args.sources:
        build_corpus(args.sources, args.output / "corpus")
        speech, noise, notes = (args.output / "corpus" / kind for kind in ("speech", "noise", "notes"))
    corpus, held_out = (load_corpus(speech, noise, part, notes) for part in (False, True))
    import_keras()
    from auricle_training.trainer.build import build_models
    from auricle_training.trainer.recipes import CONTINUED_CONFIGS, ECHO_CONFIGS, INITIAL_CONFIGS

    if array:
        from auricle_training.trainer.cnn import build_cnn

        build_cnn(array, corpus, held_out, args.output, args.effort, args.seed, args.jobs)
    else:
        is_continued = args.base or args.sources
        configs = CONTINUED_CONFIGS if is_continued else ECHO_CONFIGS if args.echo else INITIAL_CONFIGS
        selected_configs = [
            config
            for config in configs
            if config.name.endswith("-echo") == args.echo and args.only in (None, config.name.removesuffix("-echo"))
        ]
        build_models(selected_configs, corpus, held_out, args.output, args.effort, args.seed, args.jobs, args.base)
