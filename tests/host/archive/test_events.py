"""`auricle events`, on a scene whose events are known."""

import csv
import io
import json
import os
import shutil
from datetime import datetime

import crowsetta
import numpy as np
import pytest
import soundfile as sf
import soxr

from auricle.cli.main import main
from auricle.recording import writer
from auricle_host.archive import runner
from support.archive import (
    ARRAY,
    SCENE_EVENTS,
    assert_scene_events,
    get_spans,
    run_events,
    simulate_scene,
    write_bwf,
    write_channel_files,
)
from support.simulation import RATE_HZ, compute_ratio_db
from support.validation import RELEASED, run_validate


@pytest.fixture
def scene_path(tmp_path):
    sf.write(path := tmp_path / "scene.wav", simulate_scene(), RATE_HZ)
    return path


@pytest.fixture(scope="module")
def recording(tmp_path_factory):
    """Its segments end at 4.8 and 9.6 s. The first boundary is inside an event."""
    directory = tmp_path_factory.mktemp("field")
    sf.write(path := directory / "scene.wav", simulate_scene(), RATE_HZ)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(writer, "SEGMENT_SAMPLES", round(4.8 * RATE_HZ))
        assert main(["run", "-a", ARRAY, "--input", str(path), "--unpaced", "--record", str(directory)]) == 0
    return directory / "recording-0001"


@pytest.fixture
def split_take(tmp_path):
    """Two consecutive BWF files. The boundary is at 4.7 s, inside an event, and midnight is at 6 s."""
    (directory := tmp_path / "card").mkdir()
    first, second = np.split(simulate_scene(), [round(4.7 * RATE_HZ) + 3])
    write_bwf(directory / "take9.wav", first, "2026-05-0123:59:54")
    write_bwf(directory / "take10.wav", second, "2026-05-0123:59:58")
    return directory


def get_elapsed_s(row, field, start_time):
    return (datetime.fromisoformat(row[field]) - datetime.fromisoformat(start_time)).total_seconds()


@pytest.mark.parametrize("job_s", [600, 0.032 * 50])
def test_events_match_the_scene_however_it_is_split(cli, scene_path, monkeypatch, job_s):
    monkeypatch.setattr(runner, "JOB_S", job_s)
    rows, _ = run_events(cli, "-a", ARRAY, scene_path)
    assert_scene_events(get_spans(rows))
    assert [row["track"] for row in rows] == [1, 2, 1]
    assert [row["speech"] > 0.5 for row in rows] == [True, False, True]
    assert [row["level_db"] for row in rows] == pytest.approx([-30.5] * 3, abs=2)
    assert {row["wall_start"] for row in rows} == {None}


def test_level_ignores_dc_and_the_sample_rate(cli, tmp_path):
    sf.write(tmp_path / "x.wav", soxr.resample(simulate_scene() / 32768, RATE_HZ, 44100) + 0.2, 44100)
    rows, _ = run_events(cli, "-a", ARRAY, tmp_path / "x.wav", "--speech-only")
    assert [row["level_db"] for row in rows] == pytest.approx([-30.5] * 2, abs=2)
    assert [row["start_s"] for row in rows] == pytest.approx([0.5, 7], abs=0.25)


def test_time_and_tracks_continue_across_consecutive_files(cli, split_take):
    rows, _ = run_events(cli, "-a", ARRAY, split_take)
    start_time = "2026-05-01T23:59:54"
    assert_scene_events(
        [
            (
                get_elapsed_s(row, "wall_start", start_time),
                get_elapsed_s(row, "wall_end", start_time),
                row["azimuth_deg"],
            )
            for row in rows
        ]
    )
    assert [(os.path.split(row["file"])[1], row["track"], row["clock"]) for row in rows] == [
        ("take9.wav", 1, "bwf"),
        ("take9.wav", 2, "bwf"),
        ("take10.wav", 1, "bwf"),
    ]
    assert rows[2]["start_s"] == pytest.approx(7 - 4.7, abs=0.25)
    given_rows, _ = run_events(cli, "-a", ARRAY, split_take, "--start", "2030-01-01T12:00+02:00")
    assert get_elapsed_s(given_rows[2], "wall_start", "2030-01-01T10:00Z") == pytest.approx(7, abs=0.25)


def test_a_recording_gives_the_same_events_from_its_log_and_from_a_replay(cli, recording):
    rows, _ = run_events(cli, recording)
    assert_scene_events(get_spans(rows))
    assert [row["level_db"] for row in rows] == pytest.approx([-30.5] * 3, abs=2)
    start_time = json.loads((recording / "000001.jsonl").read_text().splitlines()[0])["utc"]
    assert get_elapsed_s(rows[0], "wall_start", start_time) == pytest.approx(rows[0]["start_s"], abs=0.002)
    speech_rows, _ = run_events(cli, recording, "--speech-only")
    assert np.array(get_spans(speech_rows)) == pytest.approx(np.array(get_spans(rows[::2])), abs=1)
    assert speech_rows[0]["track"] == speech_rows[1]["track"]


