"""Draw a plate that holds an array's mics: DXF for a laser, SVG to print at 1:1, and STL for a 3D printer.

Sound comes from above, through holes that lie on the mic positions. The breakouts and the Pi hang underneath.
An array of up to 8 channels that is not a ready-made board also gets a wiring drawing for the Pi 5.

examples:
  auricle mount --array ccma8 -o plate
  auricle mount --array my-array.toml --breakout round.toml --pi zero -o plate
"""

import argparse
import contextlib
import dataclasses
import functools
import re
from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING

from auricle.cli import options
from auricle.errors import AuricleError
from auricle.util.files import write_output_atomically
from auricle.util.text import escape_control_characters

if TYPE_CHECKING:
    from auricle.arrays.geometry import MicArray


def add_arguments(parser: argparse.ArgumentParser) -> None:
    options.add_array_option(parser)
    parser.add_argument("-o", "--output", type=Path, required=True, metavar="DIR", help="created if missing")
    parser.add_argument(
        "--breakout", type=Path, metavar="FILE", help="the mic board's sizes, as TOML (default: Adafruit's ICS-43434)"
    )
    parser.add_argument(
        "--pi",
        type=str.lower,
        choices=("b", "zero", "none"),
        default="b",
        help="the hole pattern: b for a Pi 3, 4 or 5 (default), zero, or none",
    )
    parser.add_argument("--thickness", type=float, default=3.0, metavar="MM", help="of the STL, 1.5 to 6 (default: 3)")


def run(args: argparse.Namespace) -> None:
    if not 1.5 <= args.thickness <= 6:
        raise AuricleError("--thickness must be 1.5 to 6 mm: a thinner plate bends, and deeper ports colour the sound")
    from auricle_hw import formats, wiring
    from auricle_hw.breakouts import Breakout, load_breakout
    from auricle_hw.plate import design_plate

    array = _load_unmounted_array(args.array)
    breakout = load_breakout(args.breakout) if args.breakout else Breakout()
    plate = design_plate(array, breakout, None if args.pi == "none" else args.pi)
    files: list[tuple[str, str, Callable[[Path], None]]] = [
        (".dxf", "for a laser: layers CUT and ENGRAVE", functools.partial(formats.write_dxf, plate)),
        (".svg", "to print at 100%", functools.partial(formats.write_svg, plate)),
        (".stl", f"{args.thickness:g} mm thick", lambda path: formats.write_stl(plate, path, args.thickness)),
    ]
    if wiring.is_supported(array):
        files.append(("-wiring.svg", "for a Pi 5", functools.partial(wiring.write_wiring, array)))
    stem = re.sub(r"\W+", "-", array.name)[:40].strip("-") or "plate"
    try:
        args.output.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise AuricleError(
            f"cannot create the directory {args.output}: {error.strerror}; choose another with -o"
        ) from None
    with contextlib.ExitStack() as stack:  # All are replaced, or none.
        for suffix, _, write_file in files:
            write_file(stack.enter_context(write_output_atomically(args.output / f"{stem}{suffix}")))
    width_mm, height_mm = plate.size_mm
    print(
        escape_control_characters(
            f"{array.name}: a plate of {width_mm:.0f} × {height_mm:.0f} mm for {len(array.mics)} mics"
        )
    )
    for suffix, purpose, _ in files:
        print(f"  {escape_control_characters(str(args.output / stem))}{suffix:13}{purpose}")
    if not plate.legs:
        print("It has no room for leg holes.")


def _load_unmounted_array(name: str) -> "MicArray":
    """The positions as the file gives them. Its [mounting] applies to the finished plate."""
    from auricle.arrays.loader import load_array, preset_names
    from auricle.arrays.mounting import Mounting
    from auricle.util.toml_files import read_toml

    array = load_array(name)
    path = Path(name)
    if name.lower() in preset_names() or path.suffix.lower() == ".cfg" or not path.is_file():
        return array
    table = {key.lower(): value for key, value in read_toml(path).items()}.get("mounting", {})
    mounting = Mounting(**{key.lower(): value for key, value in table.items()})
    # With upside_down the transform is a reflection in x-y, which is its own inverse.
    inverse_mounting = mounting if mounting.upside_down else Mounting(-mounting.rotation_deg)
    mics = tuple(
        dataclasses.replace(mic, position_m=inverse_mounting.transform_position_m(*mic.position_m))
        for mic in array.mics
    )
    return dataclasses.replace(
        array, mics=mics, facing=array.facing and inverse_mounting.transform_position_m(*array.facing)
    )
