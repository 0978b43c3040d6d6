"""Capture through real ALSA on a file-backed device, and through a fake PortAudio for scripted sequences."""

import json
import os
import signal
import threading
import time
import types

import numpy as np
import pytest
import soundfile as sf
import soxr

from auricle import AuricleError, Track, load_array
from auricle.devices import cards
from auricle.events import Status
from auricle.sinks.leds import LedRing
from auricle.sources import capture
from auricle.sources.base import Dropout
from auricle_host.client import Audio, Client, Frame
from support.environment import require_program
from support.live import HEX_ARRAY, collect_events, find_free_address, start_command
from support.service import ListSource, create_service
from support.simulation import RATE_HZ, simulate_talker


@pytest.mark.parametrize(
    ("name", "rate_hz", "dtype", "method"),
    [(HEX_ARRAY, 16000, "<i4", "mvdr"), ("ccma8", 48000, "<i4", "paint"), ("respeaker-usb", 16000, "<i2", "pdcw")],
)
def test_capture_through_alsa_gives_tracks_voice_and_a_recording(tmp_path, name, rate_hz, dtype, method):
    require_program("arecord")
    pcm = (soxr.resample(simulate_talker(name, 123, seconds=3), RATE_HZ, rate_hz) * np.iinfo(dtype).max).astype(dtype)
    pcm.tofile(tmp_path / "mic.raw")
    (tmp_path / "fake.conf").write_text(
        f'pcm.fakemic {{ type file; slave.pcm null; file "/dev/null"; infile "{tmp_path}/mic.raw" }}'
    )
    environment = os.environ | {"ALSA_CONFIG_PATH": f"/usr/share/alsa/alsa.conf:{tmp_path}/fake.conf"}
    address = find_free_address()
    arguments = (
        "run",
        "-a",
        name,
        "--device",
        "fakemic",
        "--method",
        method,
        "--udp",
        address,
        "--record",
        tmp_path,
        "--no-leds",
    )
    with Client(udp=address) as client, start_command(*arguments, env=environment) as service:
        events = collect_events(client, lambda event: isinstance(event, Frame) and event.time_s > 2)
        service.send_signal(signal.SIGTERM)
        assert service.wait(30) == 0
    assert next(event for event in events if isinstance(event, Frame) and event.time_s > 1.5).sources[
        0
    ].azimuth_deg == pytest.approx(123, abs=1)
    assert np.concatenate([event.audio for event in events if isinstance(event, Audio)])[: 2 * RATE_HZ].std() > 0.015
    if rate_hz == RATE_HZ:
        saved_audio = sf.read(tmp_path / "recording-0001/000001.wav", 2 * RATE_HZ, dtype="int32")[0]
        assert np.array_equal(
            saved_audio >> 8, pcm[: 2 * RATE_HZ] >> 8 if dtype == "<i4" else pcm[: 2 * RATE_HZ].astype(int) << 8
        )


class FakePortAudio:
    """Each open plays the next script: blocks of audio, "overrun" or "unplug" (an I/O error), and then a stall.

    A script may also be "busy" or "absent".
    """

    class PortAudioError(Exception):
        pass

    def __init__(self, scripts, channels=8, rate_hz=RATE_HZ, block_interval_s=0):
        self.block_interval_s = block_interval_s
        self.scripts = iter(scripts)
        self.channels = channels
        self.rate_hz = rate_hz
        self._initialize()

    def _initialize(self):
        self.script = next(self.scripts, "absent")

    def _terminate(self):
        pass

    def query_devices(self):
        device = {"name": "voicecard: (hw:3,0)", "index": 0, "max_input_channels": self.channels}
        return [] if self.script == "absent" else [device]

    def InputStream(self, dtype, callback, **settings):
        if self.script == "busy":
            raise self.PortAudioError("Device unavailable", -9985)
        if dtype != "int32":
            raise self.PortAudioError("Sample format not supported", -9994)
        return FakeStream(self.script, self.rate_hz, callback, self.block_interval_s)


