"""Check a recording, an audio file, or a directory of either: health, replay against the log, accuracy against labels.

Labels are a CSV with the columns file and azimuth, or start, end and azimuth; or a Raven selection table or Audacity
labels with azimuths. An array.toml or labels.csv beside audio files is used unless you name another.
Exit code: 0 on success, 1 if a limit is exceeded or a replay differs, 2 if something could not be read.

examples:
  auricle validate /media/usb/recording-0003 --from 1:00:00 --to 1:30:00 --report report.html
  auricle validate takes --array respeaker-usb --labels takes.csv --max-error 5 --json
"""

import argparse
import contextlib
import json
import logging
import math
from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Any

from auricle.cli import options
from auricle.cli.options import EXIT_BAD_INPUT
from auricle.errors import AuricleError
from auricle.util.text import escape_control_characters, format_clock_time, parse_seconds
from auricle_host.cli.job_options import add_job_options

if TYPE_CHECKING:
    from auricle_host.validation.aggregation import ValidationRun

log = logging.getLogger(__name__)

TOLERANCE_DEG = 10.0
_MAX_LISTED_EVENTS = 8
_LIMIT_OPTIONS = ("max_error", "max_missed", "max_false_alarms", "max_lost", "healthy")


def _parse_time_s(text: str) -> float:
    try:
        return parse_seconds(text)
    except ValueError:
        raise argparse.ArgumentTypeError(f"{text!r} is not a time; give seconds, or h:m:s") from None


def _parse_limit(text: str) -> float:
    with contextlib.suppress(ValueError):
        if (value := float(text)) >= 0:
            return value
    raise argparse.ArgumentTypeError(f"{text!r} is not a limit; give a number that is 0 or more")


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("path", type=Path, metavar="PATH", help="a recording, an audio file or a directory of them")
    options.add_array_option(parser, required=False)
    options.add_options(parser, "model")
    options.add_options(parser, "speech_only", "keep_stationary")
    parser.add_argument("--labels", type=Path, metavar="FILE", help="in degrees and seconds (default: labels.csv)")
    parser.add_argument(
        "--label-origin",
        choices=("service", "recording"),
        help="whose start label times count from, for `listen` and `view` (default: service, if the labels fit)",
    )
    parser.add_argument(
        "--from",
        dest="start_s",
        type=_parse_time_s,
        default=0.0,
        metavar="TIME",
        help="seconds, or h:m:s (default: the start)",
    )
    parser.add_argument(
        "--to",
        dest="end_s",
        type=_parse_time_s,
        default=math.inf,
        metavar="TIME",
        help="seconds, or h:m:s (default: the end)",
    )
    parser.add_argument("--json", action="store_true", help="print the metrics as one JSON object")
    parser.add_argument("--report", type=Path, metavar="OUT.html", help="write a page with plots and audio")
    add_job_options(parser)
    limits = parser.add_argument_group("limits (default: none)")
    limits.add_argument(
        "--tolerance",
        type=_parse_limit,
        default=TOLERANCE_DEG,
        metavar="DEG",
        help="a larger error is a miss (default: %(default)g)",
    )
    limits.add_argument("--max-error", type=_parse_limit, metavar="DEG", help="of the mean error")
    limits.add_argument("--max-missed", type=_parse_limit, metavar="PERCENT", help="of the labelled sources")
    limits.add_argument("--max-false-alarms", type=_parse_limit, metavar="N", help="sources that no label explains")
    limits.add_argument("--max-lost", type=_parse_limit, metavar="SECONDS", help="lost in gaps, in any stream")
    limits.add_argument("--healthy", action="store_true", help="fail on a faulty mic, on clipping, or if not measured")


