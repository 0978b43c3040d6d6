"""The signal chain. Files, the API, the service, replay, validation and training all run this one.

Every decision falls on a fixed sample index, so the size of the input blocks cannot change a result.
"""

import logging
import math
from collections import deque
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import Any

import numpy as np

from auricle import events
from auricle.arrays.channel_map import ChannelMap, apply_wiring
from auricle.arrays.channel_selector import ChannelSelector
from auricle.arrays.geometry import MicArray
from auricle.arrays.pose import Pose, PoseInterpolator
from auricle.constants import FRAME_SAMPLES, HOP_S, HOP_SAMPLES, RATE_HZ
from auricle.direction.finder import DirectionFinder, DirectionResult
from auricle.direction.frames import FrameBuilder, build_hops
from auricle.direction.peaks import PROBABILITY
from auricle.dsp.echo_features import EchoFrames
from auricle.dsp.pcm import PcmInput
from auricle.dsp.state import State, prefix_keys, select_keys
from auricle.echo.stage import EchoStage, PartialHopEchoStage
from auricle.events import (
    Checkpoint,
    ControlApplied,
    EventRouter,
    Frame,
    Gap,
    Hop,
    RawAudio,
    Reference,
    UtteranceEnd,
    Voice,
)
from auricle.extraction.aim import AimController
from auricle.extraction.separator import SpeakerSeparator
from auricle.extraction.stream import TargetExtractor
from auricle.extraction.utterance_stage import UtteranceStage
from auricle.health.lookahead import LookaheadMonitor
from auricle.health.monitor import HealthMonitor
from auricle.health.signature import Signature
from auricle.runtime.model import ModelChoice
from auricle.speech.gain import VoiceGain

log = logging.getLogger(__name__)

_MAX_TRACKED_GAP_S = 1.0  # Tracks survive a gap up to this long.
# Long blocks are split, more finely for more mic pairs, so that the working arrays stay in the CPU's cache.
_BLOCK_PAIR_HOPS = 240


@dataclass(frozen=True)
class ProcessorConfig:
    array: MicArray
    rate_hz: float = RATE_HZ
    speech_only: bool = False
    method: str | None = None  # of extraction; None finds directions only
    separates_speakers: bool = False  # extracts every talker as Piece events, instead of one as Voice
    model: ModelChoice = None
    has_frames: bool = True  # False saves the time of building Frame events.
    reference_count: int = 0  # columns of playback reference after the array's channels, used instead of its loopback
    cancels_echo: bool = True
    is_live: bool = False  # The input is a sound card.
    batch_samples: int = HOP_SAMPLES  # Audio is processed in multiples of this.
    has_partial_hops: bool = False  # processes an incomplete hop at once, unless it needs the echo canceller
    lookahead: bool = False  # delays results until the channel map is confirmed
    signature: Signature | None = None
    start_sample: int = 0
    warn: Callable[[str], None] = log.warning
    keep_stationary: bool = False
    utterance_method: str = "mvdr"  # Utterances are detected only while UtteranceEnd has a handler.
    has_utterance_gain: bool = True
    has_voice_gain: bool = False
    prefers_commands: bool = False  # whatever SetFollowPolicy says; needs `has_frames`


