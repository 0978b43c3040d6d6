"""Finds the recordings and audio files to validate, and lists their segments, which are analysed in parallel."""

import platform
import re
from collections import defaultdict
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from auricle.arrays.geometry import MicArray
from auricle.arrays.loader import load_array
from auricle.constants import RATE_HZ, SIGNAL_VERSION
from auricle.errors import AudioError, AuricleError
from auricle.formats.audio_reader import AudioFile, redirect_warnings
from auricle.formats.channel_files import is_pattern
from auricle.formats.decoder import NoAudioStreamError
from auricle.formats.discovery import MEDIA_SUFFIXES, find_inputs
from auricle.recording.reader import Recording, Segment
from auricle.recording.writer import get_versions
from auricle.runtime.model import ModelChoice, compute_model_digests
from auricle.util.text import format_names
from auricle_host.validation.comparison import IDENTICAL, NOT_COMPARABLE, SIMILAR, TOLERANT
from auricle_host.validation.label_matching import attach_labels as attach_labels
from auricle_host.validation.labels import Label


@dataclass
class InputSegment:
    """An audio file, or one segment of a recording."""

    audio: Path
    start_s: float
    end_s: float
    segment: Segment | None = None
    rate_hz: int = RATE_HZ

    def make_absolute(self) -> "InputSegment":
        """For a worker, whose working directory may differ."""
        segment = self.segment and Segment(self.segment.log_path.absolute(), self.segment.header)
        return replace(self, audio=self.audio.absolute(), segment=segment)


@dataclass
class InputRecording:
    """An audio file or a whole recording: one timeline."""

    name: str
    array: MicArray
    speech_only: bool
    segments: list[InputSegment]
    path: Path
    made_by: str = ""  # "run" or "listen", for a recording
    recording: Recording | None = None
    replay_criterion: str = NOT_COMPARABLE  # how closely a replay must match the log
    reason: str = ""  # why it is not held to IDENTICAL
    is_overridden: bool = False  # --array or --model is not what it was made with
    labels: list[Label] = field(default_factory=list)
    keep_stationary: bool = False

    @property
    def start_s(self) -> float:
        """The recording's first sample on the service's clock."""
        if not self.recording or self.made_by == "run":
            return 0.0
        extent = self.recording.extent
        return extent.start_sample / RATE_HZ if extent and extent.end_sample else self.segments[0].start_s


def find_recordings(
    path: Path,
    array: MicArray | None,
    speech_only: bool,
    model: ModelChoice,
    errors: list[str],
    notes: list[str] | None = None,
    labels_path: Path | None = None,
) -> list[InputRecording]:
    """Unreadable inputs are appended to `errors`, and unused files other than `labels_path` to `notes`."""
    if not path.exists() and not is_pattern(path):
        raise AuricleError(f"{path} does not exist; give a recording, an audio file or a directory of them")
    root = path if path.is_dir() else path.parent
    items = []
    skipped: list[Path] = []
    names_by_error = defaultdict(list)
    for input_path in find_inputs(path, skipped):
        name = input_path.relative_to(root).as_posix() if input_path != root else input_path.resolve().name
        try:
            if input_path.is_dir():
                items.append(_load_recording(name, input_path, array, model, errors))
            elif input_path != path and _is_unrelated_media(input_path, array):
                skipped.append(input_path)
            else:
                items.append(_load_audio_file(name, input_path, array, speech_only))
        except AudioError as error:
            names_by_error[str(error)].append(name)
        except AuricleError as error:
            if not input_path.is_dir():
                raise
            errors.append(str(error))
    for message, names in names_by_error.items():
        # With a wrong array every file has the same error, which is reported once.
        errors += [f"{subject}: {message}" for subject in (names if items else [format_names(names)])]
    if not items:
        raise AuricleError(format_names(errors) or f"{path} holds no recordings, and no audio files that fit --array")
    for directory in sorted({file.parent for file in skipped if re.fullmatch(r"\d{6,}\.jsonl", file.name)}):
        errors.append(f"{directory} has no recording.json, so its logs were not checked")
    skipped = [file for file in skipped if not labels_path or file.absolute() != labels_path.absolute()]
    if skipped and notes is not None:
        notes.append(
            f"files that were not used: {format_names([file.relative_to(root).as_posix() for file in skipped])}"
        )
    return items


def _is_unrelated_media(path: Path, array: MicArray | None) -> bool:
    """A phone's video or voice memo often lies beside the array's takes or recordings."""
    if path.suffix.lower() not in MEDIA_SUFFIXES or is_pattern(path):
        return False
    if not (array := array or _load_adjacent_array(path)):
        return True
    try:
        with redirect_warnings(), AudioFile(path, None) as file:
            return file.channels != array.channels
    except NoAudioStreamError:
        return True


