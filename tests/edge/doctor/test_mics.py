"""The doctor, on every fault of capture and mics that boards' owners have reported."""

import re
import time
import types

import numpy as np
import pytest
import soundfile as sf

from auricle import load_array
from auricle.devices.signature_store import get_signature_path, load_signature
from auricle.doctor import load
from auricle.health.monitor import HealthMonitor
from auricle.sources import capture, input_stream
from edge.sources.test_capture import FakePortAudio
from support.fake_system import LINEAR_ARRAY, SQUARE_ARRAY, create_noise, create_scene, split_frames
from support.live import HEX_ARRAY
from support.simulation import RATE_HZ, load_voice, simulate_recording, simulate_room, synthesize_fan


@pytest.fixture
def board(monkeypatch):
    """A card that plays `scripts` as FakePortAudio does. The capture's clock moves on by `frame_s` with each read."""

    def connect_board(scripts, channels=8, frame_s=0.032, backlog=0):
        backend = FakePortAudio(scripts, channels)
        reads = iter(range(10**6))
        monkeypatch.setattr(capture, "portaudio", lambda: backend)
        clock = types.SimpleNamespace(**vars(time) | {"monotonic": lambda: frame_s * max(next(reads), backlog)})
        monkeypatch.setattr(input_stream, "time", clock)

    return connect_board


@pytest.fixture
def examine_board(pi, board, doctor, monkeypatch, tmp_path):
    monkeypatch.setenv("STATE_DIRECTORY", str(tmp_path / "state"))

    def run_doctor(name, scripts, *arguments, channels=None, changes=None, **options):
        array = load_array(name)
        pi({"proc/asound/card3/id": array.device.card} | (changes or {}))
        board(scripts, channels or array.channels, **options)
        return doctor("-a", name, "--format", "s32le", "--rate", RATE_HZ, "--seconds", 5, *arguments)

    return run_doctor


def test_healthy_system_has_no_faults(examine_board):
    report = examine_board(HEX_ARRAY, [split_frames(create_scene(HEX_ARRAY))], "--azimuth", 60, "--load")
    assert [(finding["check"], finding["verdict"]) for finding in report if finding["verdict"] != "ok"] == [
        ("echo", "skipped")
    ]
    checks = "os power clock serial driver card channels levels order bearing echo load"
    assert (report.code, {finding["check"] for finding in report}) == (0, set(checks.split()))
    assert report.get_figure("azimuth_deg") == pytest.approx(70, abs=5)
    assert report.get_figure("measured_hz") == pytest.approx(RATE_HZ)
    true_db = 20 * np.log10(create_scene(HEX_ARRAY)[:, :6].std(axis=0))
    assert list(report.get_figure("levels_db").values()) == pytest.approx(true_db, abs=3)
    loads = {f["figures"]["method"]: f["figures"]["load"] for f in report if f["check"] == "load"}
    assert (list(loads), min(loads.values()) > 0) == (["live", None, "mvdr", "paint", "pdcw"], True)


def replace_channel_2(name, signal):
    audio = create_scene(name).copy()
    audio[RATE_HZ:, 2] = signal(audio[RATE_HZ:, 2])
    return [split_frames(audio)]


def create_xvf_script(create_audio):
    return lambda: [split_frames(create_audio((7 * RATE_HZ, 6)))]


def create_overrun_script():
    blocks = split_frames(create_scene(HEX_ARRAY))
    return [
        [
            *blocks[:50],
            "overrun",
            *split_frames(np.roll(create_scene(HEX_ARRAY), 4, axis=1))[51:100],
            "overrun",
            *blocks[101:],
        ]
    ]