class Processor:
    """Emits its events to `router` while a block is processed. A handler may apply a control."""

    def __init__(self, config: ProcessorConfig, router: EventRouter) -> None:
        array = config.array
        self.config = config
        self._router = router
        self._input = PcmInput(array, config.rate_hz, config.reference_count)
        monitor_type = LookaheadMonitor if config.lookahead else HealthMonitor
        self.health = monitor_type(
            array,
            live=config.is_live,
            warn=config.warn,
            signature=config.signature,
            reference_count=config.reference_count,
        )
        self.channel_map = self.health.channel_map
        self._selector = ChannelSelector(self.channel_map)
        has_echo = config.cancels_echo and bool(self.channel_map.reference_channels)
        echo_type = PartialHopEchoStage if config.has_partial_hops else EchoStage
        self.echo = echo_type(len(array.mics), len(self.channel_map.reference_channels)) if has_echo else None
        self._finder = DirectionFinder(array, config.speech_only, config.model, has_echo, config.keep_stationary)
        self._frame_builder = FrameBuilder()
        self._frame_builder.skip_samples(config.start_sample, [])
        self.extractor: TargetExtractor | None = None
        self._separator: SpeakerSeparator | None = None
        if config.method and config.separates_speakers:
            self._separator = SpeakerSeparator(array, config.method, config.model, has_echo, config.lookahead)
        elif config.method:
            self.extractor = TargetExtractor(array, config.method, config.model, has_echo)
        self.aim = AimController(array, self._finder.tracker, self.extractor, config.prefers_commands)
        self._voice_gain = VoiceGain() if config.has_voice_gain else None
        self._utterances = UtteranceStage(
            array, config.utterance_method, config.model, has_echo, config.has_utterance_gain, config.start_sample
        )

        block_hops = min(max(_BLOCK_PAIR_HOPS // math.comb(len(array.mics), 2), 4), 32)
        self._max_input_samples = round(config.rate_hz * HOP_S * block_hops)
        self._buffer_q23 = np.zeros((2 * FRAME_SAMPLES, array.channels + config.reference_count), np.int32)
        self._buffered_samples = 0
        self._batch_phase = 0  # samples of the current batch that were processed before a flush or a checkpoint
        self._poses = PoseInterpolator()
        self._hop_poses: deque[tuple[int, Pose | None]] = deque()  # by start sample; fixed on arrival, for lookahead
        self._pose_override: Pose | None = None
        self._map_override: ChannelMap | None = None
        self._is_checkpoint_requested = False
        self._gap_remainder_samples = 0.0
        self.input_sample = self._voice_sample = self.sample = config.start_sample
        self._speaking_end_sample = 0.0  # from ReportSpeaking
        self.pose: Pose | None = None
        self.latest_frame = Frame(0, ())
        self.gap_count = 0
        self.lost_samples = 0

    def _run_chain(self, pcm_q23: np.ndarray, channel_map: ChannelMap, pose: Pose | None) -> None:
        """From channels to events, for audio that has one channel map and one pose."""
        router = self._router
        if self._is_checkpoint_requested or channel_map != self.channel_map or pose != self.pose:
            self._apply_pending_changes(channel_map, pose)
        if router[RawAudio]:
            self._emit_input(pcm_q23)

        mics_q23, reference_q23 = self._selector.select_channels(pcm_q23)
        residual = None
        if self.echo:
            mics_q23, residual = self.echo.process_block(mics_q23, reference_q23)
            for handler in router[events.EchoCancelledMics]:
                handler(events.EchoCancelledMics(mics_q23))
        valid_q23 = mics_q23 if channel_map.fits_array else np.zeros_like(mics_q23)

        directions = self._finder.process_block(valid_q23, pose, residual)
        for handler in router[DirectionResult]:
            handler(directions)
        is_speaking = self.sample < self._speaking_end_sample
        may_be_playing = is_speaking or (self.echo and not self.echo.is_bypassed)
        priority_ids = self.aim.create_priority_ids(len(directions.peaks)) if self.aim.has_priority else None
        for frame in self._frame_builder.process_block(directions.tracks) if self.config.has_frames else ():
            self.latest_frame = self._mark_playback(frame, residual, is_speaking) if may_be_playing else frame
            if priority_ids is not None:
                priority_ids[self._get_hop_index(frame) :] = self.aim.process_frame(self.latest_frame)
            for handler in router[Frame]:
                handler(self.latest_frame)
        for hop in build_hops(directions, self.look_deg) if router[Hop] else ():
            router.emit_event(hop)

        if is_speaking:  # The robot's uncancelled voice must not become the target.
            is_uncancelled = [hop is None for hop in residual[: len(directions.peaks)]] if residual else slice(None)
            directions.peaks[is_uncancelled, PROBABILITY] = 0
        if self._separator:
            self._emit_events(self._separator.process_block(valid_q23, directions, residual, self.aim.ignored_sectors))
        elif self.extractor and channel_map.fits_array:
            self._emit_voice(self.extractor.process_block(mics_q23, directions, pose, residual, priority_ids))
        elif self.extractor:  # A beamformer with the wrong geometry may cancel the talker.
            self._emit_voice(mics_q23[:, 0])
        if router[UtteranceEnd]:
            sectors = self.aim.ignored_sectors
            self._emit_events(
                self._utterances.process_block(self.sample, valid_q23, directions, self.pose, residual, sectors)
            )
        elif self._utterances.detector:
            self._emit_events(self._utterances.stop_detector(is_damaged=True))
        self.sample += len(pcm_q23)

    def _get_hop_index(self, frame: Frame) -> int:
        """In the current block, of the hop that ends `frame`."""
        return (round(frame.time_s * RATE_HZ) - self.sample - 1) // HOP_SAMPLES

    def _mark_playback(self, frame: Frame, residual: EchoFrames | None, is_speaking: bool) -> Frame:
        hop_index = self._get_hop_index(frame)
        is_playing = bool(self.echo and self.echo.is_playing[hop_index])
        if not (is_playing or is_speaking):
            return frame
        return frame._replace(own_voice=True, echo_cancelled=bool(is_playing and residual and residual[hop_index]))

    def process_block(self, audio: np.ndarray) -> None:
        """`audio` is (samples, channels) of floats or integers, at the configured rate."""
        step = self._max_input_samples
        for start in range(0, len(audio), step):
            block = audio if len(audio) <= step else audio[start : start + step]
            pcm_q23 = self._input.process_block(block)
            if self.config.rate_hz > RATE_HZ:
                self.health.observe_input(block[:, : self.config.array.channels], self.config.rate_hz)
            self._process_pcm(pcm_q23)
        if self.config.has_partial_hops and not self.config.lookahead and (not self.echo or self.echo.is_idle):
            self._process_pcm(self._buffer_q23[:0], is_flush=True)

    def _process_pcm(self, pcm_q23: np.ndarray, is_flush: bool = False) -> None:
        """Buffer the audio, and pass whole batches through the health monitor to the chain."""
        total = self._buffered_samples + len(pcm_q23)
        count = total if is_flush else max(total - (total + self._batch_phase) % self.config.batch_samples, 0)
        if count == total and not self._buffered_samples:
            self._process_batch(pcm_q23)
            return
        if total > len(self._buffer_q23):
            self._buffer_q23 = np.resize(self._buffer_q23, (total + FRAME_SAMPLES, pcm_q23.shape[1]))
        buffer_q23 = self._buffer_q23
        buffer_q23[self._buffered_samples : total] = pcm_q23
        if count:
            self._process_batch(buffer_q23[:count])
            buffer_q23[: total - count] = buffer_q23[count:total]
        self._buffered_samples = total - count

    def _process_batch(self, batch_q23: np.ndarray) -> None:
        if not (count := len(batch_q23)):
            return
        if self._poses.reports:
            self._hop_poses.extend(self._poses.list_hop_poses(self.input_sample, count))
        self.input_sample += count
        self._batch_phase = (self._batch_phase + count) % self.config.batch_samples
        blocks = self.health.process_block(batch_q23)
        for block_q23, channel_map in [(batch_q23, self._map_override)] if self._map_override else blocks:
            if self._hop_poses:
                self._run_hops(block_q23, channel_map)
            else:
                self._run_chain(block_q23, channel_map, self._pose_override)

    def _run_hops(self, pcm_q23: np.ndarray, channel_map: ChannelMap) -> None:
        pose = self.pose
        for start in range(-(self.sample % HOP_SAMPLES), len(pcm_q23), HOP_SAMPLES):
            while self._hop_poses and self._hop_poses[0][0] <= self.sample:
                pose = self._hop_poses.popleft()[1]
            self._run_chain(pcm_q23[max(start, 0) : start + HOP_SAMPLES], channel_map, pose)

    def apply_control(self, control: events.ProcessorControl) -> None:
        match control:
            case events.SetSteering(azimuth_deg):
                self.aim.set_steering(azimuth_deg)
                self._router.emit_event(ControlApplied(self.sample, "steer", {"azimuth_deg": azimuth_deg}))
            case events.SetIgnoredSectors(sectors):
                self.aim.set_ignored_sectors(sectors)
            case events.SetLock(track_id):
                self.aim.set_lock(track_id, self.latest_frame)
            case events.SetFollowPolicy(prefers_commands):
                self.aim.set_follow_policy(prefers_commands or self.config.prefers_commands)
            case events.ReportPose():
                self._poses.add_pose(*control)
            case events.ReportSpeaking(duration_s):
                self._speaking_end_sample = self.sample + duration_s * RATE_HZ
            case events.SetPose(pose):
                self._pose_override = pose
            case events.SetChannelMap(channel_map):
                self._map_override = channel_map
            case events.RequestCheckpoint():
                self._is_checkpoint_requested = True

    def _apply_pending_changes(self, channel_map: ChannelMap, pose: Pose | None) -> None:
        """In the order that a replay repeats them."""
        if self._is_checkpoint_requested:
            self._is_checkpoint_requested = False
            fields: dict[str, Any] = {
                "pose": self.pose,
                "azimuth_deg": self.aim.steering_deg,
                "lost_samples": self.lost_samples,
            }
            self._router.emit_event(Checkpoint(self.sample, self.channel_map._asdict() | fields, self.get_state()))
        if channel_map != self.channel_map:
            fields = channel_map._asdict() | {"problems": self.health.problems}
            self._router.emit_event(ControlApplied(self.sample, "wiring", fields))
            is_revised = channel_map.map_revision != self.channel_map.map_revision
            array = apply_wiring(self.config.array, channel_map.wiring)
            self._emit_events(self._utterances.set_array(array, self.sample, is_damaged=is_revised))
            self._restart_stages(channel_map)
            if is_revised:  # The tracks came from a wrong map.
                self._frame_builder.skip_samples(0, self._finder.tracker.end_tracks())
                if self._separator:
                    self._separator.end_tracks()
        if pose != self.pose:
            if not self.pose:
                self.aim.use_fixed_frame()
            self.pose = pose
            self._router.emit_event(ControlApplied(self.sample, "pose", {"pose": pose}))

    def _restart_stages(self, channel_map: ChannelMap) -> None:
        """Discard the audio history, but keep the tracks and the look direction."""
        array = apply_wiring(self.config.array, channel_map.wiring)
        if self.echo and channel_map != self.channel_map:
            self.echo.set_mic_count(len(array.mics))
        self.channel_map = channel_map
        self._selector = ChannelSelector(channel_map)
        self._finder.set_array(array)
        if self.extractor:
            self._emit_voice(self.extractor.set_array(array), is_last=True)
        if self._separator:
            self._emit_events(self._separator.set_array(array))

    def skip_gap(self, duration_s: float) -> None:
        """Pad the audio to a whole frame, advance the clock over the rest of the gap, and restart the stages."""
        self._process_pcm(self._input.flush_samples())
        gap_sample = self.input_sample + self._buffered_samples
        padding = -gap_sample % FRAME_SAMPLES
        if padding:
            self._process_pcm(self._buffer_q23[self._buffered_samples - 1 :][:1].repeat(padding, axis=0))
        self._flush_buffers()
        # The rounding error is carried to the next gap, so that the clock stays true over any number of them.
        exact_samples = duration_s * RATE_HZ + self._gap_remainder_samples - padding
        skipped_samples = max(round(exact_samples / FRAME_SAMPLES), 0) * FRAME_SAMPLES
        self._gap_remainder_samples = max(exact_samples - skipped_samples, -FRAME_SAMPLES)
        self._emit_events(self._utterances.stop_detector(is_damaged=True))
        self._restart_stages(self.channel_map)
        if self.echo:
            self.echo.skip_gap(skipped_samples)
        self._router.emit_event(Gap("raw", gap_sample, padding + skipped_samples))
        for stream in ("tracks", "voice") if skipped_samples else ():
            self._router.emit_event(Gap(stream, self.sample, skipped_samples))
        self.health.restart()
        ends_tracks = duration_s > _MAX_TRACKED_GAP_S or self.health.may_be_reversed
        self._frame_builder.skip_samples(skipped_samples, self._finder.tracker.end_tracks() if ends_tracks else [])
        self.input_sample = self._voice_sample = self.sample = self.sample + skipped_samples
        self._batch_phase = 0
        self._input = PcmInput(self.config.array, self.config.rate_hz, self.config.reference_count)
        self.gap_count += 1
        self.lost_samples += padding + skipped_samples

    def flush_input(self) -> None:
        """Process the audio that the resampler, the batch buffer and the health monitor still hold."""
        self._process_pcm(self._input.flush_samples())
        self._flush_buffers()

    def _flush_buffers(self) -> None:
        self._process_pcm(self._buffer_q23[:0], is_flush=True)
        for block_q23, channel_map in () if self._map_override else self.health.flush_blocks():
            if self._hop_poses:
                self._run_hops(block_q23, channel_map)
            else:
                self._run_chain(block_q23, channel_map, None)

    def finish_stream(self) -> None:
        """End every track, and emit the rest of the voice, which makes it as long as the input."""
        self.flush_input()
        self.health.finish_stream()
        for diagnostic in self.get_echo_diagnostics() if not self.config.is_live else ():
            self.config.warn(diagnostic.message)
        for frame in self._frame_builder.flush_frames(self.sample, self._finder.tracker.end_tracks()):
            self._router.emit_event(frame)
        if self.extractor:
            self._emit_voice(self.extractor.flush_audio(), is_last=True)
        if self._separator:
            self._emit_events(self._separator.flush_segments())
        self._emit_events(self._utterances.stop_detector(is_damaged=False))

    def _emit_input(self, pcm_q23: np.ndarray) -> None:
        channel_count = self.config.array.channels
        if self.config.reference_count:
            self._router.emit_event(Reference(self.sample, pcm_q23[:, channel_count:]))
        self._router.emit_event(RawAudio(self.sample, pcm_q23[:, :channel_count]))

    def _emit_voice(self, voice_q23: np.ndarray, is_last: bool = False) -> None:
        voice = Voice(self._voice_sample, voice_q23)
        self._voice_sample += len(voice_q23)
        if gain := self._voice_gain:
            self._emit_events(gain.process_voice(voice) + (gain.flush_voice() if is_last else []))
        elif len(voice_q23):
            for handler in self._router[Voice]:
                handler(voice)

    def _emit_events(self, results: Iterable[object]) -> None:
        for event in results:
            self._router.emit_event(event)

    @property
    def look_deg(self) -> float:
        return self.extractor.selector.azimuth_deg if self.extractor else 0.0

    def get_echo_diagnostics(self) -> list[events.Diagnostic]:
        """A silent reference is a fault only in a file that was given as one."""
        expects_playback = self.config.reference_count > 0 and not self.config.is_live
        return self.echo.get_diagnostics(expects_playback) if self.echo else []

    def get_state(self) -> State:
        """What determines later frames. Extraction is not replayed, so its state is left out."""
        stages = self._list_stateful_stages().items()
        return {key: array for name, stage in stages for key, array in prefix_keys(name, stage.get_state()).items()}

    def _list_stateful_stages(self) -> dict[str, DirectionFinder | FrameBuilder | EchoStage]:
        return {"direction": self._finder, "frames": self._frame_builder, **({"echo": self.echo} if self.echo else {})}

    def restore_checkpoint(self, channel_map: ChannelMap, state: State) -> None:
        """Raises KeyError or ValueError if `state` is incompatible; the processor must then be discarded."""
        self._utterances.set_array(apply_wiring(self.config.array, channel_map.wiring), self.sample, is_damaged=False)
        self._restart_stages(channel_map)
        for name, stage in self._list_stateful_stages().items():
            stage.set_state(select_keys(name, state))
        self._batch_phase = self.sample % self.config.batch_samples
