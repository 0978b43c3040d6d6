"""Adds the input channels that have recently clipped to the status."""

from typing import Any

import numpy as np

from auricle.constants import FULL_SCALE_Q23, RATE_HZ
from auricle.events import Handlers, RawAudio
from auricle.sinks.dispatcher import Sink

CLIPPED_Q23 = FULL_SCALE_Q23 - 512  # two 16-bit steps below full scale
_HOLD_SAMPLES = 3 * RATE_HZ  # longer than the status interval, so that one lost status hides nothing


class ClippingMonitor(Sink):
    def __init__(self) -> None:
        self._sample = 0
        self._expiry_samples: dict[int, int] = {}  # by channel

    def get_handlers(self) -> Handlers:
        return {RawAudio: self._detect_clipping}

    def _detect_clipping(self, raw: RawAudio) -> None:
        self._sample, pcm_q23 = raw
        # `argmax` takes a fraction of the time of `max` to call.
        if len(pcm_q23) and max(pcm_q23.item(pcm_q23.argmax()), -pcm_q23.item(pcm_q23.argmin())) >= CLIPPED_Q23:
            for channel in np.flatnonzero(np.abs(pcm_q23).max(axis=0) >= CLIPPED_Q23).tolist():
                self._expiry_samples[channel] = self._sample + _HOLD_SAMPLES

    def get_status_fields(self) -> dict[str, Any]:
        channels = [channel for channel, expiry in self._expiry_samples.items() if expiry > self._sample]
        return {"clipped_channels": sorted(channels)}
