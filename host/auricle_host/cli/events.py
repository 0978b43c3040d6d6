"""List the sound events in recordings and audio files: when, from where, how loud, and whether they are speech.

Wall-clock time comes from a recording's log, from BWF metadata or from a file's name, and continues across a
recorder's consecutive files. A file that cannot be read is named, the others are processed, and the exit code is 2.

examples:
  auricle events /media/usb -o events.csv
  auricle events --array respeaker-usb sd-card --format raven -o dawn.selections.txt --clips clips
  auricle events --array my-array.toml /mnt/archive --scheduler tcp://head-node:8786 -o events.csv
"""

import argparse
import contextlib
import logging
import sys
from datetime import datetime
from pathlib import Path
from typing import TYPE_CHECKING

from auricle.cli import options
from auricle.cli.options import EXIT_BAD_INPUT
from auricle.errors import AuricleError
from auricle_host.cli.job_options import add_job_options

if TYPE_CHECKING:
    from auricle_host.validation.inventory import InputRecording

log = logging.getLogger(__name__)

_UNSUPPORTED_SUFFIXES = (".xlsx", ".xls", ".ods", ".numbers", ".tsv", ".parquet", ".gz", ".zip")


def _parse_start_time(text: str) -> datetime:
    with contextlib.suppress(ValueError):
        if 1900 < (start_time := datetime.fromisoformat(text)).year < 9000:
            return start_time
    raise argparse.ArgumentTypeError(f"{text!r} is not an ISO 8601 time; give one like 2026-05-01T06:00:00+02:00")


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("paths", nargs="+", type=Path, metavar="PATH", help="recordings, audio files or directories")
    options.add_array_option(parser, required=False)
    options.add_options(parser, "model", "speech_only", "keep_stationary")
    parser.add_argument(
        "--format",
        type=str.lower,
        choices=("csv", "json", "raven", "audacity"),
        help="of the table (default: json if FILE ends in .json or .jsonl, raven for .selections.txt, or else csv)",
    )
    parser.add_argument("--json", dest="format", action="store_const", const="json", help="short for --format json")
    parser.add_argument("-o", "--output", type=Path, metavar="FILE", help="the table (default: standard output)")
    parser.add_argument("--clips", type=Path, metavar="DIR", help="write a WAV of each event here (default: none)")
    options.add_file_method_option(parser, "beam")
    parser.add_argument(
        "--start",
        type=_parse_start_time,
        metavar="TIME",
        help="the audio files are consecutive, and the first begins at this ISO 8601 time (default: from each file)",
    )
    add_job_options(parser)


def run(args: argparse.Namespace) -> int:
    from auricle.processor import ProcessorConfig
    from auricle_host.archive.event_clips import write_clips
    from auricle_host.archive.event_rows import find_event_rows
    from auricle_host.archive.event_tables import FORMATTERS, open_table
    from auricle_host.archive.runner import JobRunner
    from auricle_host.archive.timeline import build_timelines

    format_rows = FORMATTERS[args.format or _infer_format(args.output)]
    errors: list[str] = []
    with contextlib.ExitStack() as stack:
        stack.callback(_log_errors, errors)
        has_file = args.output and str(args.output) != "-"
        output = stack.enter_context(open_table(args.output)) if has_file else sys.stdout
        runner = stack.enter_context(JobRunner(args.model, args.jobs, args.scheduler))
        items = _find_items(args, errors)
        if args.start and errors:
            errors.append("--start was not applied, since it needs the length of every file")
            args.start = None
        timelines = build_timelines(items, errors, args.start)
        config = ProcessorConfig(
            items[0].array, speech_only=args.speech_only, keep_stationary=args.keep_stationary, model=runner.model
        )
        rows = find_event_rows(timelines, config, runner, errors)
        if args.clips:
            args.clips.mkdir(parents=True, exist_ok=True)
            rows = write_clips(rows, args.clips, args.method, runner, errors)
        for line in format_rows(rows):
            print(line, file=output)
        output.flush()
    return EXIT_BAD_INPUT if errors else 0


def _log_errors(errors: list[str]) -> None:
    for error in dict.fromkeys(errors):
        log.error("%s", error)


def _infer_format(path: Path | None) -> str:
    name = path.name.lower() if path else ""
    if name.endswith(_UNSUPPORTED_SUFFIXES):
        raise AuricleError(f"-o {path}: that format is not supported; write a .csv file, which spreadsheets open")
    return "json" if name.endswith((".json", ".jsonl")) else "raven" if name.endswith(".selections.txt") else "csv"


def _find_items(args: argparse.Namespace, errors: list[str]) -> "list[InputRecording]":
    """At least one. An input that is given twice is listed once."""
    from auricle.cli.inputs import load_chosen_array
    from auricle.formats.discovery import group_channel_files
    from auricle_host.validation.inventory import find_recordings

    array = load_chosen_array(args.array) if args.array else None
    items: dict[Path, InputRecording] = {}
    notes: list[str] = []
    for path in group_channel_files(args.paths, []):
        path_errors: list[str] = []
        try:
            for item in find_recordings(path, array, False, args.model, path_errors, notes):
                items.setdefault(item.path.resolve(), item)
        except AuricleError as error:
            path_errors = path_errors or [str(error)]
        # Names are relative to `path`, and the cards of several recorders often have the same ones.
        prefix = f"in {path}: " if len(args.paths) > 1 and path.is_dir() else ""
        errors += [prefix + error for error in path_errors]
    for note in notes:
        log.info("%s", note)
    if not items:
        raise AuricleError(errors.pop())
    return list(items.values())
