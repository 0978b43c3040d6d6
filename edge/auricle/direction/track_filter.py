"""Predicts and corrects one track: its direction, its velocity, and its running scores."""

import numpy as np

from auricle.direction import identity, kalman
from auricle.direction import peaks as pk
from auricle.direction import steady_fields as sf
from auricle.direction import track_fields as tf
from auricle.dsp.fixed import copy
from auricle.runtime.kernel import inline
from auricle.util.angles import subtract_angles_deg

_INITIAL_RATE_VARIANCE = 0.03
# per hop
_ACTIVITY_DECAY = 0.83
_SUPPORT_DECAY = 0.85
_STRENGTH_DECAY = 0.994
_FAST_RATE_DECAY = 0.991
_FAST_RATE_VARIANCE = 0.0007
_SLOW_RATE_DECAY = 0.999
_SLOW_RATE_VARIANCE = 0.000025
_CROSSING_RATE_VARIANCE = 0.00001
# Below this activity, a track is in a pause.
_COASTING_ACTIVITY = 0.17
_COASTING_DECAY = 0.85
_MAX_COASTING_HOPS = 190
_MOVING_RATE_DEG_PER_HOP = 0.08
_REST_HOPS = 6  # After this long without a peak, a lower rate is taken for the bias of other sources, and decays.
# The standard deviation of a peak with score 1 at the reference log-likelihood ratio. Onsets have higher ratios and
# less reflected sound, so within these limits the variance is inversely proportional to the ratio.
_PEAK_ERROR_DEG = 5.5
_REFERENCE_RATIO = 35
_MIN_RATIO = 3
_MAX_RATIO = 100
# see _compute_measurement_variance
_INTERFERENCE_VARIANCE_GAIN = 0.2
_PREDICTION_HOPS = 100
_PREDICTION_SIGMAS = 0.65
_CROSSING_VARIANCE_GAIN = 0.85
# first hop's weight; total weight that ends the ramp
_INITIAL_SPEECH_WEIGHT = 0.1
_SPEECH_WARM_UP = 3
# A steady source ranks below any source with onsets.
_STEADY_ACTIVITY = 0.2


@inline
def initialize_track(track: np.ndarray, azimuth_deg: float) -> None:
    track[tf.AZIMUTH_DEG] = azimuth_deg
    kalman.initialize_filter(track[tf.FAST_FILTER :], azimuth_deg, _INITIAL_RATE_VARIANCE)
    kalman.initialize_filter(track[tf.SLOW_FILTER :], azimuth_deg, _INITIAL_RATE_VARIANCE)


@inline
def is_moving(track: np.ndarray) -> bool:
    return abs(kalman.get_shrunk_rate(track[tf.SLOW_FILTER :])) > _MOVING_RATE_DEG_PER_HOP


@inline
def predict_track(track: np.ndarray) -> None:
    fast = track[tf.FAST_FILTER : tf.SLOW_FILTER]
    slow = track[tf.SLOW_FILTER : tf.PROFILE]
    if identity.is_crossing(track):
        kalman.predict_filter(slow, 1.0, _CROSSING_RATE_VARIANCE)
        copy(slow, fast)
    else:
        kalman.predict_filter(fast, _FAST_RATE_DECAY, _FAST_RATE_VARIANCE)
        kalman.predict_filter(slow, _SLOW_RATE_DECAY, _SLOW_RATE_VARIANCE)
        is_at_rest = track[tf.SILENT_HOPS] > _REST_HOPS and not is_moving(track)
        if is_at_rest or track[tf.ACTIVITY] < _COASTING_ACTIVITY:
            # In a pause, only the average velocity persists.
            if track[tf.SILENT_HOPS] > _MAX_COASTING_HOPS:
                slow[kalman.RATE_DEG_PER_HOP] *= _COASTING_DECAY
            excess_rate = fast[kalman.RATE_DEG_PER_HOP] - kalman.get_shrunk_rate(slow) * (not is_at_rest)
            fast[kalman.RATE_DEG_PER_HOP] -= (1 - _COASTING_DECAY) * excess_rate
    track[tf.AZIMUTH_DEG] = fast[kalman.ANGLE_DEG]
    track[tf.ACTIVITY] *= _ACTIVITY_DECAY
    track[tf.SUPPORT] *= _SUPPORT_DECAY
    track[tf.STRENGTH] *= _STRENGTH_DECAY
    track[tf.SPEECH_WEIGHT] *= _STRENGTH_DECAY
    track[tf.SILENT_HOPS] += 1


