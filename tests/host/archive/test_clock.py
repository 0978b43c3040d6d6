"""Wall-clock time, and which files are consecutive."""

import json
import subprocess
from datetime import datetime

import numpy as np
import pytest
import soundfile as sf
from hypothesis import given
from hypothesis import strategies as st

import auricle
from auricle.recording.reader import Recording
from auricle_host.archive.clock import RecordingClock, read_start_time
from auricle_host.archive.timeline import build_timelines
from auricle_host.validation.inventory import find_recordings
from support.archive import ARRAY, write_bwf
from support.environment import require_program
from support.simulation import RATE_HZ
from support.validation import copy_released_recording

SILENCE = np.zeros((round(2.5 * RATE_HZ), 4), np.int16)
SIX_AM_S = 6 * 3600


@pytest.mark.parametrize(
    ("name", "origination", "reference_s", "expected"),
    [
        ("a.wav", "2026-05-0106:00:00", SIX_AM_S + 0.25, "2026-05-01T06:00:00.25"),
        ("a.wav", "2026:05:0106.00.07", 0, "2026-05-01T06:00:07"),
        ("a.wav", "2026-05-0106:00:00", 3600, "2026-05-01T06:00:00"),  # a timecode
        ("a.wav", "2026-05-0100:00:00", SIX_AM_S, "2026-05-01T06:00:00"),
        ("a.wav", "2026-05-0200:00:01", 86399.5, "2026-05-01T23:59:59.5"),
        ("a.wav", "0000-00-0000:00:00", 0, None),
        ("a.wav", "2026-05-01", 0, None),
        ("S4A01234_20260501_061500.wav", "", 0, "2026-05-01T06:15:00"),
        ("2026-05-01T06-15-00.wav", "", 0, "2026-05-01T06:15:00"),
        ("20261301_061500.wav", "", 0, None),
        ("20260501_061500Z.wav", "", 0, "2026-05-01T06:15:00Z"),
        ("20260501T061500+0930_site.wav", "", 0, "2026-05-01T06:15:00+09:30"),
        ("20260501T061500-0400.wav", "", 0, "2026-05-01T06:15:00-04:00"),
        ("20260501_061500-0700.wav", "", 0, "2026-05-01T06:15:00"),  # It may be an end time.
        ("20260501T061500-0001.wav", "", 0, "2026-05-01T06:15:00"),
        ("20260501_061500ZOOM.wav", "", 0, "2026-05-01T06:15:00"),
    ],
)
def test_start_time(tmp_path, name, origination, reference_s, expected):
    write_bwf(tmp_path / name, SILENCE[:10], origination, reference_s)
    start_time = read_start_time(tmp_path / name)
    assert (start_time and start_time.time) == (expected and datetime.fromisoformat(expected))


def test_bwf_from_ffmpeg_is_read_in_rf64(tmp_path):
    require_program("ffmpeg")
    sf.write(tmp_path / "in.wav", SILENCE, RATE_HZ)
    tags = ["origination_date=2026-05-01", "origination_time=06:00:00", f"time_reference={SIX_AM_S * RATE_HZ + 8000}"]
    command = "ffmpeg -i in.wav -write_bext 1 -rf64 always -metadata " + " -metadata ".join(tags) + " out.wav"
    subprocess.run(command.split(), cwd=tmp_path, check=True, capture_output=True)
    assert read_start_time(tmp_path / "out.wav") == (datetime(2026, 5, 1, 6, 0, 0, 500000), "bwf")


@given(st.integers(0, 650), st.binary(min_size=1, max_size=8))
def test_damaged_bwf_gives_a_plausible_time_or_none(tmp_path, offset, patch):
    write_bwf(path := tmp_path / "a.wav", SILENCE[:10], "2026-05-0100:00:00", 5)
    content = path.read_bytes()
    path.write_bytes(content[:offset] + patch + content[offset + len(patch) :])
    start_time = read_start_time(path)
    assert start_time is None or 1900 <= start_time.time.year <= 9000


@pytest.mark.parametrize(
    ("stamps", "expected_file_counts", "overlap_count"),
    [
        ([(0, 0), (2, 0), (5, 0)], [3], 0),  # whole seconds only
        ([(0, SIX_AM_S), (0, SIX_AM_S + 2.5), (0, SIX_AM_S + 5)], [3], 0),
        ([(0, 100), (0, 102.5), (0, 105)], [3], 0),  # a timecode, and the first file's OriginationTime
        ([(0, 100), (30, 102.5)], [1, 1], 0),  # a timecode that runs only while recording
        ([(0, SIX_AM_S), (2, SIX_AM_S + 2.75)], [1, 1], 0),
        ([(0, SIX_AM_S), (2, SIX_AM_S + 2.25)], [1, 1], 1),
        ([(0, 0), (0, 0), (9, 0)], [1, 1, 1], 1),
    ],
)
def test_only_consecutive_files_are_joined(tmp_path, stamps, expected_file_counts, overlap_count):
    """Each file lasts 2.5 s. `stamps` holds the seconds of its OriginationTime, and its TimeReference."""
    for index, (seconds, reference_s) in enumerate(stamps):
        write_bwf(tmp_path / f"{index}.wav", SILENCE, f"2026-05-0106:00:{seconds:02}", reference_s)
    errors = []
    timelines = build_timelines(find_recordings(tmp_path, auricle.load_array(ARRAY), False, None, errors), errors)
    assert [len(timeline.items) for timeline in timelines] == expected_file_counts
    assert len(errors) == overlap_count


def test_files_are_joined_across_a_change_of_utc_offset(tmp_path):
    for stem in ("20261025T025958+0200", "20261025T020000+0100", "20261025T020001"):
        sf.write(tmp_path / f"{stem}.wav", SILENCE, RATE_HZ)
    errors = []
    timelines = build_timelines(find_recordings(tmp_path, auricle.load_array(ARRAY), False, None, errors), errors)
    assert ([len(timeline.items) for timeline in timelines], errors) == ([1, 2], [])


def test_a_later_synchronisation_corrects_earlier_segments(tmp_path):
    directory = copy_released_recording("run", tmp_path)
    assert RecordingClock(Recording(directory)).get_time(0).source == "unsynchronised"
    header, *lines = (directory / "000002.jsonl").read_text().splitlines(keepends=True)
    fields = json.loads(header) | {"utc": "2030-01-01T00:00:10.752+00:00", "clock_synchronised": True}
    (directory / "000002.jsonl").write_text(json.dumps(fields) + "\n" + "".join(lines))
    expected_time = datetime.fromisoformat("2030-01-01T00:00:10Z")
    assert RecordingClock(Recording(directory)).get_time(0) == (expected_time, "synchronised")