HUM = 0.01 * np.sin(2 * np.pi * 50 * np.arange(7 * RATE_HZ) / RATE_HZ)[:, None]
FIELD_REPORTS = {
    "loopback pair moved": (
        HEX_ARRAY,
        lambda: [split_frames(np.roll(create_scene(HEX_ARRAY), 2, axis=1))],
        "warning",
        "rotated by 2",
    ),
    "linear mics moved": (
        LINEAR_ARRAY,
        lambda: [split_frames(np.roll(create_scene(LINEAR_ARRAY), 6, axis=1))],
        "warning",
        "rotated by 6",
    ),
    "square rotated": (
        SQUARE_ARRAY,
        lambda: [split_frames(np.roll(create_scene(SQUARE_ARRAY), 2, axis=1))],
        "fault",
        "not 70°.*rotated by 2",
    ),
    "third mic mute": (
        SQUARE_ARRAY,
        lambda: replace_channel_2(SQUARE_ARRAY, lambda x: x / 50),
        "fault",
        "channel 2 is dead.*numid=3",
    ),
    "mic turns to noise": (
        HEX_ARRAY,
        lambda: replace_channel_2(HEX_ARRAY, lambda x: create_noise(len(x), 0.2)),
        "fault",
        "channel 2 is noisy",
    ),
    "ribbon upside down": (
        HEX_ARRAY,
        lambda: [split_frames(create_noise((7 * RATE_HZ, 8), 1e-3))],
        "fault",
        "hiss.*ribbon cable",
    ),
    "overruns": (HEX_ARRAY, create_overrun_script, "fault", "lost 2 times.*overruns"),
    "gives nothing": (HEX_ARRAY, lambda: [[]], "fault", "gives no audio.*driver"),
    "I/O error": (HEX_ARRAY, lambda: [["unplug"]], "fault", "Input/output error.*dmesg"),
    "busy": (HEX_ARRAY, lambda: ["busy"], "fault", "PulseAudio.*fuser"),
    "capture switches off": (
        "xvf3800",
        create_xvf_script(lambda s: create_noise(s, 0.1) * (np.arange(6) < 2)),
        "fault",
        "capture switches",
    ),
    "hum after a reboot": ("xvf3800", create_xvf_script(lambda s: create_noise(s, 1e-4) + HUM), "fault", "hum.*unplug"),
    "zeros after a reboot": (
        "xvf3800",
        create_xvf_script(lambda s: create_noise(s, 0.1) * (np.arange(s[0]) % 97 == 0)[:, None]),
        "fault",
        "nothing but zeros.*unplug",
    ),
    "padded": (
        HEX_ARRAY,
        lambda: [split_frames(create_scene(HEX_ARRAY) * (np.arange(8) < 2))],
        "fault",
        "channels 2, 3, 4 and 5.*plug device",
    ),
    "one mic weak": (
        HEX_ARRAY,
        lambda: [split_frames(create_scene(HEX_ARRAY) / [1, 1, 3.5, 1, 1, 1, 1, 1])],
        "warning",
        "channel 2 is 1. dB under",
    ),
    "clipping": (
        HEX_ARRAY,
        lambda: [split_frames((30 * create_scene(HEX_ARRAY)).clip(-0.99, 0.99))],
        "warning",
        "clip",
    ),
}


@pytest.mark.parametrize(("name", "scripts", "verdict", "pattern"), FIELD_REPORTS.values(), ids=FIELD_REPORTS)
def test_field_reports(examine_board, name, scripts, verdict, pattern):
    report = examine_board(name, scripts(), "--azimuth", 70)
    assert re.search(pattern, "\n".join(report.get_messages(verdict))), report
    assert len(report.get_messages("fault")) == (verdict == "fault"), report


def test_the_one_channel_firmware(examine_board):
    (fault,) = examine_board("respeaker-usb", [[]], channels=1).get_messages("fault", "channels")
    assert re.search("at most 1 channel.*firmware", fault)


def test_a_card_that_runs_at_the_wrong_rate(examine_board):
    report = examine_board(HEX_ARRAY, [split_frames(create_scene(HEX_ARRAY))], frame_s=0.032 * 48 / 44.1)
    assert "gives 14700 samples a second" in report.get_messages("fault", "clock")[0]


def test_a_backlog_at_the_start_is_not_a_fast_clock(examine_board):
    assert examine_board(HEX_ARRAY, [split_frames(create_scene(HEX_ARRAY))], backlog=15).get_figure(
        "measured_hz"
    ) == pytest.approx(RATE_HZ)


def test_square_board_requires_a_known_azimuth(examine_board):
    assert (
        "--azimuth"
        in examine_board(SQUARE_ARRAY, [split_frames(create_scene(SQUARE_ARRAY))]).get_messages("warning", "bearing")[0]
    )


BOARD_GAINS = 10 ** (np.array([0, 1.5, 0.2, -0.8]) / 20)


def run_live_monitor(*captures):
    """The wiring at the end of each capture, and whether the rotation was known."""
    array = load_array(SQUARE_ARRAY)
    monitor = HealthMonitor(array, live=True, signature=load_signature(array))
    results = []
    for audio in captures:
        monitor.restart()
        monitor.process_block((audio * 2**23).astype(np.int32))
        results.append((monitor.wiring, monitor.get_snapshot()["channel_offset"] is not None))
    return results


