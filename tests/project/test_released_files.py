"""What version 0.1.0 stored or sent must open whole in this version. tests/fixtures/README.md describes the files."""

import gzip
import json
import os
import pty
import shutil
import time
import tty
from pathlib import Path

import numpy as np
import pytest
import soundfile as sf

import auricle
from auricle.config import ServiceSettings
from auricle.head.settings import load_head_settings
from auricle.link import encryption, packets
from auricle.recording.reader import Recording
from auricle.util import options
from auricle_host.client import Audio, Client, Frame, Gap, Status
from support.environment import RELEASED_DIRECTION_MODEL, ROOT
from support.live import HEX_ARRAY
from support.simulation import RATE_HZ, compute_distance_deg

FIXTURES = ROOT / "tests" / "fixtures" / "0.1.0"
DEMO_CLIP = Path(auricle.__file__).parent / "demo" / "clip.flac"
CAPTURED_SAMPLES = slice(4000, 14240)


class CapturedTransport:
    """Delivers captured packets to a `Client`."""

    is_new = False

    def __init__(self, captured_packets):
        self._packets = captured_packets

    def receive(self, timeout_s):
        pending_packets = self._packets
        self._packets = []
        return pending_packets

    def send(self, packet):
        pass

    def close(self):
        pass


def read_datagrams(name, origin):
    rows = map(str.split, gzip.decompress((FIXTURES / name).read_bytes()).decode().splitlines())
    return [bytes.fromhex(digits) for sender, digits in rows if sender == origin]


def decode_events(captured_packets):
    client = Client(inlet=CapturedTransport(captured_packets))
    events = client.receive(0) + client.close()
    assert +client.counts == {"received": len(captured_packets)}
    return events


def join_audio(events, stream):
    blocks = [event for event in events if isinstance(event, Audio) and event.stream == stream]
    return blocks[0].start_sample, np.concatenate([block.audio for block in blocks])


def assert_first_talker_is_tracked(events, last_azimuth_deg):
    frames = [event for event in events if isinstance(event, Frame)]
    assert np.diff([frame.time_s for frame in frames[:-1]]) == pytest.approx(0.032)
    assert (frames[-1].time_s, frames[-1].ended) == (0.64, (1,))
    assert frames[-2].sources[0].azimuth_deg == last_azimuth_deg
    assert not any(isinstance(event, Gap) for event in events)
    status = [event for event in events if isinstance(event, Status)][-1]
    assert (status.fields["state"], status.fields["array"]["channels"]) == ("stopped", 8)


def test_run_recording_holds_every_sample_frame_and_event():
    recording = Recording(FIXTURES / "run" / "recording-0001")
    expected_pcm = sf.read(DEMO_CLIP, start=28000, stop=63000)[0]
    expected_pcm[3000:, 1] = 0
    recorded_pcm = np.concatenate([sf.read(segment.get_path(".wav"))[0] for segment in recording.segments])
    assert np.array_equal(recorded_pcm, np.roll(expected_pcm, 2, axis=1))
    entries = [entry for segment in recording.segments for entry in segment.read_entries()]
    assert sum(isinstance(entry, Frame) for entry in entries) == 69
    event_names = {entry["event"] for entry in entries if not isinstance(entry, Frame)}
    assert event_names == {"segment", "wiring", "pose", "status"}


@pytest.mark.parametrize(("first_segment", "frame_count"), [(1, 68), (2, 45), (3, 21)])
def test_run_recording_replays_from_each_saved_state(cli, tmp_path, first_segment, frame_count):
    directory = shutil.copytree(FIXTURES / "run" / "recording-0001", tmp_path / "recording-0001")
    for number in range(1, first_segment):
        for path in directory.glob(f"{number:06}.*"):
            path.unlink()
    result = cli("validate", directory, "--json")
    assert result.returncode == 0, result.stderr
    assert json.loads(result.stdout)["items"][0]["replay"]["result"] in ("similar", "identical")

    result = cli("validate", directory, "--json", "--model", RELEASED_DIRECTION_MODEL)
    assert result.returncode == 0, result.stderr
    replay = json.loads(result.stdout)["items"][0]["replay"]
    assert (replay["frames"], replay["skipped_frames"]) == (frame_count, 0)
    if first_segment == 1:  # The track starts in this segment, one frame earlier than with signal version 1.
        assert replay["result"] == "similar"
        assert replay["largest_deg"] < 1.5
    else:
        assert replay["outside_tolerance"] == 0
        assert replay["largest_deg"] < 0.5


