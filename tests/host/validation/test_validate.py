import json
import os
import shutil

import numpy as np
import pytest
import soundfile as sf
from hypothesis import given
from hypothesis import strategies as st

from auricle import AuricleError, Frame, Track
from auricle.cli.main import main
from auricle.constants import SIGNAL_VERSION
from auricle.recording import writer
from auricle_host.validation.comparison import Similarity
from auricle_host.validation.labels import read_labels
from support.live import HEX_ARRAY, find_free_address, start_command, write_dialogue
from support.simulation import RATE_HZ, simulate_recording, simulate_talker

TAKES = {"a.wav": 359, "Sub/B.flac": 90, "c.wav": 212.5}
PLAIN_LABELS = "file,azimuth\na.wav,1\nSub/B.flac,90\nc.wav,212.5\n"


@pytest.fixture(scope="module")
def takes(tmp_path_factory):
    directory = tmp_path_factory.mktemp("takes")
    (directory / "Sub").mkdir()
    for name, azimuth_deg in TAKES.items():
        sf.write(directory / name, simulate_talker(HEX_ARRAY, azimuth_deg), RATE_HZ)
    return directory


@pytest.fixture(scope="module")
def original(tmp_path_factory):
    directory = tmp_path_factory.mktemp("field")
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(writer, "SEGMENT_SAMPLES", 30000)
        clip = write_dialogue(directory / "x.wav", 7)
        assert main(["run", "-a", HEX_ARRAY, "--input", str(clip), "--unpaced", "--record", str(directory)]) == 0
    return directory / "recording-0001"


@pytest.fixture
def recording(original, tmp_path):
    return shutil.copytree(original, tmp_path / "recording-0001")


@pytest.fixture
def validate(cli, tmp_path):
    def run(path, *options, labels=None, exit_code=0):
        if labels is not None:
            (tmp_path / "l.csv").write_bytes(labels if isinstance(labels, bytes) else labels.encode())
            options += "--labels", tmp_path / "l.csv"
        result = cli("validate", path, "--json", *options)
        assert result.returncode == exit_code, result.stderr + result.stdout
        assert cli("validate", path, *options).returncode == exit_code
        return json.loads(result.stdout) if result.stdout else result.stderr

    return run


def edit_logged_frame(path, change):
    lines = path.read_text().splitlines(keepends=True)
    index = next(n for n, line in enumerate(lines) if n > 10 and '"id"' in line)
    entry = json.loads(lines[index])
    lines[index] = change(entry) or json.dumps(entry) + "\n"
    path.write_text("".join(lines))
    return entry["time_s"]


def make_offset_edit(field, amount):
    return lambda entry: entry["sources"][0].update({field: entry["sources"][0][field] + amount})


def test_errors_wrap_at_360_degrees(validate, takes):
    metrics = validate(takes, "-a", HEX_ARRAY, labels=PLAIN_LABELS)
    expected = {
        "mean_error_deg": 2 / 3,
        "rms_error_deg": (4 / 3) ** 0.5,
        "median_error_deg": 0,
        "missed": 0,
        "false_alarms": 0,
    }
    for row in (metrics, metrics["baseline"]):
        assert {name: row[name] for name in expected} == pytest.approx(expected, abs=0.3)
    assert metrics["correction"] is None


@pytest.mark.parametrize(
    "labels",
    [
        "\ufeffFile;Azimuth (°)\r\nA.WAV;1°\r\n;\r\nsub\\b.flac;-270\r\n\r\nc;212,5\r\n".encode(),
        b'Takes, by azimuth\n\nNotes,File name,Angle\n,a.wav,361\nx,B.flac, 90 deg\n,c.wav,"212,5"\n,other.wav,\n',
        "file\tazimuths_deg\ra.wav\t1\rB\t90°\rc.wav\t\u2212147.5\r".encode("utf-16"),
        "sep=;\nfile;azimuth\na.wav;1°\nB.flac;90°\nc.wav;212,5°\n".encode("cp1252"),
    ],
    ids=["semicolons", "title", "utf-16", "windows"],
)
def test_spreadsheet_csv_dialects_are_equivalent(validate, takes, labels):
    actual, expected = (
        validate(takes, "-a", HEX_ARRAY, labels=text) | {"notes": None} for text in (labels, PLAIN_LABELS)
    )
    assert actual == expected


@pytest.mark.parametrize(
    ("labels", "cause"),
    [
        ("a.wav,1\n", "no header"),
        ("file,azimuth\na.wav,12,5\n", "line 2: there are more cells"),
        ("file,azimuth\n\na.wav,north\n", "line 3: 'north'"),
        ('file,azimuth\na.wav,"90,180"\n', "join several with ;"),
        ("file,azimuth,angle\n", "more than one column"),
        ("start,azimuth\n", "both a start and an end"),
        ("start,end,azimuth\n#REF!,5E-01,0\n", "'#REF!' is not a time"),
        ("start,end,azimuth\n5E-01,,0\n", "'' is not a time"),
        ("start,end,azimuth\n5,2,0\n", "start before"),
        ("start,end,azimuth\nnoon,2,0\n", "'noon' is not a time"),
    ],
)
def test_invalid_labels_are_rejected(validate, takes, labels, cause):
    assert cause in validate(takes, "-a", HEX_ARRAY, labels=labels, exit_code=2)