class FakeStream(threading.Thread):
    def __init__(self, script, rate_hz, callback, block_interval_s):
        super().__init__(daemon=True)
        self.script = script
        self.samplerate = rate_hz
        self.callback = callback
        self.block_interval_s = block_interval_s
        self.active = True

    def run(self):
        has_overrun = False
        start_s = time.monotonic()
        for index, step in enumerate(self.script):
            time.sleep(max(start_s + index * self.block_interval_s - time.monotonic(), 0))
            if not self.active:
                return
            if isinstance(step, str):
                has_overrun = True
                if step == "unplug":
                    self.active = False
            else:
                self.callback(step, len(step), None, types.SimpleNamespace(input_overflow=has_overrun))
                has_overrun = False

    def close(self):
        self.active = False


@pytest.fixture
def cards_directory(tmp_path, monkeypatch):
    """A machine with the 8-channel HAT as card 3."""
    (tmp_path / "card3").mkdir()
    (tmp_path / "card3/id").write_text("seeed8micvoicec\n")
    monkeypatch.setattr(cards, "CARDS_DIRECTORY", tmp_path)
    monkeypatch.setattr(capture, "STALL_TIMEOUT_S", 0.3)
    monkeypatch.setattr(capture, "RETRY_INTERVAL_S", 0.1)
    return tmp_path


def simulate_blocks(azimuth_deg, channel_shift, name=HEX_ARRAY):
    audio = simulate_talker(name, azimuth_deg, seconds=1.6)
    audio[:, 6:] *= 0.01
    return list(np.roll(audio * 2**31, channel_shift, axis=1).astype(np.int32).reshape(50, 512, -1))


def run_service(array, backend, hop_count):
    frames = []
    statuses = []

    def add_frame(frame):
        frames.append(frame)
        if len(frames) >= hop_count // 2:
            service.request_stop()

    handlers = {Frame: add_frame, Status: lambda status: statuses.append(status.fields)}
    service = create_service(array, capture.Capture(array, None, RATE_HZ, "s32le", backend), handlers)
    service.run()
    return frames, statuses


def test_capture_recovers_from_device_faults_with_channel_rotation(cards_directory):
    scripts = [
        "busy",
        [*simulate_blocks(40, 2), "overrun", *simulate_blocks(130, 6), "unplug"],
        "absent",
        simulate_blocks(220, 0),
        [],
        simulate_blocks(310, 4),
    ]
    frames, statuses = run_service(load_array(HEX_ARRAY), FakePortAudio(scripts, block_interval_s=0.032), 400)
    assert [frames[n].sources[0].azimuth_deg for n in (45, 95, 145, 195)] == pytest.approx([40, 130, 220, 310], abs=1)
    assert (np.diff([frame.time_s for frame in frames[:200]]) > 0.031).all()
    assert statuses[-1]["gaps"] == 3
    assert frames[199].time_s == pytest.approx(6.4 + statuses[-1]["lost_samples"] / RATE_HZ)
    assert statuses[-1]["lost_samples"] > 0.6 * RATE_HZ
    assert ("PulseAudio" in statuses[0]["problems"][0], statuses[0]["state"]) == (True, "waiting")


def test_a_restart_of_the_square_board_ends_tracks_and_reports_ambiguity(cards_directory):
    (cards_directory / "card3/id").write_text("seeed4micvoicec\n")
    name = "respeaker-4mic"
    frames, statuses = run_service(
        load_array(name),
        FakePortAudio([[*simulate_blocks(40, 0, name), "overrun", *simulate_blocks(40, 0, name)]], 4),
        200,
    )
    assert [frames[n].sources[0].id for n in (45, 95)] == [1, 2]
    assert "180°" in statuses[-1]["problems"][0]


@pytest.mark.parametrize(
    ("backend", "sample_format", "cause"),
    [
        ({"channels": 1}, "s32le", "firmware"),
        ({"rate_hz": 48000}, "s32le", "runs at 48000 Hz"),
        ({}, "s16le", "--format"),
    ],
)
def test_unsupported_device_settings_are_rejected(cards_directory, backend, sample_format, cause):
    with pytest.raises(AuricleError, match=cause):
        next(iter(capture.Capture(load_array(HEX_ARRAY), None, RATE_HZ, sample_format, FakePortAudio([[]], **backend))))


