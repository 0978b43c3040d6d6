"""Fine-tune the default direction model on your own labelled recordings.

It teaches the model which sounds to report and which to ignore, in your rooms. Recordings and labels are as
for `auricle validate`; label a sound that should be ignored as `none`. A quarter of the labelled spans are held back,
and the model is saved only if it does better on those. Otherwise the exit code is 1.

example:
  auricle tune takes/ --array respeaker-4mic --labels takes/labels.csv -o my-models
"""

import argparse
import json
import logging
from pathlib import Path

from auricle.cli import options
from auricle_training.cli.train import add_effort_option, add_job_options, import_keras

log = logging.getLogger(__name__)


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("path", type=Path, metavar="PATH", help="a recording, an audio file or a directory of them")
    options.add_array_option(parser, required=False)
    parser.add_argument("--labels", type=Path, metavar="CSV", help="default: the labels.csv beside the audio")
    parser.add_argument(
        "-o", "--output", type=Path, default=Path("auricle-tuned"), metavar="DIR", help="default: auricle-tuned"
    )
    parser.add_argument("--json", action="store_true", help="give the figures before and after as one JSON object")
    add_effort_option(parser)
    add_job_options(parser)


def run(args: argparse.Namespace) -> int:
    from auricle.arrays.loader import load_array
    from auricle_training.trainer.labelled_clips import load_labelled_clips, split_clips

    clips = load_labelled_clips(args.path, load_array(args.array) if args.array else None, args.labels)
    training, validation_clips = split_clips(clips, args.seed)
    import_keras()
    from auricle_training.trainer.fine_tuning import tune

    outcome = tune(training, validation_clips, args.output, args.effort, args.seed, args.jobs)
    if args.json:
        print(json.dumps(outcome._asdict()))
    else:
        print(f"On {len(validation_clips)} held-back clips:\n{'':18}{'before':>8}{'after':>8}")
        for name, value in outcome.before.items():
            print(f"{name.replace('_deg', ', °').replace('_', ' '):18}{value:8g}{outcome.after[name]:8g}")
    if outcome.saved:
        log.info("done; use the model with --model %s", args.output)
    else:
        log.warning("it did no better, so nothing was saved; keep the default model, or record more")
    return int(not outcome.saved)
