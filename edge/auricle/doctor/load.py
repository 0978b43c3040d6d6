"""Measures how much of one core the live service takes on this machine."""

import statistics
import time
from collections.abc import Iterator

import numpy as np
import soundfile as sf
import soxr

from auricle.arrays.geometry import MicArray
from auricle.config import OutputSettings
from auricle.constants import DEMO_CLIP, FRAME_S, SPEED_OF_SOUND_M_PER_S
from auricle.doctor.findings import Finding
from auricle.doctor.snapshots import suppress_warnings
from auricle.processor import ProcessorConfig
from auricle.runtime.model import ModelChoice
from auricle.service import Service
from auricle.sinks.dispatcher import Dispatcher
from auricle.sinks.snapshot_socket import SnapshotFields
from auricle.sources.base import AudioSource
from auricle.warm_up import compile_kernels

_WARNING_LOAD = 0.7
_FAULT_LOAD = 0.95
_CLIP_S = 6


class _MemorySource(list[np.ndarray], AudioSource):
    """A source that plays from memory."""


def create_test_source(array: MicArray, rate_hz: int) -> _MemorySource:
    """The demo's voices from +x, in the blocks and the format that the board gives."""
    clip, clip_hz = sf.read(DEMO_CLIP, dtype="float32")
    voice = soxr.resample(clip[: _CLIP_S * clip_hz, 0], clip_hz, rate_hz)
    audio = 1e-4 * np.random.default_rng(0).standard_normal((len(voice), array.channels), np.float32)
    for mic, position_m in zip(array.mics, array.positions_m, strict=True):
        audio[:, mic.channel] += 0.5 * np.roll(voice, -round(position_m[0] / SPEED_OF_SOUND_M_PER_S * rate_hz))
    dtype = np.int16 if array.device.format == "s16le" else np.int32
    pcm = (audio * np.iinfo(dtype).max).astype(dtype)
    frame_samples = round(rate_hz * FRAME_S)
    source = _MemorySource(pcm[start : start + frame_samples] for start in range(0, len(pcm), frame_samples))
    source.rate_hz = rate_hz
    return source


def measure_load(
    array: MicArray, methods: list[str | None], configured_method: str, model: ModelChoice
) -> Iterator[Finding]:
    """The service's own loop, without a device or a link. Only `configured_method` can yield a fault."""
    rate_hz = array.device.rate_hz
    source = create_test_source(array, rate_hz)
    for method in methods:
        config = ProcessorConfig(array, rate_hz, method=method, model=model)
        compile_kernels(config)
        service = Service(config, source, Dispatcher(OutputSettings(), array))
        start_s = time.process_time()
        with suppress_warnings():
            service.run()
        load = (time.process_time() - start_s) * rate_hz / sum(map(len, source))
        description = f"computing direction and {method}" if method else "computing direction"
        finding = _classify_load(f"{description} on {len(array.mics)} mics at {rate_hz} Hz", load, method)
        yield (
            finding._replace(verdict="warning")
            if finding.verdict == "fault" and method != configured_method
            else finding
        )


def check_live_load(description: str, snapshots: list[SnapshotFields]) -> Iterator[Finding]:
    """Unlike `measure_load`, this includes capture and the wake-up for every frame."""
    if loads := [snapshot["load"] for snapshot in snapshots if snapshot["mics"]]:
        yield _classify_load(description, statistics.median(loads), "live")


def _classify_load(description: str, load: float, method: str | None) -> Finding:
    message = f"{description} takes {load:.1%} of one core"
    figures = {"method": method, "load": round(load, 4)}
    if load < _WARNING_LOAD:
        return Finding("load", "ok", message, figures=figures)
    remedy = "capture at 16000 Hz if the board can, try --method pdcw, or use a faster Pi"
    return Finding("load", "warning" if load < _FAULT_LOAD else "fault", message, remedy, figures)