def test_a_recording_without_raw_audio_has_events_but_no_levels(cli, tmp_path):
    source = RELEASED / "listen" / "recording-0001"
    for path in source.iterdir():
        if not path.match("0*[0-9].wav"):
            (tmp_path / path.name).write_bytes(path.read_bytes())
    expected_rows, _ = run_events(cli, source)
    rows, stderr = run_events(cli, tmp_path, "--clips", tmp_path / "clips", exit_code=2)
    assert get_spans(rows) == get_spans(expected_rows) != []
    assert expected_rows[0]["level_db"] < 0
    assert (rows[0]["level_db"], rows[0]["audio"]) == (None, None)
    assert "--raw" in stderr


@pytest.mark.parametrize("input_name", ["scene_path", "split_take", "recording"])
def test_a_raven_table_is_read_by_crowsetta_and_by_validate(cli, request, tmp_path, input_name):
    path = request.getfixturevalue(input_name)
    table = tmp_path / "x.selections.txt"
    assert cli("events", "-a", ARRAY, path, "-o", table).returncode == 0
    raven = crowsetta.formats.bbox.Raven.from_file(table)
    boxes = raven.to_bbox()
    azimuths_deg = raven.df["Azimuth (deg)"]
    assert_scene_events([(box.onset, box.offset, deg) for box, deg in zip(boxes, azimuths_deg, strict=True)])
    assert [box.label for box in boxes] == ["speech", "sound", "speech"]
    metrics = run_validate(cli, path, "-a", ARRAY, "--labels", table, "--max-error", 3)
    assert (metrics["labelled_sources"], metrics["missed"]) == (3, 0)


def test_audacity_labels_are_read_by_crowsetta_and_by_validate(cli, scene_path, tmp_path):
    table = tmp_path / "x.txt"
    assert cli("events", "-a", ARRAY, scene_path, "--format", "audacity", "-o", table).returncode == 0
    segments = crowsetta.formats.seq.AudSeq.from_file(table).to_seq().segments
    assert_scene_events([(part.onset_s, part.offset_s, float(part.label.split()[1])) for part in segments])
    metrics = run_validate(cli, scene_path, "-a", ARRAY, "--labels", table, "--max-error", 3)
    assert (metrics["labelled_sources"], metrics["missed"]) == (3, 0)


