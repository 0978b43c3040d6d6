"""Joins a recorder's consecutive files into timelines, and reads audio across their boundaries."""

import bisect
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from datetime import datetime
from pathlib import Path
from typing import NamedTuple

import numpy as np

from auricle.arrays.geometry import MicArray
from auricle.constants import RATE_HZ
from auricle.errors import AudioError
from auricle.formats.audio_reader import redirect_warnings
from auricle.formats.channel_files import list_files
from auricle.formats.reference import open_audio_file
from auricle_host.archive.clock import (
    BwfMetadata,
    RecordingClock,
    WallTime,
    read_bwf_metadata,
    read_start_time,
    subtract_times_of_day_s,
)
from auricle_host.validation.inventory import InputRecording, inspect_audio_file

_TIMESTAMP_RESOLUTION_S = 1.0  # of OriginationTime and of file names
_MAX_REFERENCE_ERROR_S = 0.001


class AudioPart(NamedTuple):
    """An audio file, and its span on a timeline."""

    name: str
    path: Path  # absolute
    start_s: float
    end_s: float
    rate_hz: int
    files: list[Path]  # `path` or the files of its channels, and then any reference
    reference_path: Path | None = None


@dataclass
class Timeline:
    """One recording, on the service's clock, or consecutive audio files, from the start of the first."""

    items: list[InputRecording]
    start_time: WallTime | None = None  # for audio files
    parts: list[AudioPart] = field(default_factory=list)  # one for each audio file, or each segment with raw audio
    _clock: RecordingClock | None = None

    @property
    def end_s(self) -> float:
        return self.items[0].segments[-1].end_s if self.items[0].recording else self.parts[-1].end_s

    def get_wall_time(self, time_s: float) -> WallTime | None:
        if self._clock:
            return self._clock.get_time(time_s)
        return self.start_time.add_seconds(time_s) if self.start_time else None

    def find_part_index(self, time_s: float) -> int:
        """The last part that starts at or before `time_s`, or else 0."""
        return max(bisect.bisect_right(self.parts, time_s, key=lambda part: part.start_s) - 1, 0)

    def select_parts(self, start_s: float, end_s: float) -> list[AudioPart]:
        parts = self.parts[self.find_part_index(start_s) : self.find_part_index(end_s) + 1]
        return [part for part in parts if part.start_s < end_s and part.end_s > start_s]

    def append_file(self, item: InputRecording) -> None:
        start_s = self.parts[-1].end_s if self.parts else 0.0
        segment = item.segments[0]
        self.items.append(item)
        path = segment.audio.absolute()
        end_s = start_s + segment.end_s
        self.parts.append(AudioPart(str(item.path), path, start_s, end_s, segment.rate_hz, list_files(path)))


def build_timelines(
    items: Sequence[InputRecording], errors: list[str], start_time: datetime | None = None
) -> list[Timeline]:
    """Files of one directory and recorder are joined where one begins as another ends, and overlaps go to `errors`.

    With `start_time`, all audio files are consecutive from then on, in the order given.
    """
    groups = defaultdict(list)
    for item in items:
        metadata = None if item.recording or start_time else read_bwf_metadata(item.path)
        directory = item.path if item.recording else None if start_time else item.path.parent
        groups[directory, metadata and metadata.originator].append((item, metadata))
    timelines = []
    for group in groups.values():
        if group[0][0].recording:
            timelines.append(_build_recording_timeline(group[0][0], errors))
        elif start_time:
            timelines += _join_all_files([item for item, _ in group], WallTime(start_time, "given"))
        else:
            timelines += _join_consecutive_files(group, errors)
    return timelines


def _build_recording_timeline(item: InputRecording, errors: list[str]) -> Timeline:
    assert item.recording
    parts = []
    for input_segment in item.segments:
        segment = input_segment.make_absolute().segment
        if not segment or (start_sample := segment.find_audio_start("raw")) is None:
            continue
        name = str(input_segment.audio)
        path = segment.get_path(".wav")
        start_s = start_sample / RATE_HZ
        try:
            end_s = input_segment.end_s if item.made_by == "run" else start_s + inspect_audio_file(path).end_s
            reference_path = segment.get_reference_path()
            files = [path, reference_path] if reference_path else [path]
            parts.append(AudioPart(name, path, start_s, end_s, RATE_HZ, files, reference_path))
        except AudioError as error:
            errors.append(f"{name}: {error}")
    return Timeline([item], None, parts, RecordingClock(item.recording))


def _can_append(timeline: Timeline, item: InputRecording) -> bool:
    return timeline.items[0].array == item.array and timeline.parts[0].rate_hz == item.segments[0].rate_hz