@given(st.text(st.sampled_from('ab.,;"\n\r\t -:1e9°\0'), max_size=40))
def test_any_labels_parse_or_are_refused(tmp_path, text):
    (tmp_path / "l.csv").write_text("file,start,end,azimuth\n" + text)
    try:
        assert all(
            0 <= azimuth <= 360 and label.start_s < label.end_s
            for label in read_labels(tmp_path / "l.csv")
            for azimuth in label.azimuths_deg
        )
    except AuricleError as error:
        assert "l.csv" in str(error)


def test_misses_false_alarms_and_limits(validate, takes):
    labels = "file,azimuth\na.wav,none\nB.flac,90;270\nc.wav,212\n"
    metrics = validate(takes, "-a", HEX_ARRAY, labels=labels)
    assert (metrics["labelled_sources"], metrics["missed"], metrics["false_alarms"]) == (3, 1, 1)
    for limit, passing_limit, failing_limit in (
        ("--max-error", 31, 29),
        ("--max-missed", 34, 33),
        ("--max-false-alarms", 1, 0),
    ):
        assert validate(takes, "-a", HEX_ARRAY, limit, passing_limit, labels=labels)["passed"]
        assert not validate(takes, "-a", HEX_ARRAY, limit, failing_limit, labels=labels, exit_code=1)["passed"]
    assert "no labels" in validate(takes, "-a", HEX_ARRAY, "--max-error", 5, exit_code=1)["failures"][0]


@pytest.mark.parametrize(("sign", "rotation_deg"), [(1, 40), (1, -135), (-1, 240)])
def test_suggested_mounting_corrects_the_error(validate, cli, takes, tmp_path, sign, rotation_deg):
    labels = "file,azimuth\n" + "".join(f"{name},{sign * azimuth + rotation_deg}\n" for name, azimuth in TAKES.items())
    advice = validate(takes, "-a", HEX_ARRAY, labels=labels)["correction"]["advice"]
    assert ("mirrored" in advice) == (sign < 0)
    keys = advice.split("table with ")[1].rstrip(".").replace(", ", "\n")
    (tmp_path / "a.toml").write_text(f"{cli('arrays', HEX_ARRAY, '--toml').stdout}[mounting]\n{keys}")
    assert validate(takes, "-a", tmp_path / "a.toml", labels=labels)["mean_error_deg"] < 0.6


def test_a_missing_or_bad_file_is_named_and_the_rest_validated(validate, takes, tmp_path):
    directory = shutil.copytree(takes, tmp_path / "takes")
    (directory / "c.wav").write_text("not audio")
    sf.write(directory / "mono.wav", np.zeros(999), RATE_HZ)
    metrics = validate(directory, "-a", HEX_ARRAY, labels=PLAIN_LABELS + "gone.wav,5\n", exit_code=2)
    assert metrics["labelled_sources"] == 2
    assert sorted(fault.split()[0].rstrip(":") for fault in metrics["faults"]) == [
        "c.wav",
        "c.wav",
        "gone.wav",
        "mono.wav",
    ]


def test_health_and_clipping_are_reported_by_mic_and_time(validate, tmp_path):
    audio = np.tile(simulate_talker(HEX_ARRAY, 10), (4, 1))
    audio[3 * RATE_HZ :, 2] = 0
    audio[100:107, 4] = 1
    sf.write(tmp_path / "x.wav", audio, RATE_HZ)
    (item,) = validate(tmp_path / "x.wav", "-a", HEX_ARRAY, "--healthy", exit_code=1)["items"]
    assert [(mic["health"], mic["clipped_samples"]) for mic in item["mics"][2:5]] == [("dead", 0), ("ok", 0), ("ok", 7)]
    assert 3 <= item["events"][0]["time_s"] <= 4.2
    assert (
        validate(tmp_path / "x.wav", "-a", HEX_ARRAY, "--healthy", "--from", 0.5, "--to", "0:02")["duration_s"] == 1.5
    )


