"""Capture through real PortAudio and alsa-lib, from a device that runs in real time, overruns and fails."""

import contextlib
import json
import queue
import signal
import subprocess
import sys
import threading
import time

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from auricle.sources.base import Dropout
from auricle.sources.gaps import Block, GapDetector
from auricle_host.client import Client, Frame
from support import realtime_device
from support.environment import require_program
from support.live import collect_events, find_free_address, start_command
from support.realtime_device import DEVICE_NAME, RealtimeDevice, State
from support.simulation import RATE_HZ, simulate_talker

HOP_S = 256 / RATE_HZ


class CaptureProcess:
    def __init__(self, device, process):
        self.device = device
        self.process = process
        self.records = []
        self._lines = queue.SimpleQueue()
        threading.Thread(target=lambda: [self._lines.put(line) for line in process.stdout], daemon=True).start()

    def read_until(self, predicate, timeout_s=40):
        deadline_s = time.monotonic() + timeout_s
        while True:
            assert time.monotonic() < deadline_s, self.records[-1]
            self.records.append(json.loads(self._lines.get(timeout=timeout_s)))
            if predicate(self.records[-1]):
                return self.records[-1]

    def read_audio(self, seconds=0.3):
        """Reads up to the audio that the device captures `seconds` from now."""
        header = self.device.header
        frame_index = (time.monotonic() + seconds - header["epoch_s"]) * header["actual_rate_hz"]
        self.read_until(lambda record: record.get("counters", [0])[0] > frame_index)

    def check_gaps(self):
        """Asserts that a Dropout is exactly where the counter jumps, with that length. Returns the true lengths."""
        next_counter = None
        reported_s = 0
        gaps_s = []
        for record in self.records:
            reported_s += record.get("gap_s", 0)
            if counters := record.get("counters"):
                assert counters == list(range(counters[0], counters[0] + 512))
                lost_s = (counters[0] - (next_counter or counters[0])) / RATE_HZ
                assert reported_s == (pytest.approx(lost_s, abs=HOP_S / 2) if lost_s else 0)
                if lost_s:
                    gaps_s.append(lost_s)
                next_counter, reported_s = counters[-1] + 1, 0
        return gaps_s


@contextlib.contextmanager
def start_capture(directory, drift_ppm=0):
    require_program("cc")
    device = RealtimeDevice(directory, np.zeros((1, 4)), counter_channel=0, drift_ppm=drift_ppm)
    command = [sys.executable, realtime_device.__file__]
    with subprocess.Popen(command, stdout=subprocess.PIPE, env=device.environment) as process:
        try:
            capture = CaptureProcess(device, process)
            capture.read_until(lambda record: "counters" in record)
            capture.read_audio()
            yield capture
        finally:
            process.kill()
            process.wait()


@pytest.fixture
def capture(tmp_path):
    with start_capture(tmp_path) as capture:
        yield capture


def test_overruns_have_their_true_position_and_length(capture):
    for pause_s in (2, 0.3, 0.3, 0.4, 0.1):  # The last one fits in the ALSA buffer.
        capture.process.send_signal(signal.SIGSTOP)
        time.sleep(pause_s)
        capture.process.send_signal(signal.SIGCONT)
        capture.read_audio()
    gaps_s = capture.check_gaps()
    assert len(gaps_s) >= 4
    assert max(gaps_s) >= 1.99


def test_a_short_stall_is_a_gap_although_alsa_reports_no_overrun(capture):
    capture.device.set_state(State.STALLED)
    for _ in range(3):
        capture.read_until(lambda record: "problem" in record)
    capture.device.set_state(State.RUNNING)
    capture.read_audio()
    assert max(capture.check_gaps()) > 0.2


@pytest.mark.parametrize(
    ("state", "code", "cause"),
    [
        (State.STALLED, "stalled", "stalled"),
        (State.BLOCKED_CLOSE, "stalled", "stalled"),
        (State.UNPLUGGED, "disconnected", "disconnected"),
        (State.IO_ERROR, "io_error", "Input/output error"),
    ],
)
def test_a_failed_device_is_diagnosed_and_reopened(capture, state, code, cause):
    start_cpu_s = capture.records[-1]["cpu_s"]
    capture.device.set_state(state)
    record = capture.read_until(lambda record: record.get("problem"))
    if state == State.IO_ERROR:  # PortAudio does not report a failed restart, so the error shows on reopening.
        record = capture.read_until(lambda record: record["code"] != "stalled")
    assert (record["code"], cause in record["problem"]) == (code, True)
    if state == State.UNPLUGGED:
        capture.read_until(lambda record: record["code"] == "missing")
    if state == State.BLOCKED_CLOSE:
        for _ in range(12):  # past the time of the first retry
            assert capture.read_until(lambda record: True)["code"] == code
    assert capture.records[-1]["cpu_s"] - start_cpu_s < 0.5  # no busy loop
    capture.device.set_state(State.RUNNING)
    capture.read_audio()
    assert max(capture.check_gaps()) > 1


def test_a_slow_clock_gives_no_gaps_and_the_period_is_one_frame(tmp_path):
    with start_capture(tmp_path, drift_ppm=-15000) as capture:
        capture.read_audio(2)
    capture.check_gaps()
    assert (capture.device.header["period_frames"], capture.device.header["buffer_frames"]) == (512, 4096)


@pytest.mark.parametrize("state", [State.RUNNING, State.STALLED, State.UNPLUGGED, State.BLOCKED_CLOSE])
def test_sigterm_stops_the_service_cleanly(tmp_path, state):
    require_program("cc")
    device = RealtimeDevice(tmp_path, simulate_talker("respeaker-4mic", 123))
    address = find_free_address()
    arguments = "run", "-a", "respeaker-4mic", "--device", DEVICE_NAME, "--udp", address, "--no-leds"
    with Client(udp=address) as client, start_command(*arguments, env=device.environment) as service:
        collect_events(
            client, lambda e: isinstance(e, Frame) and any(abs(s.azimuth_deg - 123) < 3 for s in e.sources), 180
        )
        device.set_state(state)
        time.sleep(0.1)  # The signal is to arrive while the failed stream is still open.
        service.send_signal(signal.SIGTERM)
        assert service.wait(10) == 0
        assert "Traceback" not in service.stderr.read()


@pytest.mark.parametrize("block_s", [HOP_S, 2 * HOP_S])
@given(st.integers(-500, 500), st.floats(0.07, 1000), st.booleans(), st.integers(0, 2**32 - 1))
def test_drift_and_scheduling_delays_are_not_gaps(block_s, drift_ppm, gap_s, is_reported, seed):
    block_indices = np.arange(4000)
    delays_s = np.random.default_rng(seed).uniform(0, 0.002, len(block_indices))
    delays_s[50::100] = 0.11
    capture_s = block_indices * block_s * (1 + drift_ppm / 1e6) + gap_s * (block_indices >= 3000)
    detector = GapDetector(block_s)
    items = [
        item
        for index, arrival_s in enumerate(np.maximum.accumulate(capture_s + delays_s))
        for item in detector.push_block(Block(index, arrival_s, is_reported and index == 3000))
    ]
    assert items.pop(3000) == Dropout(pytest.approx(gap_s, abs=0.003))
    assert [item.samples for item in items] == list(block_indices)
