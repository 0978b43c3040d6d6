"""Loads or compiles the kernels of a configuration before its audio starts."""

from dataclasses import replace

import numpy as np

from auricle.constants import FRAME_SAMPLES, HOP_S
from auricle.direction.steady_fields import WINDOW_HOPS
from auricle.events import EventRouter
from auricle.processor import Processor, ProcessorConfig

_DURATION_S = (WINDOW_HOPS + 8) * HOP_S  # one window of the steady-source finder, and the resampler's latency


def compile_kernels(config: ProcessorConfig) -> None:
    """Load or compile every kernel now, so that a sound card does not overrun meanwhile."""
    shape = int(config.rate_hz * _DURATION_S), config.array.channels + config.reference_count
    noise = np.random.default_rng(0).uniform(-0.1, 0.1, shape).astype(np.float32)
    # Each value is held for 0.5 ms, since neither silence nor white noise counts as playback.
    noise = noise.repeat(int(config.rate_hz) // 2000, axis=0)[: len(noise)]
    # Without keep_stationary, the kernels for steady sources would first run when such a source appears.
    config = replace(config, keep_stationary=not config.speech_only, warn=lambda message: None)
    processor = Processor(config, EventRouter())
    processor.process_block(noise)
    if processor.echo:
        processor.echo.skip_gap(FRAME_SAMPLES)