def test_ambiguous_boards_and_cards_are_rejected(cards_directory, cli):
    assert "respeaker-6mic or respeaker-linear" in cli("run").stderr
    (cards_directory / "card4").mkdir()
    (cards_directory / "card4/id").write_text("seeed8micvoicec_1\n")
    devices = FakePortAudio([[]]).query_devices()
    with pytest.raises(AuricleError, match="2 cards"):
        cards.find_device(devices, load_array(HEX_ARRAY), None)
    assert cards.find_device(devices, load_array(HEX_ARRAY), "hw:3,0") == devices[0]
    (cards_directory / "card3/id").write_text("ArrayUAC10\n")
    (cards_directory / "card4/id").write_text("vc4hdmi\n")
    assert cards.detect_array().name == "respeaker-usb"


def test_a_generic_card_id_is_detected_only_with_the_boards_usb_id(cards_directory):
    (cards_directory / "card3/id").write_text("Audio\n")
    (cards_directory / "card3/usbid").write_text("0bda:4014\n")
    assert cards.list_present_arrays() == []
    (cards_directory / "card3/usbid").write_text("38fb:1001\n")
    assert cards.detect_array().name == "reachy-mini"


@pytest.mark.parametrize("card_id", ["CameraB409241", "CameraB404271"])
def test_both_ps3_eye_card_ids_are_detected(cards_directory, card_id):
    (cards_directory / "card3/id").write_text(card_id)
    assert cards.detect_array().name == "ps3eye"


class FakeBoard:
    """APA102s take a start frame, then a word each that begins with three ones.

    They are dark without their power pin.
    """

    def __init__(self):
        self.is_powered = False
        self.green_levels = None
        self.write_count = 0

    def SPI(self, path, mode, speed_hz):
        assert (path, mode, speed_hz <= 8e6) == ("/dev/spidev0.1", 0, True)
        return self

    def GPIO(self, chip, line, direction):
        self.is_powered = (line, direction) == (5, "high")
        return self

    def transfer(self, data):
        led_frames = np.frombuffer(data[4:52], np.uint8).reshape(12, 4)
        assert (self.is_powered, data[:4], set(led_frames[:, 0] >> 5), len(data) > 52) == (True, bytes(4), {7}, True)
        self.green_levels = led_frames[:, 2]
        self.write_count += 1

    def close(self):
        pass


@pytest.mark.parametrize(
    ("name", "azimuth_deg", "led"),
    [
        (HEX_ARRAY, 60, 0),
        (HEX_ARRAY, 120, 10),
        (HEX_ARRAY, 0, 2),
        ("respeaker-4mic", 90, 0),
        ("respeaker-4mic", 359, 3),
    ],
)
def test_the_ring_points_at_the_talker(name, azimuth_deg, led):
    ring = LedRing(load_array(name).leds, board := FakeBoard())
    for _ in range(3):
        ring.show_frame(Frame(0, (Track(2, azimuth_deg + 180, 0, 1, 0.1), Track(1, azimuth_deg, 0, 1, 0.9))))
    assert (list(np.flatnonzero(board.green_levels)), board.write_count) == ([led], 1)
    ring.close()
    assert not board.green_levels.any()


def test_a_header_only_file_is_rejected(cli, tmp_path):
    sf.write(tmp_path / "x.wav", np.zeros((0, 8)), RATE_HZ)
    result = cli("run", "-a", HEX_ARRAY, "--input", tmp_path / "x.wav", "--json")
    assert (result.returncode, "no samples" in result.stderr) == (2, True)
    assert not any(json.loads(line)["sources"] for line in result.stdout.splitlines())


def test_the_clock_and_the_tracks_are_right_after_ten_years():
    years_s = 10 * 365 * 86400
    frames = []
    source = ListSource([*simulate_blocks(40, 0), Dropout(years_s), *simulate_blocks(130, 0)])
    create_service(load_array(HEX_ARRAY), source, {Frame: frames.append}).run()
    assert [round(frame.time_s * RATE_HZ) for frame in frames[50:100]] == [
        years_s * RATE_HZ + 512 * n for n in range(51, 101)
    ]
    assert frames[99].sources[0][:2] == (2, pytest.approx(130, abs=1))


def test_rounding_of_many_gaps_does_not_accumulate_on_the_clock():
    frames = []
    audio = np.split(np.concatenate(simulate_blocks(40, 0))[:768], 3)
    create_service(
        load_array(HEX_ARRAY), ListSource([*audio, Dropout(0.075)] * 40 + audio), {Frame: frames.append}, None
    ).run()
    assert frames[-1].time_s == pytest.approx(40 * (0.048 + 0.075) + 0.048, abs=0.033)
