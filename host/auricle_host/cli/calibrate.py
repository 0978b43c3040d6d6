"""Measure the array's response or its mounting, and write an array file in which the front is 0° and the left is 90°.

With --takes, --guided or --head, it learns the response of an array in a head or a case from speech at every 30°,
and prints the error before and after. Otherwise it needs speech from the front and from the left only, and finds the
rotation, whether the board is upside down, and whether the channels are rotated. Talk from a metre or two away.

examples:
  auricle calibrate --array mics.toml --takes takes/ -o robot.toml        (audio files and their labels.csv)
  auricle calibrate --array mics.toml --guided -o robot.toml              (live, on the Pi)
  auricle calibrate --array mics.toml --head pca9685 -o robot.toml        (the head turns while you talk)
  auricle calibrate --subscribe pi.local --guided -o robot.toml           (against a running service)
  auricle calibrate --array respeaker-6mic -o robot.toml                  (the mounting only)
  auricle calibrate --array respeaker-6mic --front front.wav --left left.wav -o robot.toml
"""

import argparse
import contextlib
import sys
from pathlib import Path
from typing import TYPE_CHECKING

from auricle.cli import options
from auricle.errors import AuricleError
from auricle_host.cli import listen

if TYPE_CHECKING:
    from auricle.arrays.geometry import MicArray
    from auricle_host.calibration.recorders import RecordTake


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("-o", "--output", type=Path, required=True, metavar="FILE.toml", help="the array file to write")
    options.add_array_option(parser, required=False)
    mode = parser.add_mutually_exclusive_group()
    mode.add_argument("--takes", type=Path, metavar="DIR", help="learn the response from these files and labels.csv")
    mode.add_argument("--guided", action="store_true", help="learn it live, with a prompt for each direction")
    mode.add_argument("--head", metavar="DRIVER[:PORT]", help="learn it live, by turning the head that holds the array")
    mode.add_argument("--front", metavar="FILE", help="for the mounting only, a recording of speech from the front")
    parser.add_argument("--left", metavar="FILE", help="and one from the left")
    parser.add_argument("--head-config", type=Path, metavar="FILE.toml", help="the head's limits, as for `run`")
    parser.add_argument("--save-takes", type=Path, metavar="DIR", help="keep the live takes in this new directory")
    parser.add_argument("--device", metavar="D", help="to capture from (default: the array's own card)")
    listen.add_link_options(parser, required=False)
    parser.add_argument(
        "--seconds",
        type=options.parse_duration_s,
        default=4.0,
        metavar="N",
        help="to speak for, from each direction (default: 4)",
    )


def run(args: argparse.Namespace) -> None:
    from auricle.arrays.loader import format_array_toml, load_array
    from auricle.util.files import write_output_atomically
    from auricle.util.text import escape_control_characters

    _validate_arguments(args)
    array = load_array(args.array) if args.array else None
    calibrate = _calibrate_manifold if args.takes or args.guided or args.head else _calibrate_mounting
    with write_output_atomically(args.output) as temporary_path:
        calibrated_array, messages = calibrate(args, array)
        temporary_path.write_text(format_array_toml(calibrated_array), "utf-8")
    print(*messages, escape_control_characters(f"Wrote {args.output}. Use it with --array, on the Pi too."), sep="\n")


def _validate_arguments(args: argparse.Namespace) -> None:
    from auricle_host.calibration.takes import MAX_TAKE_S

    has_live_source = args.device or listen.has_link(args)
    is_live_manifold = args.guided or args.head
    if bool(args.front) != bool(args.left) or ((args.front or args.takes) and (not args.array or has_live_source)):
        raise AuricleError(
            "to calibrate from files, give --array with --takes or with --front and --left, and no device or link"
        )
    if args.output.suffix.lower() != ".toml" or args.seconds > MAX_TAKE_S:
        raise AuricleError(f"the output's name must end in .toml, and --seconds be at most {MAX_TAKE_S}")
    if (args.head_config and not args.head) or (args.save_takes and not is_live_manifold):
        raise AuricleError("--head-config needs --head, and --save-takes needs --guided or --head")
    if is_live_manifold and args.serial:
        raise AuricleError("a serial link is too slow for every channel; use --subscribe, or calibrate on the Pi")
    if is_live_manifold and args.seconds < 2:
        raise AuricleError("--seconds must be at least 2 with --guided or --head")
    for path in filter(None, (args.output, args.save_takes)):
        if path.exists():
            raise AuricleError(f"{path} already exists; choose another name, or delete it")


def _calibrate_mounting(args: argparse.Namespace, array: "MicArray | None") -> "tuple[MicArray, list[str]]":
    from auricle_host.calibration.mounting import calibrate_mounting
    from auricle_host.calibration.sessions import wait_for_enter
    from auricle_host.calibration.takes import Take, read_pcm

    if args.front and array:
        return calibrate_mounting(array, Take(read_pcm(args.front, array)), Take(read_pcm(args.left, array)))
    takes = []
    with _open_recorder(args, array) as (array, record_take):
        for side in ("front", "left"):
            wait_for_enter(f"Stand at the {side}, press Enter, and talk until asked to stop.")
            takes.append(record_take())
            print("Thank you.", file=sys.stderr, flush=True)
    return calibrate_mounting(array, *takes)


def _calibrate_manifold(args: argparse.Namespace, array: "MicArray | None") -> "tuple[MicArray, list[str]]":
    from auricle.head.settings import load_head_settings
    from auricle_host.calibration.procedure import calibrate_manifold
    from auricle_host.calibration.sessions import collect_guided_takes, collect_head_takes
    from auricle_host.calibration.takes import read_takes, save_take

    if args.takes and array:
        return calibrate_manifold(array, read_takes(args.takes, array))
    head_settings = load_head_settings(args.head_config)
    takes = []
    with _open_recorder(args, array) as (array, record_take):
        if args.head:
            session = collect_head_takes(array, record_take, args.head, head_settings)
        else:
            session = collect_guided_takes(array, record_take)
        with contextlib.closing(session):
            for index, take in enumerate(session):
                takes.append(take)
                if args.save_takes:
                    save_take(args.save_takes, take, index)
    print("Fitting the response.", file=sys.stderr, flush=True)
    return calibrate_manifold(array, takes)


def _open_recorder(
    args: argparse.Namespace, array: "MicArray | None"
) -> "contextlib.AbstractContextManager[tuple[MicArray, RecordTake]]":
    from auricle_host.calibration.recorders import open_device, open_service

    if listen.has_link(args):
        return open_service(listen.connect_client(args, []), array, args.seconds, has_raw=not args.serial)
    return open_device(array, args.device, args.seconds)
