"""A robot speaks through a real sound server while `auricle run` listens, and a person interrupts it."""

import contextlib
import io
import subprocess
import tempfile
import time

import numpy as np
import pytest
from pocketsphinx import Decoder, Segmenter

from auricle import load_array
from auricle.processor import ProcessorConfig
from auricle.sources.reference_aligner import MAX_WAIT_S
from auricle.sources.reference_stream import ReferenceStream
from auricle.warm_up import compile_kernels
from support.environment import AURICLE, require_program
from support.live import wait_until
from support.realtime_device import DEVICE_NAME
from support.sound_server import RATE_HZ, SINK_NAME, SimulatedRoom, SoundServer

ARRAY = "respeaker-4mic"
# No short words, such as "from": the recognizer can report those for the talker's speech, or for noise.
ROBOT_TEXT = (
    "welcome visitors. tomorrow museums present several beautiful paintings showing northern european countries"
)
TALKER_TEXT = "excuse me where can i find some water"
TALKER_START_S = 3
MAX_ATTEMPT_COUNT = 3


def synthesize_speech(text, voice, level_db):
    source = f"flite=text='{text}':voice={voice}"
    command = ["ffmpeg", "-v", "error", "-f", "lavfi", "-i", source, "-ar", str(RATE_HZ), "-f", "f32le", "-"]
    samples = np.frombuffer(subprocess.check_output(command), "<f4")
    return samples * 10 ** (level_db / 20) / samples.std()


def recognize_words(pcm):
    decoder = Decoder(loglevel="FATAL")
    words = set()
    for utterance in Segmenter().segment(io.BytesIO(pcm + bytes(2 * RATE_HZ))):
        decoder.start_utt()
        decoder.process_raw(utterance.pcm, full_utt=True)
        decoder.end_utt()
        words |= set(decoder.hyp().hypstr.split() if decoder.hyp() else ())
    return words


@pytest.fixture
def server():
    with tempfile.TemporaryDirectory() as directory:  # A socket's path is limited to 108 bytes.
        server = SoundServer(directory)
        yield server
        server.kill()


def test_removed_monitor_is_not_replaced_by_the_default_source(server, monkeypatch):
    def has_samples():
        samples = stream.read_samples(time.monotonic())
        return samples is not None and len(samples) > 0

    server.start()
    for name, value in server.variables.items():
        monkeypatch.setenv(name, value)
    assert server.run_pactl("load-module", "module-sine-source", "source_name=mic")
    assert server.run_pactl("set-default-source", "mic")
    with contextlib.closing(stream := ReferenceStream(f"{SINK_NAME}.monitor", RATE_HZ)):
        wait_until(has_samples)
        assert server.run_pactl("unload-module", "module-null-sink")
        wait_until(lambda: not has_samples() and stream.problem, 20)


@pytest.mark.timeout(600)
def test_recognizer_gets_only_the_talker_before_and_after_a_server_crash(tmp_path, server):
    require_program("ffmpeg")
    compile_kernels(ProcessorConfig(load_array(ARRAY), method="mvdr", reference_count=2))  # outside the timeouts
    robot = synthesize_speech(ROBOT_TEXT, "slt", -26)
    talker = synthesize_speech(TALKER_TEXT, "rms", -36)
    room = SimulatedRoom(tmp_path, ARRAY, loudspeaker_deg=200)
    voice_path = tmp_path / "voice.pcm"
    log_path = tmp_path / "log.txt"
    command = [*AURICLE, "run", "-a", ARRAY, "--device", DEVICE_NAME, "--no-leds", "--reference", "playback"]
    environment = room.device.environment | {
        name: server.variables[name] for name in ("PULSE_SERVER", "XDG_RUNTIME_DIR")
    }

    def wait_for_audio(duration_s):
        expected_size = voice_path.stat().st_size + 2 * RATE_HZ * duration_s
        wait_until(lambda: voice_path.stat().st_size >= expected_size or service.poll() is not None, 150)
        assert service.poll() is None, log_path.read_text()

    def record_dialogue():
        """Repeats a dialogue in which the machine stalled for longer than the mics wait for their reference."""
        for _ in range(MAX_ATTEMPT_COUNT):
            with room.connect_sink(server, talker, 60, TALKER_START_S):
                wait_for_audio(1)
                start_byte = voice_path.stat().st_size // 2 * 2
                server.play_audio(robot)
                wait_for_audio(1)
            if room.max_stall_s < MAX_WAIT_S - 0.04:
                break
        pcm = voice_path.read_bytes()
        return pcm[start_byte : len(pcm) // 2 * 2]

    dialogues = []
    with contextlib.ExitStack() as stack:
        outputs = {
            "stdout": stack.enter_context(voice_path.open("wb")),
            "stderr": stack.enter_context(log_path.open("w")),
        }
        service = stack.enter_context(subprocess.Popen([*command, "--audio", "-"], env=environment, **outputs))
        stack.callback(service.terminate)
        for outage_count in (1, 2):
            wait_for_audio(0.5)  # The mics run without the server.
            assert log_path.read_text().count("the reference playback is unavailable") == outage_count
            server.start()
            wait_until(lambda count=outage_count: log_path.read_text().count("the reference is running") == count)
            dialogues.append(record_dialogue())
            server.kill()

    robot_words = set(ROBOT_TEXT.replace(".", "").split())
    talker_words = set(TALKER_TEXT.split())
    mic = room.mics[room.onset_frame :][: len(robot), 0]
    assert len(recognize_words((mic >> 16).astype("<i2").tobytes()) & robot_words) >= 3
    for pcm in dialogues:
        words = recognize_words(pcm)
        assert not words & robot_words, log_path.read_text()
        assert len(words & talker_words) >= 6, log_path.read_text()
