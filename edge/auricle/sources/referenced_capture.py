"""A capture with a playback reference from a second device."""

import contextlib
import time
from collections.abc import Iterator
from typing import Any

import numpy as np

from auricle.constants import HOP_S
from auricle.events import Diagnostic
from auricle.sources.base import AudioSource, Dropout
from auricle.sources.capture import Capture
from auricle.sources.reference_aligner import ReferenceAligner
from auricle.sources.reference_stream import CHANNEL_COUNT, ReferenceStream


class ReferencedCapture(AudioSource):
    is_live = True
    reference_count = CHANNEL_COUNT

    def __init__(self, capture: Capture, reference_name: str) -> None:
        self.rate_hz = capture.rate_hz
        self._capture = capture
        self._stream = ReferenceStream(reference_name, self.rate_hz)

    @property
    def is_waiting(self) -> bool:
        return self._capture.is_waiting

    def get_diagnostics(self) -> list[Diagnostic]:
        diagnostics = self._capture.get_diagnostics()
        if self._stream.problem:
            diagnostics.append(Diagnostic("reference_unavailable", self._stream.problem))
        return diagnostics

    def get_snapshot(self) -> dict[str, Any]:
        return self._capture.get_snapshot() | {"reference_problem": self._stream.problem}

    def __iter__(self) -> Iterator[np.ndarray | Dropout | None]:
        aligner = ReferenceAligner(self.rate_hz, CHANNEL_COUNT)
        # The mics wait for the reference, which is polled once per block. Longer blocks would add to that latency.
        with contextlib.closing(self._stream), contextlib.closing(self._capture.read_items(HOP_S)) as items:
            for item in items:
                if self.is_waiting:  # A monitor keeps its sink open, which on a duplex codec fixes the mics' rate.
                    self._stream.close()
                samples = None if self.is_waiting else self._stream.read_samples(time.monotonic())
                aligner.push_reference(samples, time.monotonic())  # A time from before the read could be too early.
                yield from aligner.push_item(item)
