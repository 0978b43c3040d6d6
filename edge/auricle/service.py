"""The live loop: blocks from a source go through the processor to the sinks, and controls come back.

It runs on one thread, and never waits for a receiver or a disk.
"""

import dataclasses
import logging
import time
from typing import Any

from auricle.arrays.outline import format_outline
from auricle.arrays.pose import Pose
from auricle.constants import FRAME_SAMPLES, RATE_HZ, SPEECH_THRESHOLD
from auricle.devices.signature_store import load_signature
from auricle.events import (
    AttentionControl,
    Control,
    Diagnostic,
    ReportPose,
    RequestSnapshot,
    RequestStatus,
    Snapshot,
    Started,
    Status,
)
from auricle.health.monitor import MAY_BE_REVERSED
from auricle.processor import Processor, ProcessorConfig
from auricle.sinks.dispatcher import Dispatcher
from auricle.sources.base import TIMEOUT_S, AudioSource, Dropout
from auricle.util.angles import subtract_angles_deg

log = logging.getLogger(__name__)

# Intervals are in the source's time, so that an unpaced file behaves like a paced one.
_POLL_INTERVAL_S = 0.06
_STATUS_INTERVAL_S = 0.99
_MIN_STATUS_INTERVAL_S = 0.19
_AIM_STATUS_DEG = 10  # A look direction that has moved this far is reported early.
_MAX_POSE_LEAD_S = 0.1  # A pose with a timestamp further ahead would make all later ones look stale.
_MAX_PROBLEM_CHARACTERS = 200
# The status fields of sinks that are not open.
_DEFAULT_STATUS: dict[str, Any] = {"head_deg": None, "receivers": 0, "shed": {}, "rejected": 0, "recording": None}