def run(args: argparse.Namespace) -> int:
    from auricle.arrays.loader import load_array
    from auricle.cli.inputs import check_not_input
    from auricle.util.files import write_output_atomically
    from auricle_host.archive.runner import JobRunner
    from auricle_host.archive.timeline import build_timelines
    from auricle_host.validation.aggregation import validate_recordings
    from auricle_host.validation.inventory import find_recordings
    from auricle_host.validation.label_matching import align_labels, attach_labels
    from auricle_host.validation.labels import get_default_labels_path, read_labels
    from auricle_host.validation.metrics import build_metrics

    if args.report:
        from auricle_host.validation.report import render_report

    if args.start_s >= args.end_s:
        raise AuricleError("--from must come before --to")
    if args.report and args.report.suffix.lower() not in (".html", ".htm"):
        raise AuricleError(f"--report {args.report}: name the page to write, ending in .html")
    errors: list[str] = []
    notes: list[str] = []
    default_labels_path = get_default_labels_path(args.path)
    labels_path = args.labels or (default_labels_path if default_labels_path.is_file() else None)
    array = load_array(args.array) if args.array else None
    items = find_recordings(args.path, array, args.speech_only, args.model, errors, notes, labels_path)
    build_timelines([item for item in items if not item.recording], notes)  # names the files that overlap
    for item in items:
        item.keep_stationary |= args.keep_stationary and not item.recording
    if labels_path:
        attach_labels(items, read_labels(labels_path, notes), errors, not args.path.is_dir(), notes)
        for item in items:
            align_labels(item, args.label_origin, notes)
    with contextlib.ExitStack() as stack:
        if args.report:
            check_not_input(args.report, str(args.path), str(labels_path))
            temporary_path = stack.enter_context(write_output_atomically(args.report))
        with JobRunner(args.model, args.jobs, args.scheduler) as runner:
            validation = validate_recordings(items, args.start_s, args.end_s, args.tolerance, runner, errors, notes)
        metrics = build_metrics(validation)
        validation.errors += _find_uncompared_logs(validation, metrics)
        limits = {name: getattr(args, name) for name in _LIMIT_OPTIONS}
        metrics["limits"] = {name: value for name, value in limits.items() if value is not None and value is not False}
        metrics["failures"] = list(_list_failures(metrics, args))
        metrics["passed"] = not (metrics["failures"] or validation.errors)
        if args.report:
            temporary_path.write_text(
                render_report(args.path.resolve().name, validation, metrics, args.model), "utf-8", "backslashreplace"
            )
    print(
        json.dumps(metrics) if args.json else "\n".join(map(escape_control_characters, _format_summary(metrics))),
        flush=True,
    )
    for error in validation.errors:
        log.error("%s", error)
    return EXIT_BAD_INPUT if validation.errors else int(bool(metrics["failures"]))


def _find_uncompared_logs(validation: "ValidationRun", metrics: dict[str, Any]) -> list[str]:
    """A service's log must not pass because none of it could be compared."""
    return [
        f"{item['name']}: its log was not checked: {item['replay']['reason']}"
        for result, item in zip(validation.results, metrics["items"], strict=True)
        if result.analysis.skipped_frames and not item["replay"]["frames"] and not result.item.is_overridden
    ]


def _list_failures(metrics: dict[str, Any], args: argparse.Namespace) -> Iterator[str]:
    source_count = metrics.get("labelled_sources")
    checks = (
        ("the mean error", metrics.get("mean_error_deg"), args.max_error, "°"),
        (
            "the percentage missed",
            100 * metrics["missed"] / source_count if source_count else None,
            args.max_missed,
            "%",
        ),
        ("the number of false alarms", metrics.get("false_alarms"), args.max_false_alarms, ""),
        ("the audio lost", metrics["lost_s"] or 0, args.max_lost, " s"),
    )
    for name, value, limit, unit in checks:
        if limit is not None and value is None:
            yield f"{name} has a limit, but there are no labels to measure it by"
        elif limit is not None and value > limit:
            yield f"{name} is {value:.3g}{unit}, over the limit of {limit:g}{unit}"
    for item in metrics["items"]:
        if item["replay"] and item["replay"]["result"] == "different":
            yield f"{item['name']} does not replay as it was logged"
        if args.healthy and (item["problems"] or item["clipped_samples"]):
            yield f"{item['name']}: {'; '.join(item['problems']) or 'it clips'}"
        elif args.healthy and "health" in item["not_measured"]:
            yield f"{item['name']}: --healthy cannot pass without measuring {item['not_measured']['health']}"
        if args.max_lost is not None and item["lost_s"] is None:
            yield f"{item['name']}: --max-lost cannot pass, since only a recording shows what was lost"
        elif args.max_lost is not None and "loss" in item["not_measured"]:
            yield f"{item['name']}: --max-lost cannot pass without measuring {item['not_measured']['loss']}"


