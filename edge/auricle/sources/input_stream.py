"""One PortAudio input stream, from open to close.

It uses the callback API, because a blocking read cannot be interrupted, busy-loops on a disconnected device, and
reports an overrun one block late. The callback only moves blocks into a queue of two seconds. If that fills, the
callback blocks, ALSA overruns, and the loss is reported like any other.
"""

import atexit
import contextlib
import ctypes
import queue
import threading
import time
from collections.abc import Iterator
from typing import Any

import numpy as np

from auricle.arrays.geometry import MicArray
from auricle.devices.capture_errors import CaptureError, ProblemCode
from auricle.errors import AuricleError
from auricle.sources.base import TIMEOUT_S
from auricle.sources.gaps import Block

_CLOSE_TIMEOUT_S = 1.0
_QUEUE_S = 2.0
_PERIOD_COUNT = 8
_BUSY_LOOP_CPU_S = 0.05  # Waiting on a stalled device takes a few ms of CPU time until the stall timeout.
_DTYPES = {"s16le": "int16", "s32le": "int32"}
_FORMAT_ERRORS = (-9998, -9997, -9994)  # paInvalidChannelCount, paInvalidSampleRate, paSampleFormatNotSupported
_DEVICE_UNAVAILABLE = -9985
_REMEDY = "reseat or replug the board, check its cable and power supply, and look for errors in `dmesg`"


def load_portaudio() -> Any:
    try:
        import sounddevice
    except OSError:
        raise AuricleError("capture needs PortAudio; install it with: sudo apt install libportaudio2") from None
    # Its exit handler frees all streams, including one that a blocked thread is still closing.
    atexit.unregister(sounddevice._exit_handler)
    ctypes.CDLL(sounddevice._libname).PaAlsa_SetNumPeriods(_PERIOD_COUNT)
    return sounddevice


class InputStream:
    """Starts on construction. Starting and closing run on their own thread, since a driver can block in either."""

    def __init__(
        self,
        backend: Any,
        device: dict[str, Any],
        array: MicArray,
        rate_hz: int,
        sample_format: str,
        block_s: float,
    ) -> None:
        self._backend = backend
        # queue.Queue could block the callback by itself, but it locks in Python code, on every wake-up.
        self._blocks = queue.SimpleQueue[Block]()
        self._max_block_count = round(_QUEUE_S / block_s)
        self._block_s = block_s
        self._close_requested = threading.Event()
        self._is_start_complete = False
        self._callback_clock_id: int | None = None  # the callback thread's CPU-time clock, from the first block on
        self._stream = self._open_stream(device, array, rate_hz, sample_format)
        self._thread = threading.Thread(target=self._run_stream, name="capture", daemon=True)
        self._thread.start()
        atexit.register(self.close)  # The callback must not run during interpreter shutdown.

    @property
    def is_closed(self) -> bool:
        return not self._thread.is_alive()

    def close(self) -> None:
        """Returns after _CLOSE_TIMEOUT_S at the latest, even if the stream is not closed yet."""
        atexit.unregister(self.close)
        self._close_requested.set()
        self._thread.join(_CLOSE_TIMEOUT_S)

    def read_blocks(self, stall_timeout_s: float) -> Iterator[Block | None]:
        """Yields None after each TIMEOUT_S without a block. Raises CaptureError when the stream has failed."""
        timeout_count = 0
        idle_start_cpu_s = 0.0
        while timeout_count * TIMEOUT_S < stall_timeout_s:
            try:
                block = self._blocks.get(timeout=TIMEOUT_S)
                timeout_count = 0
            except queue.Empty:
                block = None
                timeout_count += 1
            if block is None:
                cpu_s = self._get_callback_cpu_s()
                if self._is_start_complete and not self._stream.active:
                    raise CaptureError(ProblemCode.IO_ERROR, f"Input/output error on the capture device; {_REMEDY}")
                if timeout_count == 1:
                    idle_start_cpu_s = cpu_s
                # PortAudio reports no error for a disconnected device: its thread retries poll() in a busy loop.
                if cpu_s - idle_start_cpu_s > _BUSY_LOOP_CPU_S:
                    raise CaptureError(ProblemCode.DISCONNECTED, f"the capture device was disconnected; {_REMEDY}")
            yield block
        if self._callback_clock_id is None:
            raise CaptureError(
                ProblemCode.NO_AUDIO,
                "the device is open but gives no audio; check that its driver matches the kernel, "
                "and for a HAT its I2S settings",
            )
        raise CaptureError(
            ProblemCode.STALLED, f"the capture device stalled, with no audio for {stall_timeout_s:g} s; {_REMEDY}"
        )

    def _get_callback_cpu_s(self) -> float:
        """0 before the first callback, and after its thread has exited."""
        with contextlib.suppress(OSError):
            if self._callback_clock_id is not None:
                return time.clock_gettime(self._callback_clock_id)
        return 0.0

    def _enqueue_block(self, samples: np.ndarray, _frame_count: int, _time_info: Any, status: Any) -> None:
        is_first = self._callback_clock_id is None
        if is_first:
            self._callback_clock_id = time.pthread_getcpuclockid(threading.get_ident())
        block = Block(samples.copy(), time.monotonic(), is_first or status.input_overflow)
        while self._blocks.qsize() >= self._max_block_count:
            if self._close_requested.wait(self._block_s):
                return
        self._blocks.put(block)

    def _run_stream(self) -> None:
        with contextlib.suppress(self._backend.PortAudioError):  # read_blocks reports an inactive stream.
            self._stream.start()
        self._is_start_complete = True
        self._close_requested.wait()
        self._stream.close()

    def _open_stream(self, device: dict[str, Any], array: MicArray, rate_hz: int, sample_format: str) -> Any:
        name = device["name"]
        if device["max_input_channels"] < array.channels:
            raise CaptureError(
                ProblemCode.TOO_FEW_CHANNELS,
                f"{name} gives at most {device['max_input_channels']} channels, and {array.name} needs "
                f"{array.channels}. A USB array needs its multi-channel firmware; otherwise check --array",
            )
        try:
            stream = self._backend.InputStream(
                samplerate=rate_hz,
                blocksize=round(rate_hz * self._block_s),
                device=device["index"],
                channels=array.channels,
                dtype=_DTYPES[sample_format],
                latency=(_PERIOD_COUNT - 1) * self._block_s,  # The period is (latency + block) / period count.
                callback=self._enqueue_block,
                dither_off=True,
            )
        except self._backend.PortAudioError as error:
            error_number = error.args[1] if len(error.args) > 1 else None
            if error_number in _FORMAT_ERRORS:
                code = ProblemCode.UNSUPPORTED_FORMAT
                cause = f"refuses {array.channels} channels at {rate_hz} Hz; check --array, --rate and --format"
            elif error_number == _DEVICE_UNAVAILABLE:
                code = ProblemCode.BUSY
                cause = f"cannot be opened, and may be held by PulseAudio or PipeWire ({error.args[0]})"
            else:
                code = ProblemCode.OPEN_FAILED
                cause = f"cannot be opened ({error.args[0]}); {_REMEDY}"
            raise CaptureError(code, f"{name} {cause}") from None
        if abs((actual_hz := stream.samplerate) / rate_hz - 1) > 0.005:
            stream.close()
            raise CaptureError(ProblemCode.WRONG_RATE, f"{name} runs at {actual_hz:.0f} Hz, not {rate_hz}; set --rate")
        return stream