def test_listen_recording_holds_raw_audio_and_voice(cli):
    directory = FIXTURES / "listen" / "recording-0001"
    (segment,) = Recording(directory).segments
    entries = list(segment.read_entries())
    start_samples = {
        entry["stream"]: entry["sample"]
        for entry in entries
        if not isinstance(entry, Frame) and entry["event"] == "audio"
    }
    assert start_samples == {"voice": 0, "raw": 1024}
    assert np.array_equal(sf.read(segment.get_path(".wav"))[0], sf.read(DEMO_CLIP, start=5024, stop=20384)[0])
    assert sf.info(segment.get_path(".voice.wav")).frames == 16384
    assert sum(isinstance(entry, Frame) for entry in entries) == 33
    result = cli("validate", directory, "--json")
    assert result.returncode == 0, result.stderr


def test_array_file_keeps_its_mounting_device_and_leds():
    array = auricle.load_array(FIXTURES / "array.toml")
    assert array.mics[0].position_m == pytest.approx((0.0401, -0.0232, 0))
    assert (array.device.card, array.device.loopback, array.leds.count) == ("seeed8micvoicec", (6, 7), 12)
    azimuths_deg = [source.azimuth_deg for source in auricle.locate(DEMO_CLIP, array)]
    assert compute_distance_deg(azimuths_deg, [90 - 40, 90 - 205]).max() < 5


def test_config_files_keep_every_setting():
    settings = options.load_settings(ServiceSettings, {}, FIXTURES / "config.toml")
    expected = {
        "array": str(FIXTURES / "array.toml"),
        "serve": "127.0.0.1:7710",
        "azimuth": 205,
        "method": "pdcw",
        "speech_only": True,
        "head": "sim",
        "head_config": FIXTURES / "head.toml",
        "record": FIXTURES / "recordings",
        "no_leds": True,
    }
    assert {key: getattr(settings, key) for key in expected} == expected
    assert list(settings.udp) == ["127.0.0.1:7711"]
    head = load_head_settings(settings.head_config)
    assert (head.array_on_head, head.patience_s, head.pan.max_deg, head.pan.centre) == (True, 0.6, 120, 1480)


@pytest.mark.parametrize("model", ["tuned", "tuned/direction.tflite"])
def test_tuned_model_gives_the_result_that_it_gave_when_saved(model):
    (expected,) = json.loads((FIXTURES / "tuned" / "demo_sources.json").read_text())
    (source,) = auricle.locate(DEMO_CLIP, HEX_ARRAY, model=FIXTURES / model)  # The default model finds two.
    assert source._asdict() == pytest.approx(expected, abs=0.05)


def test_plain_packets_decode():
    events = decode_events(read_datagrams("udp_plain.hex.gz", "service"))
    assert_first_talker_is_tracked(events, 51.01)
    start_sample, raw_audio = join_audio(events, "raw")
    assert np.array_equal(raw_audio, sf.read(DEMO_CLIP)[0][CAPTURED_SAMPLES][start_sample:])
    assert len(join_audio(events, "voice")[1]) == 10240
    requests = [
        packets.parse_command(packets.decode_packet(data)) for data in read_datagrams("udp_plain.hex.gz", "receiver")
    ]
    assert set(requests) >= {packets.Command(packets.Streams(7), 1, 40.0), packets.PoseReport(9600, 12.5, -3)}


def test_encrypted_packets_decode():
    key = bytes(range(32))
    datagrams = read_datagrams("udp_encrypted.hex.gz", "service")
    (welcome,) = (data for data in datagrams if data[0] == encryption.WELCOME)
    session = encryption.Session(key, *encryption.parse_handshake(key, welcome)[1:], is_sender=False)
    events = decode_events([session.decrypt_packet(data) for data in datagrams if data[0] == encryption.ENCRYPTED])
    assert_first_talker_is_tracked(events, 51.01)


def test_serial_stream_decodes():
    controller, port = pty.openpty()
    tty.setraw(port)
    stream = (FIXTURES / "serial.bin").read_bytes()
    events = []
    with Client(serial=os.ttyname(port)) as client:
        for offset in range(0, len(stream), 1000):
            os.write(controller, stream[offset : offset + 1000])
            events += client.receive(0.05)
        deadline_s = time.monotonic() + 0.3
        while time.monotonic() < deadline_s:
            events += client.receive(0.05)
        assert (client.counts["lost"], client.counts["damaged"]) == (0, 0)
    os.close(controller)
    os.close(port)
    assert_first_talker_is_tracked(events, 47.11)
    start_sample, opus_voice = join_audio(events, "voice")
    pcm_voice = join_audio(decode_events(read_datagrams("udp_plain.hex.gz", "service")), "voice")[1][start_sample:]
    sample_count = min(len(opus_voice), len(pcm_voice))
    assert sample_count > RATE_HZ // 2
    assert np.corrcoef(opus_voice[:sample_count], pcm_voice[:sample_count])[0, 1] > 0.9