def test_a_recording_replays_identically_in_parallel_and_in_part(validate, recording):
    labels = "start,end,azimuth\n0.3,4.4,60\n2.5,6.3,200\n"
    metrics = validate(recording.parent, labels=labels)
    assert [metrics["items"][0]["replay"][name] for name in ("result", "frames")] == ["identical", 7 * RATE_HZ // 512]
    assert (metrics["mean_error_deg"] < 3, metrics["false_alarms"], metrics["duration_s"]) == (True, 0, 7)
    assert validate(recording.parent, "--jobs", 2, labels=labels) == metrics
    for path in recording.glob("000001.*"):
        path.unlink()
    partial_metrics = validate(recording, "--from", 4, "--to", 6)
    assert (
        partial_metrics["duration_s"],
        partial_metrics["items"][0]["replay"]["result"],
        partial_metrics["items"][0]["replay"]["frames"],
    ) == (
        2,
        "identical",
        63,
    )


@pytest.mark.parametrize(
    "change",
    [
        make_offset_edit("azimuth_deg", 0.02),
        make_offset_edit("speech", -0.002),
        make_offset_edit("id", 1),
        lambda entry: entry.update(sources=[]),
        lambda entry: '{"event": "x", "sample": 0}\n',
    ],
)
def test_one_changed_logged_value_is_detected(validate, recording, change):
    time_s = edit_logged_frame(recording / "000002.jsonl", change)
    replay = validate(recording, exit_code=1)["items"][0]["replay"]
    assert (replay["result"], replay["different"], replay["first_s"]) == ("different", 1, time_s)


@pytest.mark.parametrize(
    ("metadata", "offset_deg", "result", "exit_code"),
    [
        ({"machine": "another"}, 0.3, "within tolerance", 0),
        ({"machine": "another"}, 2, "different", 1),
        ({"models": {"direction": "other"}}, 2, "similar", 0),
        ({"versions": {"auricle": f"0.0.1+signal{SIGNAL_VERSION}"}}, 0.3, "within tolerance", 0),
        ({"versions": {"auricle": f"0.0.1+signal{SIGNAL_VERSION}"}}, 2, "different", 1),
        ({"versions": {"auricle": f"0.1.0+signal{SIGNAL_VERSION + 1}"}}, 2, "similar", 0),
        ({"versions": {"auricle": "0.1.0"}}, 2, "similar", 0),
    ],
)
def test_replay_tolerance_depends_on_machine_model_and_version(
    validate, recording, metadata, offset_deg, result, exit_code
):
    (recording / "recording.json").write_text(
        json.dumps(json.loads((recording / "recording.json").read_text()) | metadata)
    )
    edit_logged_frame(recording / "000002.jsonl", make_offset_edit("azimuth_deg", offset_deg))
    replay = validate(recording, exit_code=exit_code)["items"][0]["replay"]
    assert (replay["result"], bool(replay["reason"])) == (result, True)


@pytest.mark.parametrize(
    "damage",
    [
        lambda stem: stem.with_suffix(".wav").write_bytes(bytes(5000)),
        lambda stem: os.truncate(stem.with_suffix(".wav"), 200000),
        lambda stem: stem.with_suffix(".wav").unlink(),
        lambda stem: stem.with_suffix(".jsonl").unlink(),
        lambda stem: os.truncate(stem.with_suffix(".npz"), 99),
        lambda stem: edit_logged_frame(stem.with_suffix(".jsonl"), lambda entry: "\0\0{\n"),
        lambda stem: [path.unlink() for path in stem.parent.glob(f"{stem.name}.*")],
    ],
)
def test_a_damaged_segment_is_named_and_the_rest_validated(validate, recording, damage):
    damage(recording / "000002")
    metrics = validate(recording, exit_code=2)
    assert ["000002" in fault for fault in metrics["faults"]] == [True]
    assert metrics["items"][0]["replay"]["frames"] > 150


def test_log_truncated_by_power_loss_is_valid(validate, recording):
    last_log = sorted(recording.glob("*.jsonl"))[-1]
    os.truncate(last_log, last_log.stat().st_size - 1500)
    assert validate(recording)["items"][0]["replay"]["result"] == "identical"


@pytest.mark.parametrize("raw", [[], ["--raw"]])
def test_receiver_recording_is_scored(validate, original, tmp_path, raw):
    address = find_free_address()
    with start_command("listen", "--udp", address, "--record", tmp_path, *raw) as listener:
        listener.stderr.readline()
        with start_command(
            "run", "-a", HEX_ARRAY, "--input", write_dialogue(tmp_path / "x.w64", 2.4), "--udp", address
        ) as service:
            service.wait()
        listener.terminate()
        listener.wait()
    metrics = validate(tmp_path / "recording-0001", labels="start,end,azimuth\n0,2,60\n")
    assert (metrics["mean_error_deg"] < 3, metrics["baseline"] is not None) == (True, bool(raw))


def test_silence_scores_as_a_miss(validate, tmp_path):
    sf.write(tmp_path / "x.wav", simulate_recording(np.zeros((RATE_HZ, 8))), RATE_HZ)
    metrics = validate(
        tmp_path / "x.wav", "-a", HEX_ARRAY, "--report", tmp_path / "r.html", labels="file,azimuth\nx,10\n"
    )
    assert (metrics["mean_error_deg"], metrics["missed"]) == (90, 1)


@pytest.mark.parametrize(("sounding_count", "is_similar"), [(5, True), (60, False)])
def test_similarity_counts_a_held_azimuth_error_only_while_it_sounds(sounding_count, is_similar):
    similarity = Similarity()
    for index in range(60):
        logged, replayed = (
            Frame(index * 0.032, (Track(1, azimuth_deg, 0, 0.9, 0.9),), sounding=index < sounding_count)
            for azimuth_deg in (50, 55)
        )
        similarity.add_frames(logged, replayed)
    assert similarity.is_similar == is_similar
