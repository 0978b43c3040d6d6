"""The streaming API. Push audio as (samples, channels) in blocks of any size: the size never changes a result.

Faulty mics are dropped and rotated channels restored, with a warning on the `auricle` logger that starts with `label`.
Inverted and exchanged channels are corrected once about a second of sound has shown them. With `lookahead`, results are
delayed by up to 20 s, so that the correction also applies to the audio before that.

The echo of the array's loopback channels is cancelled. For another playback reference, pass `reference_channels` (1 or
2), and append that many columns to each block.
"""

import logging
import math
from collections.abc import Iterable
from typing import Any

import numpy as np

from auricle.arrays.loader import ArrayLike, load_array
from auricle.arrays.pose import normalize_azimuth
from auricle.constants import FULL_SCALE_Q23, RATE_HZ
from auricle.direction.finder import DirectionResult
from auricle.direction.histogram import AzimuthHistogram
from auricle.dsp.pcm import validate_shape
from auricle.errors import AuricleError
from auricle.events import (
    UTTERANCE_EVENT_TYPES,
    EventRouter,
    Frame,
    Piece,
    ReportPose,
    ReportSpeaking,
    SetIgnoredSectors,
    SetSteering,
    Source,
    UtteranceEvent,
    Voice,
)
from auricle.extraction.stream import ExtractionStream
from auricle.formats.reference import check_reference_format
from auricle.processor import Processor, ProcessorConfig
from auricle.runtime.model import ModelChoice
from auricle.util.sectors import SectorLike, create_sectors

log = logging.getLogger(__name__)

_NO_AUDIO = np.zeros(0, np.float32)


class _Stream:
    def __init__(self, array: ArrayLike, rate_hz: float, label: str, reference_count: int, **options: Any) -> None:
        def log_warning(message: str) -> None:
            log.warning("%s", f"{label}: {message}" if label else message)

        if reference_count:
            check_reference_format(reference_count, rate_hz)
        self.array = load_array(array)
        self._router = EventRouter()
        self._processor = Processor(
            ProcessorConfig(self.array, rate_hz, warn=log_warning, reference_count=reference_count, **options),
            self._router,
        )
        self._results: list[Any] = []
        self._is_finished = False

    @property
    def samples(self) -> int:
        """The number processed so far, at 16 kHz."""
        return self._processor.sample

    def set_speaking(self, is_speaking: bool) -> None:
        """Report whether the robot speaks in the audio pushed next. Without a reference, the look direction is held."""
        self._processor.apply_control(ReportSpeaking(math.inf if is_speaking else 0))

    def _process_audio(self, audio: np.ndarray | None) -> list[Any]:
        """Returns the results that the handlers have collected. None ends the stream."""
        if self._is_finished:
            raise AuricleError(f"this stream is finished; make a new {type(self).__name__} for more audio")
        if audio is None:
            self._is_finished = True
            self._processor.finish_stream()
        else:
            self._processor.process_block(
                validate_shape(np.asarray(audio), self.array, self._processor.config.reference_count)
            )
        results = self._results.copy()
        self._results.clear()
        return results


class _PosedStream(_Stream):
    def set_pose(self, time_s: float, head_yaw_deg: float, head_pitch_deg: float = 0, base_yaw_deg: float = 0) -> None:
        """Report the array's orientation at `time_s` of the audio, before pushing that audio.

        Azimuths are then in the fixed frame of reference that `base_yaw_deg` is measured in.
        """
        self._processor.apply_control(ReportPose(time_s, base_yaw_deg + head_yaw_deg, head_pitch_deg))


class _IgnoringStream(_Stream):
    def ignore(self, sectors: Iterable[SectorLike]) -> None:
        """Ignore talkers at these azimuths or (azimuth_deg, width_deg) sectors. They replace any earlier ones."""
        self._processor.apply_control(SetIgnoredSectors(create_sectors(sectors)))


class Tracker(_PosedStream):
    """Tracks up to four sources, and gives a frame for every 32 ms."""

    def __init__(
        self,
        array: ArrayLike,
        rate_hz: float = RATE_HZ,
        *,
        speech_only: bool = False,
        keep_stationary: bool = False,
        model: ModelChoice = None,
        label: str = "",
        lookahead: bool = False,
        reference_channels: int = 0,
    ) -> None:
        super().__init__(
            array,
            rate_hz,
            label,
            reference_channels,
            speech_only=speech_only,
            keep_stationary=keep_stationary,
            model=model,
            lookahead=lookahead,
        )
        self._router.add_handlers({Frame: self._results.append})

    def push(self, audio: np.ndarray) -> list[Frame]:
        """The frames that this audio completes."""
        return self._process_audio(audio)

    def finish(self) -> list[Frame]:
        """The last frames. Every open track ends in them."""
        return self._process_audio(None)


