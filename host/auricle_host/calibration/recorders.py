"""Records takes from a device, or from a running service."""

import contextlib
import queue
import threading
import time
from collections import Counter
from collections.abc import Callable, Iterator

import numpy as np

from auricle.arrays.geometry import MicArray
from auricle.arrays.loader import load_array, preset_names
from auricle.arrays.outline import parse_outline
from auricle.constants import HOP_S, RATE_HZ, SPEECH_THRESHOLD
from auricle.dsp.pcm import PcmInput
from auricle.errors import AuricleError
from auricle.events import Audio, Frame, Status
from auricle_host.calibration.takes import MIN_CONFIDENCE, Take
from auricle_host.client import Client, Event

RecordTake = Callable[[], Take]


@contextlib.contextmanager
def open_device(array: MicArray | None, device: str | None, take_s: float) -> Iterator[tuple[MicArray, RecordTake]]:
    from auricle.devices.cards import detect_array
    from auricle.sources.capture import Capture

    board = array or detect_array()
    capture = Capture(board, device, board.device.rate_hz, board.device.format)
    is_recording = threading.Event()
    is_stopped = threading.Event()
    blocks = queue.SimpleQueue[np.ndarray | Exception]()

    def read_blocks() -> None:
        """The device stays open between the takes, since reopening it may rotate its channels."""
        try:
            with contextlib.closing(iter(capture)) as items:
                for item in items:
                    if is_stopped.is_set():
                        return
                    if is_recording.is_set() and isinstance(item, np.ndarray):
                        blocks.put(item)
        except AuricleError as error:
            blocks.put(error)

    def record_blocks(duration_s: float) -> np.ndarray:
        take_blocks: list[np.ndarray] = []
        is_recording.set()
        while sum(map(len, take_blocks)) < duration_s * capture.rate_hz:
            try:
                block = blocks.get(timeout=5)
            except queue.Empty:
                raise AuricleError(
                    f"{capture.problem}. If `auricle run` has the device, calibrate through it with --subscribe"
                ) from None
            if isinstance(block, Exception):
                raise block
            take_blocks.append(block)
        is_recording.clear()
        while not blocks.empty():
            blocks.get()
        return np.concatenate(take_blocks)

    def record_take() -> Take:
        return Take(PcmInput(board, capture.rate_hz).process_block(record_blocks(take_s)))

    (reader := threading.Thread(target=read_blocks, daemon=True)).start()
    try:
        record_blocks(HOP_S)  # A device that delivers no audio is reported before the first prompt.
        yield board, record_take
    finally:
        is_stopped.set()
        reader.join(3)


@contextlib.contextmanager
def open_service(
    client: Client, array: MicArray | None, take_s: float, has_raw: bool
) -> Iterator[tuple[MicArray, RecordTake]]:
    def receive_events(duration_s: float) -> Iterator[Event]:
        deadline_s = time.monotonic() + duration_s
        while time.monotonic() < deadline_s:
            yield from client.receive()

    def record_take() -> Take:
        client.select_streams(["tracks", "raw"] if has_raw else ["tracks"])
        for _ in receive_events(0.5):  # Discard the events that were queued before the prompt.
            pass
        events = list(receive_events(take_s))
        client.select_streams([])
        client.receive(0)
        return assemble_take(events, board)

    with client:
        if not (status := next((event for event in receive_events(10) if isinstance(event, Status)), None)):
            raise AuricleError(
                client.problem or "the service does not answer; is `auricle run` running, with this address and key?"
            )
        board = get_service_array(status, array)
        yield board, record_take


def assemble_take(events: list[Event], array: MicArray) -> Take:
    raw = [event.audio for event in events if isinstance(event, Audio) and event.stream == "raw"]
    if sum(map(len, raw)) > RATE_HZ // 2:
        return Take(PcmInput(array, RATE_HZ).process_block(np.concatenate(raw)))
    primary_tracks = [event.sources[0] for event in events if isinstance(event, Frame) and event.sources]
    speech_tracks = [
        track for track in primary_tracks if track.speech > SPEECH_THRESHOLD and track.confidence > MIN_CONFIDENCE
    ]
    if not speech_tracks:
        return Take(None)
    ((track_id, _),) = Counter(track.id for track in speech_tracks).most_common(1)
    vector_sum = sum(np.exp(1j * np.radians(track.azimuth_deg)) for track in speech_tracks if track.id == track_id)
    return Take(None, float(np.degrees(np.angle(vector_sum)) % 360))


def get_service_array(status: Status, requested_array: MicArray | None) -> MicArray:
    """Status has the mics but not the board's other settings, so a matching preset or --array supplies those."""
    if not (service_array := parse_outline(status.fields)):
        raise AuricleError("the service did not describe its array; upgrade it")
    local_array = requested_array or (
        load_array(service_array.name) if service_array.name in preset_names() else service_array
    )
    is_same = [m.channel for m in local_array.mics] == [m.channel for m in service_array.mics] and np.allclose(
        local_array.positions_m, service_array.positions_m, atol=2e-4
    )
    if requested_array and not is_same:
        raise AuricleError(
            f"the service is running with another array ({service_array.name}); give that one to --array"
        )
    return local_array if is_same else service_array
