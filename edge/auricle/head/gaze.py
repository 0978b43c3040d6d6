"""Selects the track that the head turns toward."""

import math
from collections.abc import Iterable
from typing import NamedTuple

import numpy as np

from auricle.constants import SPEECH_THRESHOLD
from auricle.events import Frame, Track
from auricle.head.settings import HeadSettings
from auricle.speech.attention import Attention
from auricle.util.angles import subtract_angles_deg
from auricle.util.sectors import SectorLike, create_sectors

_MIN_CONFIDENCE = 0.45
# The speech threshold falls as confidence rises, so that a breathy or hoarse voice passes after several syllables.
_CONFIDENCES, _SPEECH_THRESHOLDS = (0.6, 0.9), (0.88, 0.6)
# The robot's own motors are under the array, and during playback one with a voice's pitch can score as speech.
_MAX_PLAYBACK_ELEVATION_DEG = 55
_MIN_CANDIDATE_FRAMES = 3  # of speech, before a new track becomes the target
_CANDIDATE_TIMEOUT_S = 0.6  # the maximum gap between those frames
_SHIFT_DEG_FRAMES = 24  # summed beyond the dead band, before the gaze shifts; a stray syllable gives less
_CONFIRMED_CONFIDENCE = 0.85  # the confidence that ends a provisional target
_COMMAND_HOLD_S = 3.0  # how long the gaze stays on someone after their command, while the television goes on


class Target(NamedTuple):
    id: int
    azimuth_deg: float
    elevation_deg: float


class Gaze:
    """Call `update` with every frame. Only active speech counts, unless it may be the robot's own."""

    def __init__(self, settings: HeadSettings | None = None) -> None:
        self._settings = settings or HeadSettings()
        self.target: Target | None = None
        self._last_speech_s = -math.inf
        self._now_s = 0.0
        self._candidate_id = 0
        self._candidate_frame_count = 0
        self._candidate_time_s = -math.inf
        self._error_deg_frames = 0.0
        self._is_provisional = False
        self._attention = Attention(self._settings.prefer_commands, _COMMAND_HOLD_S)

    def ignore(self, sectors: Iterable[SectorLike]) -> None:
        """Never look at these azimuths or (azimuth_deg, width_deg) sectors. They replace any earlier ones."""
        self._attention.ignored_sectors = create_sectors(sectors)

    def lock(self, track_id: int | None) -> None:
        """Look only at this track, until it ends or None releases it."""
        self._attention.locked_id = track_id

    def update(self, frame: Frame, is_moving: bool = False) -> Target | None:
        """The target, or None for the home position.

        While the head `is_moving` no new track is selected, since motor noise can be classified as speech.
        """
        if frame.time_s < self._now_s:  # The service has restarted, with a new clock.
            self._last_speech_s = frame.time_s
            self._candidate_time_s = -math.inf
        self._now_s = frame.time_s
        if frame.own_voice:
            self._last_speech_s = max(self._last_speech_s, frame.time_s - self._settings.patience_s)  # Defers homing.
        attention = self._attention
        if not all(map(_has_finite_direction, frame.sources)):
            frame = frame._replace(sources=())
        priority_id = attention.process_frame(frame)
        # An ignored source that is louder would otherwise hide the talker who is listed after it.
        tracks = [track for track in frame.sources if self._is_eligible(track, priority_id)]
        priority_track = attention.get_track(priority_id or 0)
        if priority_track and not (self.target and self.target.id == priority_id):
            if attention.locked_id or (_is_talker(priority_track, frame.own_voice) and not is_moving):
                self._set_target(priority_track)
        elif frame.has_external_sound and tracks:
            if self.target and tracks[0].id == self.target.id:
                if tracks[0].speech > SPEECH_THRESHOLD:
                    self._follow_target(tracks[0], self.target)
            elif _is_talker(tracks[0], frame.own_voice) and not is_moving:
                self._update_candidate(tracks[0])
        is_expired = self._now_s > self._last_speech_s + self._settings.home_after_s
        if self.target and not attention.locked_id and (is_expired or attention.is_ignored(self.target.azimuth_deg)):
            self.target = None
        return self.target

    def _is_eligible(self, track: Track, priority_id: int | None) -> bool:
        return track.id == priority_id if priority_id else not self._attention.is_ignored(track.azimuth_deg)

    def _follow_target(self, talker: Track, target: Target) -> None:
        band_deg = self._settings.dead_band_deg
        self._last_speech_s = self._now_s
        error_deg = max(
            abs(subtract_angles_deg(talker.azimuth_deg, target.azimuth_deg)),
            abs(talker.elevation_deg - target.elevation_deg) / 2,
        )
        self._error_deg_frames = self._error_deg_frames + error_deg - band_deg if error_deg > band_deg else 0
        # A provisional target is based on one syllable, so it is corrected once, even within the dead band.
        is_confirmed = self._is_provisional and talker.confidence > _CONFIRMED_CONFIDENCE
        if self._error_deg_frames > _SHIFT_DEG_FRAMES or (is_confirmed and error_deg > band_deg / 2):
            self._set_target(talker)
        self._is_provisional &= not is_confirmed

    def _set_target(self, talker: Track) -> None:
        self._last_speech_s = self._now_s
        self.target = Target(talker.id, talker.azimuth_deg, talker.elevation_deg)
        self._error_deg_frames = 0.0
        self._is_provisional = talker.confidence <= _CONFIRMED_CONFIDENCE

    def _update_candidate(self, talker: Track) -> None:
        is_same_candidate = (
            talker.id == self._candidate_id and self._now_s < self._candidate_time_s + _CANDIDATE_TIMEOUT_S
        )
        self._candidate_id = talker.id
        self._candidate_time_s = self._now_s
        self._candidate_frame_count = self._candidate_frame_count + 1 if is_same_candidate else 1
        if (
            self._candidate_frame_count >= _MIN_CANDIDATE_FRAMES
            and self._now_s >= self._last_speech_s + self._settings.patience_s
        ):
            self._set_target(talker)


def _is_talker(track: Track, is_playing: bool) -> bool:
    """During playback, motors and clatter reach speech scores of 0.8, so the threshold stays at its maximum."""
    if is_playing and abs(track.elevation_deg) > _MAX_PLAYBACK_ELEVATION_DEG:
        return False
    threshold = float(np.interp(0 if is_playing else track.confidence, _CONFIDENCES, _SPEECH_THRESHOLDS))
    return track.confidence > _MIN_CONFIDENCE and track.speech > threshold


def _has_finite_direction(track: Track) -> bool:
    return math.isfinite(track.azimuth_deg) and math.isfinite(track.elevation_deg)
