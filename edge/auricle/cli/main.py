"""Finds the command, runs it, and turns bad input into one message and exit code 2."""

import argparse
import contextlib
import importlib
import logging
import os
import sys
from collections.abc import Sequence
from typing import Any

from auricle.cli.options import EXIT_BAD_INPUT
from auricle.errors import AuricleError
from auricle.util.extras import load_extra, require_extra
from auricle.util.signals import unwind_on_termination
from auricle.util.text import escape_control_characters

LOGGED_PACKAGES = ("auricle", "auricle_host", "auricle_hw", "auricle_training")

# name: (summary, the extra whose package supplies it)
_COMMANDS: dict[str, tuple[str, str | None]] = {
    "demo": ("try Auricle on a bundled clip", None),
    "locate": ("say where the sounds in a recording come from", None),
    "track": ("follow the sources in a recording over time", None),
    "extract": ("extract one talker's voice, or each talker's, from a recording", None),
    "utterances": ("list who said what in a recording, and save each utterance", None),
    "run": ("listen live, and send directions and the voice over UDP or serial", None),
    "listen": ("receive from a running service", "host"),
    "view": ("watch, steer and hear a service or a recording in the browser", "host"),
    "events": ("list the sound events in recordings, for a spreadsheet, Raven or Audacity", "host"),
    "validate": ("check recordings: health, replay, and accuracy against labels", "host"),
    "calibrate": ("measure the array's response or its mounting, and write its file", "host"),
    "ros": ("publish what a service hears on ROS 2 topics", "host"),
    "provision": ("prepare a Pi's SD card, so that it listens from its first boot", "host"),
    "doctor": ("check this Pi, its driver and its mics, and say what to do", None),
    "key": ("make the key that protects UDP", None),
    "arrays": ("list the mic arrays, or draw one", None),
    "mount": ("draw a plate that holds an array's mics, to cut or print", "hw"),
    "train": ("rebuild the models, or train the co-prime paper's CNN for an array", "train"),
    "tune": ("fine-tune the direction model on your own labelled recordings", "train"),
    "reproduce": ("repeat the experiments of the two papers", "train"),
}


def main(argv: Sequence[str] | None = None) -> int:
    # Nothing here multiplies large matrices, and idle BLAS threads spin.
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
    stdout: Any = sys.stdout
    stdout.reconfigure(errors="backslashreplace")
    _log_to_standard_error()
    arguments = list(sys.argv[1:] if argv is None else argv)
    try:
        name = _create_main_parser().parse_args(arguments[:1] or ["--help"]).command
        extra = _COMMANDS[name][1]
        command = (
            load_extra("auricle.commands", name, extra) if extra else importlib.import_module(f"auricle.cli.{name}")
        )
        parser = argparse.ArgumentParser(
            f"auricle {name}", description=command.__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
        )
        command.add_arguments(parser)
        args = parser.parse_intermixed_args(arguments[1:])
        with unwind_on_termination(), require_extra(extra) if extra else contextlib.nullcontext():
            exit_code = command.run(args)
        sys.stdout.flush()
        return int(exit_code or 0)
    except BrokenPipeError:  # The reader, such as `head`, closed the pipe.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 0
    except (AuricleError, OSError) as error:
        logging.getLogger("auricle").error("%s", error)
        return EXIT_BAD_INPUT
    except KeyboardInterrupt:
        return 130


class _VersionAction(argparse.Action):
    def __call__(self, parser: argparse.ArgumentParser, *unused: Any) -> None:
        print("auricle", importlib.import_module("importlib.metadata").version("auricle"))
        parser.exit()


def _create_main_parser() -> argparse.ArgumentParser:
    command_list = "".join(f"\n  {name:10} {summary}" for name, (summary, _) in _COMMANDS.items())
    parser = argparse.ArgumentParser(
        "auricle",
        usage="auricle COMMAND [options]",
        description=f"Finds who is speaking and from where, with any mic array.\n\ncommands:{command_list}",
        epilog="example:\n  auricle locate --array respeaker-usb meeting.wav\n\n`auricle COMMAND --help` says more.",
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    parser.add_argument("command", choices=_COMMANDS, metavar="COMMAND", help=argparse.SUPPRESS)
    parser.add_argument("--version", action=_VersionAction, nargs=0, help="show the version and exit")
    return parser


class _SingleLineFormatter(logging.Formatter):
    def format(self, record: logging.LogRecord) -> str:
        return f"auricle: {escape_control_characters(record.getMessage())}"


def _log_to_standard_error() -> None:
    handler = logging.StreamHandler()
    handler.setFormatter(_SingleLineFormatter())
    for package in LOGGED_PACKAGES:
        logger = logging.getLogger(package)
        logger.handlers = [handler]
        logger.propagate = False
        logger.setLevel(logging.INFO)