class Service:
    def __init__(self, config: ProcessorConfig, source: AudioSource, dispatcher: Dispatcher) -> None:
        """The source's rate replaces that of `config`."""
        # No output leaves between frames, so shorter blocks are joined.
        config = dataclasses.replace(
            config,
            rate_hz=source.rate_hz,
            is_live=source.is_live,
            reference_count=source.reference_count,
            batch_samples=FRAME_SAMPLES,
            signature=load_signature(config.array) if source.is_live else None,
        )
        self.processor = Processor(config, dispatcher.router)
        self._source = source
        self._outline = format_outline(config.array)
        self._dispatcher = dispatcher
        self._is_stopping = False
        self._next_status_s = 0.0
        self._reported_aim_deg = 0.0
        self._load = 0.0
        self._load_start_cpu_s = time.process_time()
        self._load_start_sample = 0
        dispatcher.send_control = self.apply_control

    def run(self) -> None:
        processor = self.processor
        self._dispatcher.router.emit_event(Started(0))
        sample_s = 1 / self._source.rate_hz
        time_s = next_poll_s = next_aim_s = 0.0
        try:
            for item in self._source:
                if time_s >= next_poll_s:
                    next_poll_s = time_s if processor.pose else time_s + _POLL_INTERVAL_S
                    for poll_input in self._dispatcher.pollers:
                        poll_input()
                if item is None:
                    time_s += TIMEOUT_S
                elif isinstance(item, Dropout):
                    self._skip_gap(item.duration_s)
                else:
                    time_s += len(item) * sample_s
                    processor.process_block(item)
                if time_s >= next_aim_s:
                    next_aim_s = time_s + _MIN_STATUS_INTERVAL_S
                    if abs(subtract_angles_deg(processor.look_deg, self._reported_aim_deg)) > _AIM_STATUS_DEG:
                        self._next_status_s = 0.0
                if time_s >= self._next_status_s:
                    self._next_status_s = time_s + _STATUS_INTERVAL_S
                    self._emit_status("waiting" if self._source.is_waiting else "running")
                if self._is_stopping:
                    break
        finally:
            processor.finish_stream()
            self._emit_status("stopped")

    def request_stop(self) -> None:
        """A signal handler may call this."""
        self._is_stopping = True
        self._dispatcher.request_stop()

    def apply_control(self, control: Control) -> None:
        if isinstance(control, RequestStatus):
            self._next_status_s = 0.0
        elif isinstance(control, RequestSnapshot):
            self._emit_snapshot()
        elif isinstance(control, ReportPose):
            time_s = min(control.time_s, self.processor.sample / RATE_HZ + _MAX_POSE_LEAD_S)
            self.processor.apply_control(control._replace(time_s=time_s))
        else:
            self.processor.apply_control(control)
            if isinstance(control, AttentionControl):
                self._next_status_s = 0.0

    def _skip_gap(self, duration_s: float) -> None:
        self.processor.skip_gap(duration_s)
        if self.processor.gap_count == 1 and self.processor.health.may_be_reversed:
            log.warning("%s; check with a sound from a known side", MAY_BE_REVERSED.message)
        if self.processor.gap_count.bit_count() == 1:  # Powers of two, so that months of overruns cannot fill the log.
            log.warning("lost %.2f s of audio; gaps so far: %d", duration_s, self.processor.gap_count)

    def _emit_status(self, state: str) -> None:
        processor = self.processor
        cpu_s = time.process_time()
        audio_s = max((processor.sample - self._load_start_sample) / RATE_HZ, 1)
        self._load = round((cpu_s - self._load_start_cpu_s) / audio_s, 4)
        self._load_start_cpu_s = cpu_s
        self._load_start_sample = processor.sample
        self._reported_aim_deg = processor.look_deg
        diagnostics: list[Diagnostic] = self._source.get_diagnostics() + processor.health.diagnostics
        diagnostics += processor.get_echo_diagnostics()
        diagnostics += self._dispatcher.get_diagnostics()
        measurements = processor.health.measurements
        fields = {
            "state": state,
            **processor.channel_map._asdict(),
            "levels_db": measurements.levels_db.round().astype(int).tolist() if measurements else [],
            "problems": [diagnostic.message[:_MAX_PROBLEM_CHARACTERS] for diagnostic in diagnostics],
            "problem_codes": [diagnostic.code for diagnostic in diagnostics],
            "aim_deg": round(processor.look_deg, 1),
            **processor.aim.get_status_fields(),
            "yaw_deg": processor.pose.yaw_deg if processor.pose else 0,
            "echo": processor.echo.get_status_fields() if processor.echo else None,
            "load": self._load,
            "gaps": processor.gap_count,
            "lost_samples": processor.lost_samples,
            **_DEFAULT_STATUS | self._dispatcher.get_status_fields(),
            **({"method": processor.config.method} if processor.config.method else {}),
            "speech_only": processor.config.speech_only,
            "array": self._outline,
        }
        self._dispatcher.router.emit_event(Status(processor.sample / RATE_HZ, fields))

    def _emit_snapshot(self) -> None:
        processor = self.processor
        start_cpu_s = time.process_time()
        pose = processor.pose or Pose(0, 0)
        talkers = [source for source in processor.latest_frame.sources if source.speech > SPEECH_THRESHOLD]
        fields = {
            "array": dataclasses.asdict(processor.config.array),
            "time_s": processor.sample / RATE_HZ,
            "load": self._load,
            "gaps": processor.gap_count,
            "stopped": [diagnostic.message for diagnostic in self._dispatcher.get_diagnostics()],
            "echo": processor.echo.get_status_fields() if processor.echo else None,
            "echo_diagnostics": processor.echo.get_diagnostics(expects_playback=True) if processor.echo else [],
            "feed": self._source.get_snapshot(),
            "mics": processor.health.get_snapshot(),
            "talkers_deg": [
                pose.convert_to_array_frame(talker.azimuth_deg, talker.elevation_deg)[0] for talker in talkers
            ],
        }
        self._dispatcher.router.emit_event(Snapshot(fields))
        self._load_start_cpu_s += time.process_time() - start_cpu_s  # The load excludes this measurement.