def _load_adjacent_array(path: Path) -> MicArray | None:
    return load_array(path.with_name("array.toml")) if path.with_name("array.toml").exists() else None


def inspect_audio_file(path: Path, array: MicArray | None = None) -> InputSegment:
    # A take needs `array` to detect a missing channel. For another file, it would repeat the worker's warnings.
    with AudioFile(path, array if is_pattern(path) else None) as file:
        if array:
            file.check_array(array)
        duration_s = file.duration_s or sum(map(len, file.read_blocks())) / file.rate_hz
        return InputSegment(path, 0, duration_s, None, file.rate_hz)


def _load_audio_file(name: str, path: Path, array: MicArray | None, speech_only: bool) -> InputRecording:
    if not (array := array or _load_adjacent_array(path)):
        raise AuricleError(f"specify which array recorded {name} with --array, or put its array.toml beside it")
    return InputRecording(name, array, speech_only, [inspect_audio_file(path, array)], path)


def _load_recording(
    name: str, directory: Path, array: MicArray | None, model: ModelChoice, errors: list[str]
) -> InputRecording:
    recording = Recording(directory)
    recorded_array = load_array(directory / "array.toml") if (directory / "array.toml").exists() or not array else array
    metadata = recording.metadata
    segments = []
    # The segments show their origin too, so a changed `made_by` does not turn the replay off.
    is_from_receiver = metadata.get("made_by") == "listen" and not any(
        "wiring" in segment.header or segment.get_path(".npz").exists() for segment in recording.segments
    )
    errors += [f"{name}/{stem}: its log is missing or damaged" for stem in recording.damaged_stems]
    stems = {
        int(stem) for stem in (*recording.damaged_stems, *(segment.log_path.stem for segment in recording.segments))
    }
    if (missing_count := max(stems, default=0) - min(stems, default=1) + 1 - len(stems)) > 0:
        first_missing = min(n + 1 for n in stems if n + 1 not in stems)
        errors.append(f"{name}: {missing_count} of its segments are missing, from {first_missing:06} on")
    for segment in recording.segments:
        audio = segment.get_path(".wav")
        start_s = segment.start_sample / RATE_HZ
        try:
            if is_from_receiver:
                segments.append(InputSegment(audio, start_s, max(segment.read_last_time_s(), start_s), segment))
            else:
                segments.append(InputSegment(audio, start_s, start_s + inspect_audio_file(audio).end_s, segment))
        except AudioError as error:
            errors.append(f"{name}/{audio.name}: {error}")
    if not segments:
        raise AuricleError(f"{directory} has no segment that can be read")
    tables: dict[str, dict[str, Any]] = defaultdict(dict, {k: v for k, v in metadata.items() if isinstance(v, dict)})
    recorded_versions = tables["versions"]
    made_by = "listen" if is_from_receiver else "run"
    item = InputRecording(
        name,
        array or recorded_array,
        bool(tables["settings"].get("speech_only")),
        segments,
        directory,
        made_by,
        recording,
        keep_stationary=bool(tables["settings"].get("keep_stationary")),
    )
    current_versions = get_versions()
    digests = compute_model_digests(model, has_echo=True)
    if is_from_receiver:
        item.reason = "it was recorded on the host, without the device's state"
    elif array and (array.mics, array.facing) != (recorded_array.mics, recorded_array.facing):
        item.replay_criterion = SIMILAR
        item.is_overridden = True
        item.reason = "--array is not the array that it was made with"
    elif tables["models"].get("direction") != digests["direction"] or tables["models"].get("direction-echo") not in (
        None,
        digests["direction-echo"],
    ):
        item.replay_criterion = SIMILAR
        item.is_overridden = model is not None
        item.reason = "it was made with another direction model; name that one with --model"
    elif not str(recorded_versions.get("auricle")).endswith(f"+signal{SIGNAL_VERSION}"):
        item.replay_criterion = SIMILAR
        item.reason = f"it was made by Auricle {recorded_versions.get('auricle')}, whose signal chain differs"
    elif recorded_versions.get("auricle") != current_versions["auricle"]:
        item.replay_criterion = TOLERANT
        item.reason = (
            f"it was made by Auricle {recorded_versions.get('auricle')}, and this is {current_versions['auricle']}"
        )
    elif metadata.get("machine") != platform.machine() or recorded_versions != current_versions:
        item.replay_criterion = TOLERANT
        item.reason = f"it was made on {metadata.get('machine')}, or with other versions of the libraries"
    else:
        item.replay_criterion = IDENTICAL
    return item