def test_csv_is_read_by_validate_and_keeps_names_as_text(cli, scene_path, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    assert cli("events", "-a", ARRAY, "scene.wav", "-o", "x.csv").returncode == 0
    assert run_validate(cli, "scene.wav", "-a", ARRAY, "--labels", "x.csv", "--max-error", 3)["labelled_sources"] == 3
    scene_path.rename(name := '=1+1,\t"x".wav')
    for table_format, delimiter, heading in ("csv", ",", "file"), ("raven", "\t", "Begin File"):
        output = cli("events", "-a", ARRAY, name, "--format", table_format).stdout
        rows = list(csv.DictReader(io.StringIO(output), delimiter=delimiter))
        assert [row[heading] for row in rows] == ['\'=1+1,\\t"x".wav'] * 3


def test_only_an_unedited_table_is_replaced(cli, scene_path, tmp_path):
    table = tmp_path / "x.csv"
    for _ in range(2):
        assert cli("events", "-a", ARRAY, scene_path, "-o", table).returncode == 0
    table.write_text(table.read_text() + "a robin\n")
    for path in table, scene_path:
        content = path.read_bytes()
        result = cli("events", "-a", ARRAY, scene_path, "-o", path)
        assert (result.returncode, path.read_bytes()) == (2, content)
        assert "was kept" in result.stderr


def test_a_clip_holds_its_event_across_a_file_boundary(cli, split_take, tmp_path):
    rows, _ = run_events(cli, "-a", ARRAY, split_take, "--clips", tmp_path / "clips")
    assert len(list((tmp_path / "clips").iterdir())) == len(SCENE_EVENTS)
    assert get_spans(run_events(cli, "-a", ARRAY, tmp_path)[0]) == get_spans(rows)  # Clips are not inputs.
    for row in rows:
        clip, rate_hz = sf.read(row["audio"])
        start = round((get_elapsed_s(row, "wall_start", "2026-05-01T23:59:54") - 0.25) * RATE_HZ)
        assert len(clip) / rate_hz == pytest.approx(row["end_s"] - row["start_s"] + 0.5, abs=0.01)
        mic = simulate_scene()[start - 16 : start + len(clip) + 16, 0].astype(float)
        assert np.correlate(mic, clip).max() > 0.9 * np.linalg.norm(mic) * np.linalg.norm(clip)


def test_clips_of_a_rotated_array_are_steered_in_its_own_frame(cli, recording, tmp_path):
    rotated = shutil.copytree(recording, tmp_path / "rotated")
    for path in rotated.glob("*.jsonl"):
        header, *entries = map(json.loads, path.read_text().splitlines())
        for source in (source for entry in entries if "time_s" in entry for source in entry["sources"]):
            source["azimuth_deg"] = (source["azimuth_deg"] + 90) % 360
        path.write_text("".join(json.dumps(entry) + "\n" for entry in [header | {"pose": [90, 0, False]}, *entries]))
    rows, _ = run_events(cli, recording, rotated, "--clips", tmp_path / "clips")
    assert rows[4]["azimuth_deg"] == pytest.approx(rows[1]["azimuth_deg"] + 90, abs=0.2)
    expected, actual = (sf.read(row["audio"])[0] for row in (rows[1], rows[4]))
    assert compute_ratio_db(actual - expected, expected) < -30


def test_a_wrong_array_gives_one_message_and_keeps_the_previous_table(cli, tmp_path):
    (directory := tmp_path / "card").mkdir()
    for day in range(1, 4):
        sf.write(directory / f"2026050{day}_060000.wav", simulate_scene()[: 2 * RATE_HZ], RATE_HZ)
    arguments = ("events", directory, "-o", table_path := tmp_path / "events.csv")
    assert cli(*arguments, "-a", ARRAY).returncode == 0
    expected_table = table_path.read_text()
    result = cli(*arguments, "-a", "respeaker-6mic")
    assert (result.returncode, len(result.stderr.splitlines())) == (2, 1)
    assert "the audio has 4 channels" in result.stderr
    assert table_path.read_text() == expected_table


def test_an_error_names_its_directory_if_there_are_several(cli, tmp_path, scene_path):
    (directory := tmp_path / "card2").mkdir()
    (directory / "scene.wav").touch()
    _, stderr = run_events(cli, "-a", ARRAY, scene_path, directory, exit_code=2)
    assert f"in {directory}: scene.wav: is empty" in stderr


def test_csv_is_not_written_under_the_suffix_of_another_format(cli, scene_path):
    result = cli("events", "-a", ARRAY, scene_path, "-o", table_path := scene_path.with_suffix(".XLSX"))
    assert (result.returncode, table_path.exists()) == (2, False)
    assert "write a .csv file" in result.stderr


def test_each_bad_input_is_named_and_the_rest_is_done(cli, tmp_path):
    audio = simulate_scene()[: 3 * RATE_HZ]
    for take in "good", "length", "rate", "missing", "corrupt":
        write_channel_files(tmp_path, take + "_Tr{}.wav", audio)
    sf.write(tmp_path / "length_Tr2.wav", audio[:-100, 1], RATE_HZ)
    sf.write(tmp_path / "rate_Tr3.wav", audio[:, 2], 48000)
    (tmp_path / "missing_Tr3.wav").unlink()
    (tmp_path / "corrupt_Tr4.wav").write_bytes(bytes(100))
    write_bwf(tmp_path / "first.wav", audio, "2026-05-0106:00:00")
    write_bwf(tmp_path / "second.wav", audio, "2026-05-0106:00:01")
    sf.write(tmp_path / "truncated.wav", simulate_scene(), RATE_HZ)
    os.truncate(tmp_path / "truncated.wav", audio.nbytes)
    (tmp_path / "noise.m4a").write_bytes(b"\0\0\0\x20ftypM4A " + bytes(range(256)))
    sf.write(tmp_path / "stereo.wav", audio[:, :2], RATE_HZ)
    rows, stderr = run_events(cli, "-a", ARRAY, tmp_path, tmp_path / "absent.wav", exit_code=2)
    assert {os.path.split(row["file"])[1] for row in rows} == {
        "good_Tr#.wav",
        "first.wav",
        "second.wav",
        "truncated.wav",
    }
    expected_messages = [
        "different lengths: length_Tr2.wav has 47900 samples",
        "different sample rates: rate_Tr3.wav has 48000 Hz",
        "missing_Tr#.wav: there is no file with channel number 3;",
        "corrupt_Tr4.wav: cannot be read",
        f"second.wav overlaps {tmp_path / 'first.wav'} by 2 s",
        "truncated.wav: it is damaged or cut short",
        "noise.m4a: cannot be read",
        "stereo.wav: the audio has 2 channels",
        "absent.wav does not exist",
    ]
    assert [message for message in expected_messages if message not in stderr] == []
    assert len(stderr.splitlines()) == len(expected_messages)
    metrics = run_validate(cli, tmp_path, "-a", ARRAY, exit_code=2)
    assert "good_Tr#.wav" in [item["name"] for item in metrics["items"]]
    assert [message for message in expected_messages[:-1] if message not in json.dumps(metrics)] == [
        expected_messages[5]
    ]
    assert "truncated.wav is damaged or cut short" in json.dumps(metrics)
