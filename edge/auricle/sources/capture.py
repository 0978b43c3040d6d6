"""Captures from ALSA for months: a device that is missing, busy, disconnected or stalled is reopened."""

import contextlib
import logging
import time
from collections.abc import Generator, Iterable, Iterator
from typing import Any

import numpy as np

from auricle.arrays.geometry import MicArray
from auricle.constants import FRAME_S
from auricle.devices.capture_errors import CaptureError
from auricle.devices.cards import find_device
from auricle.events import Diagnostic
from auricle.sources.base import TIMEOUT_S, AudioSource, Dropout
from auricle.sources.gaps import Block, GapDetector
from auricle.sources.input_stream import InputStream
from auricle.sources.input_stream import load_portaudio as portaudio

log = logging.getLogger(__name__)

STALL_TIMEOUT_S = 2.0
RETRY_INTERVAL_S = 1.0
_SETTLE_S = 0.8  # A device may start with a backlog, which would inflate its measured rate.


class Capture(AudioSource):
    is_live = True

    def __init__(
        self, array: MicArray, device: str | None, rate_hz: int, sample_format: str, backend: Any = None
    ) -> None:
        self._array = array
        self._device = device
        self._sample_format = sample_format
        self._backend = backend or portaudio()
        self.rate_hz = rate_hz
        self.problem = ""
        self.problem_code = ""  # a ProblemCode while `problem` is set
        self._stream_failure = ""  # the message of the last stream that failed, until capture resumes
        self._has_captured = False
        # The rate is measured over the blocks since the last gap.
        self._settled_samples = 0
        self._measured_samples = 0
        self._first_arrival_s = 0.0
        self._last_arrival_s = 0.0

    def get_diagnostics(self) -> list[Diagnostic]:
        return [Diagnostic(f"capture_{self.problem_code}", self.problem)] if self.problem else []

    def get_snapshot(self) -> dict[str, Any]:
        """The requested settings, and the number of samples captured in `elapsed_s` of the monotonic clock."""
        return {
            "device": self._device,
            "problem": self.problem,
            "problem_code": self.problem_code,
            "failure": self._stream_failure,
            "rate_hz": self.rate_hz,
            "samples": self._measured_samples,
            "elapsed_s": self._last_arrival_s - self._first_arrival_s,
        }

    def __iter__(self) -> Generator[np.ndarray | Dropout | None, None, None]:
        with contextlib.closing(self.read_items(FRAME_S)) as items:
            for item in items:
                yield item.samples if isinstance(item, Block) else item

    def read_items(self, block_s: float) -> Generator[Block | Dropout | None, None, None]:
        """As iteration, but with blocks of `block_s` and their arrival times."""
        detector = GapDetector(block_s)
        while True:
            stream = None
            try:
                with contextlib.closing(stream := self._open_stream(block_s)):
                    for block in stream.read_blocks(STALL_TIMEOUT_S):
                        if block is None:
                            yield None
                        else:
                            yield from self._emit_items(detector.push_block(block))
            except CaptureError as error:
                # A device that has worked with these settings may only be rebooting.
                if error.is_configuration_error and not self._has_captured:
                    raise
                yield from self._emit_items(detector.flush_blocks())
                if str(error) != self.problem:
                    log.warning("%s; trying again every second", error)
                self.problem, self.problem_code = str(error), error.code
                if stream:
                    self._stream_failure = self.problem
            retry_count = round(RETRY_INTERVAL_S / TIMEOUT_S)
            # Reopening restarts PortAudio, which would free a stream that is still being closed.
            while retry_count > 0 or (stream and not stream.is_closed):
                retry_count -= 1
                time.sleep(TIMEOUT_S)
                yield None

    def _open_stream(self, block_s: float) -> InputStream:
        if self.problem:  # PortAudio enumerates devices only when it is initialised.
            self._backend._terminate()
            self._backend._initialize()
        device = find_device(list(self._backend.query_devices()), self._array, self._device)
        return InputStream(self._backend, device, self._array, self.rate_hz, self._sample_format, block_s)

    def _emit_items(self, items: Iterable[Block | Dropout]) -> Iterator[Block | Dropout]:
        for item in items:
            if isinstance(item, Dropout):
                self._settled_samples = self._measured_samples = 0
                yield item
                continue
            if self._settled_samples <= _SETTLE_S * self.rate_hz:
                self._settled_samples += len(item.samples)
                self._first_arrival_s = item.arrival_s
            else:
                self._measured_samples += len(item.samples)
            self._last_arrival_s = item.arrival_s
            if self.problem:
                log.info("capture is running")
                self.problem = self.problem_code = self._stream_failure = ""
            self._has_captured = True
            yield item
