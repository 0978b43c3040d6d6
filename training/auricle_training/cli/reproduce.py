"""Repeat the experiments of the two papers that Auricle implements, and write tables and charts to a directory.

doa     the co-prime paper's Table III and Figures 5 and 6 (about an hour of CPU time)
paint   the PAINT paper's Figures 3 and 4; its --speech needs transcripts, and its recogniser the `recogniser` extra

If it is stopped, the same command resumes.

examples:
  auricle reproduce doa --speech LibriSpeech/train-clean-100 --noise musan --test-speech LibriSpeech/dev-clean
  auricle reproduce paint --speech LibriSpeech/test-clean --noise musan
"""

import argparse
import logging
from pathlib import Path

from auricle.cli.options import create_range_parser
from auricle_training.cli.train import add_corpus_options, add_job_options, import_keras

log = logging.getLogger(__name__)

_RESULT_PATTERNS = ("results.md", "results.json", "*.png", "*.tflite")


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("paper", type=str.lower, choices=("doa", "paint"), help="whose experiments")
    add_corpus_options(parser)
    parser.add_argument("-o", "--output", type=Path, metavar="DIR", help="default: auricle-doa or auricle-paint")
    parser.add_argument("--quick", action="store_true", help="a minute's trial of every step; its figures mean little")
    add_job_options(parser)
    doa = parser.add_argument_group("doa")
    paint = parser.add_argument_group("paint")
    for kind in ("speech", "noise"):
        doa.add_argument(f"--test-{kind}", type=Path, metavar="DIR", help=f"default: the held-out tenth of --{kind}")
    paint.add_argument(
        "--utterances",
        type=create_range_parser(int, 3, 1000),
        default=24,
        metavar="N",
        help="for each point (default: 24)",
    )
    paint.add_argument(
        "--recogniser",
        default="facebook/wav2vec2-base-960h",
        metavar="MODEL",
        help="a directory, a name to download from Hugging Face, or none for SDR alone (default: %(default)s)",
    )


def run(args: argparse.Namespace) -> None:
    directory = args.output or Path(f"auricle-{args.paper}")
    print((_reproduce_doa if args.paper == "doa" else _reproduce_paint)(args, directory))
    log.info("the tables and charts are in %s", directory)


def _reproduce_doa(args: argparse.Namespace, directory: Path) -> str:
    from auricle_training.models.cnn_dataset import Size
    from auricle_training.simulation.corpus import Corpus, load_clips, load_corpus, load_noise
    from auricle_training.trainer.data_loader import open_checkpoint_directory

    corpus, held_out = (load_corpus(args.speech, args.noise, part) for part in (False, True))
    test = Corpus(
        load_clips(args.test_speech) if args.test_speech else held_out.speech,
        load_noise(args.test_noise) if args.test_noise else held_out.noise,
    )
    size = Size(training=30, validation=1, test=1, step_deg=12, epochs=30) if args.quick else Size()
    checkpoint_directory = open_checkpoint_directory(
        directory, {"doa": size, "seed": args.seed, "audio": [corpus.fingerprint, test.fingerprint]}, _RESULT_PATTERNS
    )
    import_keras()
    from auricle_training.papers.doa import reproduce

    return reproduce((corpus, held_out, test), size, directory, checkpoint_directory, args.seed, args.jobs)


def _reproduce_paint(args: argparse.Namespace, directory: Path) -> str:
    from auricle_training.papers.paint import PaintDataset, reproduce
    from auricle_training.papers.transcripts import load_utterances
    from auricle_training.simulation.corpus import Corpus, load_noise
    from auricle_training.trainer.data_loader import open_checkpoint_directory

    utterances = load_utterances(args.speech, 3 if args.quick else args.utterances)
    noise = load_noise(args.noise)
    recogniser = None if args.recogniser.lower() == "none" else args.recogniser
    snrs_db = (0,) if args.quick else (0, 10, 20)
    audio = Corpus([utterance.sound for utterance in utterances], noise).fingerprint
    checkpoint_directory = open_checkpoint_directory(
        directory, {"paint": snrs_db, "seed": args.seed, "audio": audio, "recogniser": recogniser}, _RESULT_PATTERNS
    )
    return reproduce(
        PaintDataset(utterances, noise, recogniser, args.seed), snrs_db, directory, checkpoint_directory, args.jobs
    )