class Locator(_PosedStream):
    """Summarizes a clip of any length as its sources."""

    def __init__(
        self,
        array: ArrayLike,
        rate_hz: float = RATE_HZ,
        *,
        speech_only: bool = False,
        keep_stationary: bool = False,
        model: ModelChoice = None,
        label: str = "",
        reference_channels: int = 0,
    ) -> None:
        super().__init__(
            array,
            rate_hz,
            label,
            reference_channels,
            speech_only=speech_only,
            keep_stationary=keep_stationary,
            model=model,
            lookahead=True,
            has_frames=False,
        )
        self._histogram = AzimuthHistogram(speech_only, self.array.front_deg)
        self._router.add_handlers({DirectionResult: self._histogram.process_block})

    def push(self, audio: np.ndarray) -> None:
        self._process_audio(audio)

    def finish(self) -> list[Source]:
        """Up to four sources, strongest first."""
        self._process_audio(None)
        return self._histogram.get_sources()


class Extractor(_PosedStream, _IgnoringStream):
    """Extracts one voice, as float32 mono at 16 kHz, aligned with the first mic."""

    def __init__(
        self,
        array: ArrayLike,
        rate_hz: float = RATE_HZ,
        *,
        azimuth_deg: float | None = None,
        ignore: Iterable[SectorLike] = (),
        prefer_commands: bool = False,
        auto_gain: bool = False,
        method: str = "mvdr",
        model: ModelChoice = None,
        label: str = "",
        lookahead: bool = False,
        reference_channels: int = 0,
    ) -> None:
        super().__init__(
            array,
            rate_hz,
            label,
            reference_channels,
            speech_only=True,
            method=method,
            model=model,
            lookahead=lookahead,
            has_frames=prefer_commands,
            prefers_commands=prefer_commands,
            has_voice_gain=auto_gain,
            has_partial_hops=method != "mvdr",  # PAINT's hop does not divide the processor's.
        )
        self._router.add_handlers({Voice: lambda voice: self._results.append(voice.audio)})
        self.steer(azimuth_deg)
        self.ignore(ignore)

    def steer(self, azimuth_deg: float | None) -> None:
        """Extract the talker near this azimuth from the next hop on, or with None follow the active talker."""
        self._processor.apply_control(SetSteering(normalize_azimuth(azimuth_deg)))

    @property
    def azimuth_deg(self) -> float:
        """The current look direction."""
        return self._processor.look_deg

    @property
    def first_channel(self) -> int:
        """The channel of the first working mic, which the voice is aligned with."""
        return next(channel for channel in self._processor.channel_map.wiring if channel is not None)

    def push(self, audio: np.ndarray) -> np.ndarray:
        """The next samples of the voice. They lag by under 80 ms; paint and pdcw by under 90 ms during playback."""
        return np.concatenate([_NO_AUDIO, *self._process_audio(audio)])

    def finish(self) -> np.ndarray:
        """The remaining samples, which make the voice as long as the input."""
        return np.concatenate([_NO_AUDIO, *self._process_audio(None)])


class Separator(_IgnoringStream):
    """Extracts every talker. Each `Piece` holds float32 audio, with its talker and its position."""

    def __init__(
        self,
        array: ArrayLike,
        rate_hz: float = RATE_HZ,
        *,
        ignore: Iterable[SectorLike] = (),
        method: str = "mvdr",
        model: ModelChoice = None,
        label: str = "",
        lookahead: bool = False,
        reference_channels: int = 0,
    ) -> None:
        options = {"speech_only": True, "separates_speakers": True, "has_frames": False}
        super().__init__(
            array, rate_hz, label, reference_channels, method=method, model=model, lookahead=lookahead, **options
        )
        self._router.add_handlers({Piece: self._add_piece})
        self.ignore(ignore)

    def _add_piece(self, piece: Piece) -> None:
        self._results.append(piece._replace(audio=np.multiply(piece.audio, 1 / FULL_SCALE_Q23, dtype=np.float32)))

    def push(self, audio: np.ndarray) -> list[Piece]:
        return self._process_audio(audio)

    def finish(self) -> list[Piece]:
        return self._process_audio(None)


class Segmenter(_PosedStream, _IgnoringStream):
    """Gives every talker's utterances: for each, an UtteranceStart, its UtteranceAudio and an UtteranceEnd."""

    def __init__(
        self,
        array: ArrayLike,
        rate_hz: float = RATE_HZ,
        *,
        ignore: Iterable[SectorLike] = (),
        auto_gain: bool = True,
        method: str = "mvdr",
        model: ModelChoice = None,
        label: str = "",
        lookahead: bool = False,
        reference_channels: int = 0,
    ) -> None:
        options = {"speech_only": True, "has_frames": False, "has_utterance_gain": auto_gain, "lookahead": lookahead}
        super().__init__(array, rate_hz, label, reference_channels, utterance_method=method, model=model, **options)
        ExtractionStream(self.array, method, model)  # A wrong method or model is refused now, not at the first audio.
        self._router.add_handlers(dict.fromkeys(UTTERANCE_EVENT_TYPES, self._results.append))
        self.ignore(ignore)

    def push(self, audio: np.ndarray) -> list[UtteranceEvent]:
        return self._process_audio(audio)

    def finish(self) -> list[UtteranceEvent]:
        """The last events. Every open utterance ends in them."""
        return self._process_audio(None)
