"""The live reference: alignment on simulated clocks, and the stream against real clients and sockets."""

import contextlib
import socket
import time

import numpy as np
import pytest

from auricle.sources.base import Dropout
from auricle.sources.gaps import Block
from auricle.sources.reference_aligner import LEAD_S, MAX_WAIT_S, ReferenceAligner
from auricle.sources.reference_stream import ReferenceStream
from auricle.sources.referenced_capture import ReferencedCapture
from support.environment import require_program
from support.live import wait_until
from support.realtime_device import DEVICE_NAME, RealtimeDevice, State

RATE_HZ = 4000
HOP_SAMPLES = 64
FRAGMENT_SAMPLES = 80
TIME_SCALE_S = 1000


def simulate_alignment(duration_s, drift_ppm=0, is_playing=lambda time_s: True, gap_s=(0, 0), stall_s=(0, 0)):
    """Rows of (capture time, lead, added latency) in seconds. Each sample holds its own time; a lead of NaN is silence.

    The mics lose the interval `gap_s`, and the reference's clock stops during `stall_s`.
    """
    generator = np.random.default_rng(1)
    aligner = ReferenceAligner(RATE_HZ, 1)
    reference_times_s = np.arange(round((duration_s + 1) * RATE_HZ)) / RATE_HZ / (1 + drift_ppm / 1e6)
    reference_times_s = reference_times_s[(reference_times_s < stall_s[0]) | (reference_times_s >= stall_s[1])]
    reference = (reference_times_s * is_playing(reference_times_s) / TIME_SCALE_S).astype(np.float32)[:, None]
    read_count = lost_count = 0
    arrival_s = 0
    rows = []
    for index in range(round(duration_s * RATE_HZ / HOP_SAMPLES)):
        times_s = (index * HOP_SAMPLES + np.arange(HOP_SAMPLES)) / RATE_HZ
        if gap_s[0] <= times_s[0] < gap_s[1]:
            lost_count += 1
            continue
        arrival_s = max(arrival_s, times_s[-1] + generator.exponential(0.002) + 0.06 * (generator.random() < 0.005))
        count = np.searchsorted(reference_times_s, arrival_s - generator.exponential(0.002))
        count = max(read_count, count // FRAGMENT_SAMPLES * FRAGMENT_SAMPLES)
        aligner.push_reference(reference[read_count:count], arrival_s)
        read_count = count
        items = [Dropout(lost_count * HOP_SAMPLES / RATE_HZ)] * bool(lost_count)
        lost_count = 0
        for item in (*items, Block(times_s[:, None], arrival_s, False)):
            for block in aligner.push_item(item):
                if isinstance(block, np.ndarray):
                    time_s, played = block[-1]
                    rows.append((time_s, played * TIME_SCALE_S - time_s if played else np.nan, times_s[-1] - time_s))
    return np.array(rows).T


def find_jump_indexes(leads_s):
    return np.flatnonzero(np.abs(np.diff(leads_s)) > 0.001)


@pytest.mark.parametrize("drift_ppm", [-200, 200])
def test_drift_is_corrected_only_in_silence(drift_ppm):
    _, leads_s, latencies_s = simulate_alignment(300, drift_ppm, lambda time_s: time_s % 10 < 8)
    assert np.nanmin(leads_s) > 0 and np.nanmax(leads_s) < 2 * LEAD_S  # Uncorrected, it would move by 60 ms.
    assert len(find_jump_indexes(leads_s)) == 0
    assert 2 <= len(find_jump_indexes(leads_s[~np.isnan(leads_s)])) <= 4
    assert latencies_s.mean() < 0.06


@pytest.mark.parametrize("drift_ppm", [-200, 200])
def test_lead_stays_bounded_without_any_silence(drift_ppm):
    times_s, leads_s, _ = simulate_alignment(400, drift_ppm)
    leads_s = leads_s[times_s > 1]
    assert leads_s.min() > -0.005 and leads_s.max() < 0.095
    assert 1 <= len(find_jump_indexes(leads_s)) <= 4


def test_lead_is_unchanged_by_a_gap_in_the_mics():
    times_s, leads_s, _ = simulate_alignment(10, gap_s=(4, 4.5))
    assert np.ptp(leads_s[(times_s > 1) & (np.abs(times_s - 3.95) > 0.06)]) < 0.001


def test_stalled_reference_loses_no_mic_block_and_is_aligned_again():
    times_s, leads_s, latencies_s = simulate_alignment(10, stall_s=(3, 5))
    assert np.allclose(np.diff(times_s), HOP_SAMPLES / RATE_HZ)
    assert latencies_s.max() < MAX_WAIT_S + 0.001
    assert np.isnan(leads_s[(times_s > 3.1) & (times_s < 4.8)]).all()
    assert np.allclose(leads_s[times_s > 6.5], LEAD_S, atol=0.008)


def test_alsa_device_is_read_and_reopened(tmp_path, monkeypatch):
    require_program("arecord")
    device = RealtimeDevice(tmp_path, np.tile([0.25, -0.5], (16000, 1)))
    for name, value in device.environment.items():
        monkeypatch.setenv(name, value)

    def has_expected_samples():
        samples = stream.read_samples(time.monotonic())
        return samples is not None and len(samples) and (samples == [0.25, -0.5]).all()

    with contextlib.closing(stream := ReferenceStream(DEVICE_NAME, 16000)):
        wait_until(has_expected_samples)
        device.set_state(State.UNPLUGGED)
        wait_until(lambda: stream.read_samples(time.monotonic()) is None and stream.problem)
        device.set_state(State.RUNNING)
        wait_until(has_expected_samples)
        assert not stream.problem


def test_socket_keeps_partial_frames_and_times_out(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    with socket.socket(socket.AF_UNIX) as listener, contextlib.closing(ReferenceStream("unix:pcm", 48000)) as stream:
        listener.bind("pcm")
        listener.listen()
        assert stream.read_samples(0) is None
        with listener.accept()[0] as connection:
            assert connection.recv(100) == b"48000\n"
            data = np.arange(4, dtype="<f4").tobytes()
            connection.send(data[:11])
            assert stream.read_samples(1).tolist() == [[0, 1]]
            connection.send(data[11:])
            assert stream.read_samples(1).tolist() == [[2, 3]]
            assert len(stream.read_samples(3)) == 0
            assert stream.read_samples(5) is None
            assert "no audio for 3 s" in stream.problem


def test_missing_reference_gives_zeros_and_a_diagnostic_without_waiting(tmp_path):
    class FakeCapture:
        rate_hz = 16000
        is_waiting = False
        get_diagnostics = list

        def read_items(self, block_s):
            yield Block(np.ones((256, 4), np.int32), 0, True)

    source = ReferencedCapture(FakeCapture(), f"unix:{tmp_path}/missing")
    (block,) = source
    assert block.dtype == np.int32 and (block == [1, 1, 1, 1, 0, 0]).all()
    assert [diagnostic.code for diagnostic in source.get_diagnostics()] == ["reference_unavailable"]
    assert not source.is_waiting


@pytest.mark.parametrize("name", ["played.wav", "audio/played", "played"])
def test_file_is_refused_with_a_capture(cli, tmp_path, monkeypatch, name):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "played").touch()
    result = cli("run", "-a", "respeaker-4mic", "--reference", name)
    assert result.returncode == 2 and "is a file, which needs --input" in result.stderr