@pytest.mark.parametrize("roll", [0, 2])
def test_a_stored_signature_undoes_the_rotation_after_each_start(examine_board, board, doctor, roll):
    report = examine_board(
        SQUARE_ARRAY,
        [split_frames(np.roll(create_scene(SQUARE_ARRAY) * BOARD_GAINS, roll, axis=1))],
        "--azimuth",
        70,
        "--seconds",
        6,
    )
    assert report.get_messages("ok", "rotation"), report
    audio = create_scene(SQUARE_ARRAY, 200) * BOARD_GAINS
    assert run_live_monitor(np.roll(audio, 2, axis=1), audio) == [((2, 3, 0, 1), True), ((0, 1, 2, 3), True)]
    board([split_frames(np.roll(audio, 2, axis=1))], 4)
    report = doctor("-a", SQUARE_ARRAY, "--format", "s32le", "--rate", RATE_HZ, "--seconds", 6, "--azimuth", 200)
    assert "rotated by 2" in report.get_messages("warning", "order")[0]
    assert report.get_messages("fault") == []
    other_board = create_scene(SQUARE_ARRAY, 200) * 10 ** (np.array([1.0, -0.8, 1.2, 1.5]) / 20)
    wind = create_noise(audio.shape, 0.01).cumsum(axis=0) / 30
    assert run_live_monitor(other_board, wind) == [((0, 1, 2, 3), False)] * 2


def test_matched_mics_store_no_signature(examine_board):
    report = examine_board(SQUARE_ARRAY, [split_frames(create_scene(SQUARE_ARRAY))], "--azimuth", 70, "--seconds", 6)
    assert "too alike" in report.get_messages("warning", "rotation")[0]
    assert not get_signature_path(load_array(SQUARE_ARRAY)).exists()


@pytest.mark.parametrize("content", ["", "[]", '{"gains_db": [1], "phases_rad": [1], "leads_m": [1]}'])
def test_a_damaged_signature_is_ignored(monkeypatch, tmp_path, content):
    monkeypatch.setenv("STATE_DIRECTORY", str(tmp_path))
    get_signature_path(load_array(SQUARE_ARRAY)).write_text(content)
    assert load_signature(load_array(SQUARE_ARRAY)) is None


def test_an_inverted_channel_is_named(examine_board):
    report = examine_board(SQUARE_ARRAY, [split_frames(create_scene(SQUARE_ARRAY) * [1, 1, -1, 1])])
    assert (report.get_figure("code"), report.get_figure("channels")) == ("inverted_polarity", [2])


def test_a_machine_that_is_too_slow(examine_board, monkeypatch):
    monkeypatch.setattr(load, "time", types.SimpleNamespace(process_time=iter([0, 0.8, 1, 2.2]).__next__))
    report = examine_board(HEX_ARRAY, [split_frames(create_scene(HEX_ARRAY))])
    assert (
        "80.0%" in report.get_messages("warning", "load")[0],
        "120.0%" in report.get_messages("fault", "load")[0],
    ) == (True, True)


@pytest.fixture
def examine_file(doctor, tmp_path):
    def run_doctor(name, audio, *arguments):
        sf.write(tmp_path / "a.wav", audio, RATE_HZ, "PCM_24")
        return doctor("-a", name, "--input", tmp_path / "a.wav", *arguments)

    return run_doctor


@pytest.mark.parametrize(
    ("order", "expected_text"),
    [("01234567", []), ("01324567", [2, 3]), ("45230167", [0, 1, 4, 5]), ("10325476", list(range(8)))],
)
def test_exchanged_wires_are_named(examine_file, order, expected_text):
    audio = np.concatenate([create_scene("ccma8", 70)[: 3 * RATE_HZ], create_scene("ccma8", 200)[3 * RATE_HZ :]])
    report = examine_file("ccma8", audio[:, list(map(int, order))])
    assert (report.get_figure("channels") if report.get_messages("fault", "order") else []) == expected_text


def test_mirrored_array_is_detected_with_azimuth_despite_fan_noise(examine_file):
    audio = create_scene("ucma8", 45) + simulate_recording(simulate_room("ucma8", 0.5 * synthesize_fan(7), 300))
    assert examine_file("ucma8", audio, "--azimuth", 45).code == 0
    report = examine_file("ucma8", audio[:, [0, 7, 6, 5, 4, 3, 2, 1]], "--azimuth", 45)
    assert (report.get_figure("azimuth_deg"), "mirrored" in report.get_messages("fault")[0]) == (
        pytest.approx(315, abs=5),
        True,
    )


def test_faulty_recordings_are_diagnosed(examine_file):
    assert "no audio" in examine_file(SQUARE_ARRAY, np.zeros((0, 4))).get_messages("fault", "capture")[0]
    assert "firmware" in examine_file("respeaker-usb", load_voice()[:RATE_HZ] / 30).get_messages("fault", "channels")[0]
    assert examine_file(HEX_ARRAY, create_scene(HEX_ARRAY)[:1000]).code == 3