@inline
def _compute_measurement_variance(track: np.ndarray, peak: np.ndarray, interference_score: float) -> float:
    """Overlapping sources bias a peak by up to 20°.

    The variance therefore grows with interference and with the innovation that the track's rate does not predict.
    """
    innovation_deg = subtract_angles_deg(peak[pk.AZIMUTH_DEG], track[tf.AZIMUTH_DEG])
    rate = track[tf.FAST_FILTER + kalman.RATE_DEG_PER_HOP]
    predicted_deg = _PREDICTION_HOPS * max(rate * np.sign(innovation_deg), 0.0)
    gain = _INTERFERENCE_VARIANCE_GAIN
    if identity.is_crossing(track):
        predicted_deg = 0.0
        gain = _CROSSING_VARIANCE_GAIN
    predicted_deg += _PREDICTION_SIGMAS * np.sqrt(track[tf.FAST_FILTER + kalman.VARIANCE])
    residual_deg = max(abs(innovation_deg) - predicted_deg, 0.0)
    return (_PEAK_ERROR_DEG * peak[pk.UNCERTAINTY_SCALE]) ** 2 + gain * interference_score * residual_deg**2


@inline
def correct_track(track: np.ndarray, peak: np.ndarray, score: float, interference_score: float) -> None:
    variance = _compute_measurement_variance(track, peak, interference_score) / score**2
    variance *= _REFERENCE_RATIO / min(max(peak[pk.LOG_LIKELIHOOD_RATIO], _MIN_RATIO), _MAX_RATIO)
    kalman.correct_filter(track[tf.FAST_FILTER :], peak[pk.AZIMUTH_DEG], variance)
    kalman.correct_filter(track[tf.SLOW_FILTER :], peak[pk.AZIMUTH_DEG], variance)
    track[tf.AZIMUTH_DEG] = track[tf.FAST_FILTER + kalman.ANGLE_DEG]
    track[tf.ACTIVITY] += score
    track[tf.SUPPORT] += score
    _add_strength(track, peak[pk.ELEVATION_DEG], score)
    # An onset gives the best direction but says little about what kind of sound it is, so the score is not used here,
    # and a track's first hops count for little.
    ramp = min(_INITIAL_SPEECH_WEIGHT + track[tf.SPEECH_WEIGHT] / _SPEECH_WARM_UP, 1.0)
    _add_speech(track, peak[pk.SPEECH], peak[pk.PROBABILITY] ** 2 * ramp)


@inline
def follow_steady_peak(track: np.ndarray, peak: np.ndarray) -> None:
    """A steady peak is already filtered, so it replaces the state of both filters."""
    for offset in (tf.FAST_FILTER, tf.SLOW_FILTER):
        state = track[offset : offset + kalman.FILTER_FIELDS]
        state[:] = 0
        state[kalman.ANGLE_DEG] = peak[sf.AZIMUTH_DEG]
        state[kalman.RATE_DEG_PER_HOP] = peak[sf.RATE_DEG_PER_HOP]
        state[kalman.VARIANCE] = 1
    track[tf.AZIMUTH_DEG] = peak[sf.AZIMUTH_DEG]
    track[tf.ACTIVITY] = max(track[tf.ACTIVITY], _STEADY_ACTIVITY)
    _add_strength(track, peak[sf.ELEVATION_DEG], peak[sf.SCORE])
    _add_speech(track, 0.0, peak[sf.SCORE])


@inline
def _add_strength(track: np.ndarray, elevation_deg: float, score: float) -> None:
    track[tf.STRENGTH] += score
    track[tf.ELEVATION_DEG] += (elevation_deg - track[tf.ELEVATION_DEG]) * score / track[tf.STRENGTH]


@inline
def _add_speech(track: np.ndarray, speech: float, weight: float) -> None:
    track[tf.SPEECH_WEIGHT] += weight
    track[tf.SPEECH] += (speech - track[tf.SPEECH]) * weight / track[tf.SPEECH_WEIGHT]