def _join_all_files(items: list[InputRecording], start_time: WallTime) -> list[Timeline]:
    timelines = [Timeline([], start_time)]
    for item in items:
        if (previous := timelines[-1]).items and not _can_append(previous, item):
            timelines.append(Timeline([], previous.get_wall_time(previous.end_s)))
        timelines[-1].append_file(item)
    return timelines


class _TimedFile(NamedTuple):
    item: InputRecording
    start_time: WallTime
    metadata: BwfMetadata | None

    @property
    def duration_s(self) -> float:
        return self.item.segments[0].end_s


def _join_consecutive_files(
    files: list[tuple[InputRecording, BwfMetadata | None]], errors: list[str]
) -> list[Timeline]:
    timelines = []
    timed_files = []
    for item, metadata in files:
        if start_time := read_start_time(item.path):
            timed_files.append(_TimedFile(item, start_time, metadata))
        else:
            timelines.append(Timeline([]))
            timelines[-1].append_file(item)
    for is_naive in (True, False):  # Times with and without a UTC offset cannot be compared.
        comparable_files = [file for file in timed_files if (file.start_time.time.tzinfo is None) == is_naive]
        timelines += _join_timed_files(sorted(comparable_files, key=lambda file: file.start_time.time), errors)
    return timelines


def _join_timed_files(timed_files: list[_TimedFile], errors: list[str]) -> list[Timeline]:
    timelines = []
    previous = None  # the file that ends last so far
    previous_timeline = Timeline([])
    for file in timed_files:
        gap_s = drift_s = np.inf
        if previous:
            if _continues_reference(previous, file):
                file = file._replace(start_time=previous.start_time.add_seconds(previous.duration_s))
            gap_s = (file.start_time.time - previous.start_time.time).total_seconds() - previous.duration_s
            assert previous_timeline.start_time
            drift_s = (file.start_time.time - previous_timeline.start_time.time).total_seconds()
            drift_s -= previous_timeline.end_s
        is_exact = file.metadata and file.metadata.get_start_time().microsecond
        tolerance_s = _MAX_REFERENCE_ERROR_S if is_exact else _TIMESTAMP_RESOLUTION_S
        if previous and gap_s <= -tolerance_s:
            errors.append(
                f"{file.item.path} overlaps {previous.item.path} by {min(-gap_s, file.duration_s):.3g} s, and both "
                "were used; remove any copy, and keep each recorder's files in their own directory"
            )
        if abs(drift_s) < tolerance_s and _can_append(previous_timeline, file.item):
            timeline = previous_timeline
        else:
            timelines.append(timeline := Timeline([], file.start_time))
        timeline.append_file(file.item)
        if gap_s + file.duration_s > 0:
            previous = file
            previous_timeline = timeline
    return timelines


def _continues_reference(previous: _TimedFile, file: _TimedFile) -> bool:
    """A recorder that splits a take may repeat its OriginationTime, and advance only TimeReference."""
    if not (previous.metadata and file.metadata):
        return False
    error_s = subtract_times_of_day_s(file.metadata.reference_s, previous.metadata.reference_s + previous.duration_s)
    return (
        file.metadata.origination_time == previous.metadata.origination_time and abs(error_s) < _MAX_REFERENCE_ERROR_S
    )


def read_span(
    parts: Sequence[AudioPart], array: MicArray, start_s: float, end_s: float, errors: list[str]
) -> Iterator[np.ndarray]:
    """The blocks from `start_s`, with any reference columns. They stop at `end_s`, or with the last readable audio.

    Audio that is missing before that is zeros. `parts` have one sample rate.
    """
    sample = round(start_s * parts[0].rate_hz)
    end_sample = round(end_s * parts[0].rate_hz)
    for part in parts:
        part_sample = round(part.start_s * part.rate_hz)
        try:
            with redirect_warnings(), open_audio_file(part.path, array, None, part.reference_path) as file:
                file.seek(max(sample - part_sample, 0))
                for block in file.read_blocks():
                    while sample < min(part_sample, end_sample):
                        zero_count = min(part_sample - sample, end_sample - sample, part.rate_hz)
                        yield np.zeros((zero_count, block.shape[1]), block.dtype)
                        sample += zero_count
                    yield block[: end_sample - sample]
                    if (sample := min(sample + len(block), end_sample)) == end_sample:
                        break
                if file.is_damaged:
                    raise AudioError("it is damaged or cut short, so some of its audio is missing; copy it again")
        except AudioError as error:
            errors.append(f"{part.name}: {error}")
