"""Takes and their labels: reading, saving, and checking that they cover the array's directions."""

import logging
import math
from pathlib import Path
from typing import NamedTuple

import numpy as np
import soundfile as sf

from auricle.arrays.geometry import MicArray
from auricle.arrays.mounting import fold_azimuth_deg
from auricle.constants import FRAME_SAMPLES, RATE_HZ
from auricle.dsp.pcm import PcmInput
from auricle.errors import AuricleError
from auricle.formats.audio_reader import AudioFile, prefix_errors
from auricle.util.angles import compute_unit_vectors, subtract_angles_deg
from auricle_host.validation.labels import get_default_labels_path, read_labels

log = logging.getLogger(__name__)

MAX_TAKE_S = 30  # Longer takes are truncated.
MAX_TAKES = 72
MIN_CONFIDENCE = 0.55  # of a take's source
_MIN_TAKE_S = 0.8
_MIN_POWER_RATIO = 3  # of a take's loud frames to its quietest
_MIN_LOUD_FRAMES = 10
_MIN_DIRECTIONS = 6
_MIN_LINE_DIRECTIONS = 5
_MAX_DISTANCE_DEG = 45  # from any direction that the array reports, to the nearest take


class Take(NamedTuple):
    """Every channel at 16 kHz, or only the azimuth if the link carries no raw audio."""

    pcm_q23: np.ndarray | None
    azimuth_deg: float | None = None


class Label(NamedTuple):
    name: str  # for messages
    azimuth_deg: float
    position_index: int = 0  # Takes with the same nonzero index share an error: the talker stood in one position.


class LabelledTake(NamedTuple):
    label: Label
    pcm_q23: np.ndarray  # (samples, channels)


def read_pcm(path: str | Path, array: MicArray, start_s: float = 0, end_s: float = math.inf) -> np.ndarray:
    """(samples, channels) in Q23 at 16 kHz."""
    with prefix_errors(path), AudioFile(path, array) as file:
        start, end = (round(time_s * file.rate_hz) for time_s in (start_s, min(end_s, start_s + MAX_TAKE_S)))
        pcm_input = PcmInput(array, file.rate_hz)
        blocks_q23 = [np.zeros((0, array.channels), np.int32)]
        position = 0
        for block in file.read_blocks():
            if len(span := block[max(start - position, 0) : end - position]):
                blocks_q23.append(pcm_input.process_block(span).copy())
            position += len(block)
            if position >= end:
                break
        return np.concatenate(blocks_q23)


def read_takes(directory: Path, array: MicArray) -> list[LabelledTake]:
    if not directory.is_dir():
        raise AuricleError(f"{directory} is not a directory; give --takes the one with the takes and their labels.csv")
    path = get_default_labels_path(directory)
    if not path.exists():
        raise AuricleError(f"{path} does not exist; list the takes in it, with the columns file and azimuth")
    notes: list[str] = []
    rows = read_labels(path, notes)
    for note in notes:
        log.warning("%s: %s", path, note)
    if len(rows) > MAX_TAKES:
        raise AuricleError(f"{path} lists {len(rows)} takes, and the limit is {MAX_TAKES}; remove some")
    if not all(row.file and len(row.azimuths_deg) == 1 for row in rows):
        raise AuricleError(f"{path}: each row needs a file and exactly one azimuth, since a take has one talker")
    labels = [Label(row.file + f" at {row.start_s:g} s" * row.is_span, row.azimuths_deg[0]) for row in rows]
    check_direction_count(array, [label.azimuth_deg for label in labels])
    return [
        LabelledTake(label, read_pcm(directory / row.file, array, row.start_s, row.end_s))
        for label, row in zip(labels, rows, strict=True)
    ]


def save_take(directory: Path, take: LabelledTake, index: int) -> None:
    """Add a take to a directory that `read_takes` reads."""
    directory.mkdir(parents=True, exist_ok=True)
    name = f"take-{index + 1:02}.wav"
    try:
        sf.write(directory / name, take.pcm_q23 << 8, RATE_HZ, "PCM_24")
    except sf.LibsndfileError as error:
        raise AuricleError(f"cannot write {directory / name}: {error.error_string}") from None
    with get_default_labels_path(directory).open("a") as file:
        file.write("file,azimuth_deg\n" * (index == 0) + f"{name},{take.label.azimuth_deg:g}\n")


def has_signal(pcm_q23: np.ndarray) -> bool:
    """Whether the take's level varies as that of speech does. The array's geometry has no effect on this."""
    if len(pcm_q23) < _MIN_TAKE_S * RATE_HZ:
        return False
    power = np.square(np.diff(pcm_q23, axis=0), dtype=np.float32).mean(axis=1)
    windows = power[: len(power) - len(power) % FRAME_SAMPLES].reshape(-1, FRAME_SAMPLES)
    frame_powers = windows.mean(axis=1) + 1
    return bool((frame_powers > _MIN_POWER_RATIO * np.quantile(frame_powers, 0.05)).sum() >= _MIN_LOUD_FRAMES)


def check_direction_count(array: MicArray, azimuths_deg: list[float]) -> None:
    min_count = _MIN_DIRECTIONS if array.front_deg is None else _MIN_LINE_DIRECTIONS
    if (count := len({round(azimuth_deg) % 360 for azimuth_deg in azimuths_deg})) < min_count:
        raise AuricleError(
            f"too few takes: they have {count} different azimuths, and {array.name} needs at least {min_count}; "
            "record one every 30°"
        )


def check_coverage(array: MicArray, azimuths_deg: list[float]) -> None:
    candidates_deg = np.arange(360.0)
    if array.front_normal is not None and not array.is_near_horizontal:
        directions = compute_unit_vectors(candidates_deg, 15.0)
        candidates_deg = candidates_deg[directions @ array.front_normal >= 0]
    folded_deg = fold_azimuth_deg(np.array(azimuths_deg), array.front_deg)
    distances_deg = np.abs(subtract_angles_deg(candidates_deg[:, None], folded_deg)).min(axis=1)
    if distances_deg.max(initial=0) > _MAX_DISTANCE_DEG:
        raise AuricleError(
            f"the takes do not cover every side: none is within {distances_deg.max():.0f}° of "
            f"{candidates_deg[distances_deg.argmax()]:.0f}°; add takes there, one every 30°"
        )