def _format_summary(metrics: dict[str, Any]) -> Iterator[str]:
    from auricle_host.validation.comparison import NOT_COMPARABLE

    width = max(len(item["name"]) for item in metrics["items"])
    for item in metrics["items"]:
        levels_db = [mic["highest_level_db"] for mic in item["mics"] if mic["highest_level_db"] is not None]
        fields = [
            format_clock_time(item["duration_s"]),
            f"up to {max(levels_db):.0f} dBFS" if levels_db else "level not measured",
            "; ".join(item["problems"]) or ("healthy" if item["health"] == "healthy" else "health not measured"),
        ]
        if item["gaps"]:
            streams = ", ".join(f"{name} {lost_s:.3g} s" for name, lost_s in item["lost_s_by_stream"].items() if lost_s)
            fields.append(f"{item['gaps']} gaps ({item['lost_s']:.1f} s: {streams})")
        fields += [
            f"{item[name]} {name.replace('_', ' ')}" for name in ("clipped_samples", "shed_packets") if item[name]
        ]
        if errors_deg := [error for label in item["labels"] for error in label["errors_deg"]]:
            fields.append(f"error {sum(errors_deg) / len(errors_deg):.1f}°")
        yield f"{item['name']:{width}}  {', '.join(fields)}"
        if replay := item["replay"]:
            differences = (
                f", {replay['different']} of them differing, from {format_clock_time(replay['first_s'])}"
                if replay["different"]
                else ""
            )
            result = (
                f"{replay['result']} ({replay['frames']} frames{differences})" if replay["frames"] else replay["result"]
            )
            yield f"  replay: {result}: {replay['reason']}" if replay["reason"] else f"  replay: {result}"
            if replay["different"] and replay["tolerance"]:
                yield f"  tolerance: {replay['tolerance']}"
        for name, description in item["not_measured"].items():
            if name != "replay" or replay["result"] != NOT_COMPARABLE:  # The replay line gives the reason.
                yield f"  not measured: {description}"
        for event in item["events"][:_MAX_LISTED_EVENTS]:
            yield f"  {format_clock_time(event['time_s'])}  {event['what']}"
    if "mean_error_deg" in metrics:
        yield from ("", f"{metrics['labelled_sources']:4} sources    mean  median     RMS  missed  false alarms")
        for name, row in (("Auricle", metrics), ("SRP-PHAT", metrics["baseline"])):
            if row and "mean_error_deg" in row:
                errors = "".join(f"{row[f'{kind}_error_deg']:7.1f}°" for kind in ("mean", "median", "rms"))
                yield f"{name:12}{errors}{row['missed']:8}{row['false_alarms']:14}"
    elif "false_alarms" in metrics:
        yield from ("", f"false alarms: {metrics['false_alarms']}")
    else:
        yield from ("", "No azimuth label was used, so accuracy was not measured.")
    if metrics.get("correction"):
        yield from ("", f"It looks as if {metrics['correction']['advice']}")
    yield ""
    yield from (f"Note: {note}." for note in metrics["notes"])
    yield from (f"Failed: {failure}." for failure in metrics["failures"])
    unmeasured = sorted({name for item in metrics["items"] for name in item["not_measured"]})
    if metrics["passed"]:
        yield f"Passed, but not fully measured: {', '.join(unmeasured)}." if unmeasured else "Passed."
    elif not metrics["failures"]:
        yield "Not everything could be checked."
