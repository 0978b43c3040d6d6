"""Wall-clock time: from a recording's log, from BWF metadata (EBU Tech 3285), or from a file's name."""

import bisect
import contextlib
import os
import re
import struct
from datetime import datetime, timedelta
from pathlib import Path
from typing import NamedTuple

from auricle.constants import RATE_HZ
from auricle.formats.channel_files import list_files
from auricle.recording.reader import Recording

DAY_S = 86400
_CHUNK_HEADER = struct.Struct("<4sI")
_FMT_CHUNK = struct.Struct("<4xI")  # the sample rate
_BEXT_CHUNK = struct.Struct("<256x32s32x10s8sQ")  # Originator, OriginationDate, OriginationTime and TimeReference
_MAX_CHUNKS = 64
_MAX_REFERENCE_OFFSET_S = 60  # A TimeReference further than this from OriginationTime is a timecode.
_NAME_TIMESTAMP = re.compile(r"(?<!\d)(20\d\d)[-_]?(\d\d)[-_]?(\d\d)[-_T $]?(\d\d)[-_:.]?(\d\d)[-_:.]?(\d\d)(?!\d)")
_NAME_UTC_OFFSET = re.compile(r"(Z|[+-](0\d|1[0-4]):?(00|30|45))(?![\dA-Za-z])")


class WallTime(NamedTuple):
    time: datetime  # UTC for a recording. Naive for BWF, and for a file name without a UTC offset.
    source: str  # "synchronised" or "unsynchronised" for a recording; "bwf", "filename" or "given"

    def add_seconds(self, offset_s: float) -> "WallTime":
        return WallTime(self.time + timedelta(seconds=offset_s), self.source)


class BwfMetadata(NamedTuple):
    originator: bytes
    origination_time: datetime
    reference_s: float  # of the first sample, since midnight

    def get_start_time(self) -> datetime:
        """TimeReference is exact to the sample, but many recorders leave it 0 or fill it from a timecode."""
        time = self.origination_time
        seconds_of_day = time.hour * 3600 + time.minute * 60 + time.second
        if not seconds_of_day and self.reference_s < DAY_S - _MAX_REFERENCE_OFFSET_S:  # OriginationTime is not set.
            return time + timedelta(seconds=self.reference_s)
        offset_s = subtract_times_of_day_s(self.reference_s, seconds_of_day)
        is_time_of_day = self.reference_s and abs(offset_s) <= _MAX_REFERENCE_OFFSET_S
        return time + timedelta(seconds=offset_s) if is_time_of_day else time


def subtract_times_of_day_s(first_s: float, second_s: float) -> float:
    """The difference within ±12 hours."""
    return (first_s - second_s + DAY_S / 2) % DAY_S - DAY_S / 2


def read_start_time(path: Path) -> WallTime | None:
    """When an audio file or a per-channel take begins."""
    if metadata := read_bwf_metadata(path):
        return WallTime(metadata.get_start_time(), "bwf")
    if match := _NAME_TIMESTAMP.search(path.stem):
        with contextlib.suppress(ValueError):
            return WallTime(_parse_name_timestamp(match), "filename")
    return None


def _parse_name_timestamp(match: re.Match[str]) -> datetime:
    """Outside ISO 8601's form with a T, a suffix such as -0700 may be an end time, so it is not a UTC offset."""
    digits = "".join(match.groups())
    offset = _NAME_UTC_OFFSET.match(match.string, match.end())
    if offset and ("T" in match[0] or not offset[0].startswith("-")):
        return datetime.strptime(digits + offset[0], "%Y%m%d%H%M%S%z")
    return datetime.strptime(digits, "%Y%m%d%H%M%S")


def read_bwf_metadata(path: Path) -> BwfMetadata | None:
    """None unless the file has a `bext` chunk with a valid date."""
    try:
        chunks = _read_chunks(list_files(path)[0])
        (rate_hz,) = _FMT_CHUNK.unpack_from(chunks[b"fmt "])
        originator, date, time, reference_samples = _BEXT_CHUNK.unpack_from(chunks[b"bext"])
        # The standard allows several separators.
        digits = re.sub(rb"\D", b"", date) + (re.sub(rb"\D", b"", time) or b"000000")
        origination_time = datetime.strptime(digits.decode(), "%Y%m%d%H%M%S")
        has_time = bool(reference_samples or re.search(rb"\d", time))
        if not has_time or len(digits) != 14 or not 1900 < origination_time.year < 9000:
            return None
        return BwfMetadata(originator.rstrip(b"\0"), origination_time, reference_samples / rate_hz)
    except (OSError, KeyError, ValueError, ZeroDivisionError, struct.error):
        return None


def _read_chunks(path: Path) -> dict[bytes, bytes]:
    """The first bytes of each chunk of a RIFF or RF64 file, by id."""
    chunks: dict[bytes, bytes] = {}
    with path.open("rb") as file:
        if not re.fullmatch(rb"(RIFF|RF64)....WAVE", file.read(12), re.DOTALL):
            return chunks
        for _ in range(_MAX_CHUNKS):
            if len(header := file.read(_CHUNK_HEADER.size)) < _CHUNK_HEADER.size:
                break
            chunk_id, size_bytes = _CHUNK_HEADER.unpack(header)
            content = file.read(min(size_bytes, _BEXT_CHUNK.size))
            chunks.setdefault(chunk_id, content)
            file.seek(size_bytes + size_bytes % 2 - len(content), os.SEEK_CUR)
    return chunks


class RecordingClock:
    """Converts the service's clock to UTC.

    Each segment logs the time at its start. If any was logged with a synchronised clock, only those are used: a Pi
    without an RTC has the wrong time until it reaches a network.
    """

    def __init__(self, recording: Recording) -> None:
        anchors: list[tuple[float, WallTime]] = []
        for segment in recording.segments:
            with contextlib.suppress(KeyError, TypeError, ValueError):
                time = datetime.fromisoformat(segment.header["utc"])
                source = "synchronised" if segment.header.get("clock_synchronised") is True else "unsynchronised"
                anchors.append((segment.start_sample / RATE_HZ, WallTime(time, source)))
        self._anchors = [anchor for anchor in anchors if anchor[1].source == "synchronised"] or anchors[:1]

    def get_time(self, time_s: float) -> WallTime | None:
        if not self._anchors:
            return None
        index = max(bisect.bisect_right(self._anchors, time_s, key=lambda anchor: anchor[0]) - 1, 0)
        anchor_s, wall_time = self._anchors[index]
        try:
            return wall_time.add_seconds(time_s - anchor_s)
        except OverflowError:  # a damaged log
            return None
