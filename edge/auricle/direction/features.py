"""Input features of the direction network, per time-frequency bin.

Nothing here names a mic or a direction, and every level is relative. That is why one network serves
every array, at any gain.
"""

import numpy as np

from auricle.arrays.geometry import MicArray
from auricle.dsp.feature_maps import GROUP_BINS, compute_geometry_features, pack_feature_maps
from auricle.dsp.fixed import add_int32, multiply_int32, reciprocal_q12, saturate_int8, shift_right, shift_right_rounded
from auricle.dsp.levels import LEVEL_FEATURE_COUNT, LevelHistory, compute_level_features, create_level_history
from auricle.dsp.phat import PhatSpectra, multiply_conjugate
from auricle.dsp.state import State
from auricle.runtime.kernel import TupleFields, inline, kernel
from auricle.runtime.schedule import Dispatch, call_now

FRAME_SAMPLES = 512
BINS = FRAME_SAMPLES // 2
GROUPS = BINS // GROUP_BINS

(
    TEMPORAL_COHERENCE,  # coherence of inter-mic phase differences with the previous frame
    PHASE_ADVANCE,  # the phase advance since then: whether the bin holds a tone at its own frequency
    SPECTRAL_COHERENCE,  # coherence with the next bin
    GROUP_DELAY_COS,  # the phase step to that bin, as cosine and sine: where in the frame the sound is
    GROUP_DELAY_SIN,
    STATIONARITY,  # coherence with the mean of the last 0.5 s
    GEOMETRY,
    FEATURE_COUNT,
) = range(LEVEL_FEATURE_COUNT, LEVEL_FEATURE_COUNT + 8)
CHANNELS = FEATURE_COUNT * GROUP_BINS

_MEAN_HOPS = 32


class DirectionFeatures:
    def __init__(self, array: MicArray) -> None:
        mics = len(array.mics)
        self._feature_maps_q6 = np.zeros((FEATURE_COUNT, BINS), np.int8)
        self._feature_maps_q6[GEOMETRY] = compute_geometry_features(array, (np.arange(GROUPS) + 0.5) / GROUPS)
        self._history = create_level_history(mics, BINS)
        self._previous_q14 = np.zeros((mics, 2, BINS), np.int16)
        self._mean_cross_q14 = np.zeros((mics - 1, 2, BINS), np.int16)
        self._sums = np.zeros((2, BINS), np.int32)
        self._hop_count = np.zeros((), np.int64)

    def get_state_arrays(self) -> State:
        return {
            "levels_q8": self._history.levels_q8,
            "gains_q8": self._history.gains_q8,
            "previous_q14": self._previous_q14,
            "mean_cross_q14": self._mean_cross_q14,
            "hop_count": self._hop_count,
        }

    def process_block(self, whitened: PhatSpectra, dispatch: Dispatch = call_now) -> np.ndarray:
        """int8 (hops, GROUPS, CHANNELS), in Q6."""
        features_q6 = np.empty((len(whitened.levels_q8), GROUPS, CHANNELS), np.int8)
        dispatch(
            _compute_features,
            *whitened,
            self._hop_count,
            tuple(self._history),
            self._previous_q14,
            self._mean_cross_q14,
            self._sums,
            self._feature_maps_q6,
            features_q6,
        )
        return features_q6


@kernel
def _compute_features(
    phasors_q14: np.ndarray,
    mic_levels_q8: np.ndarray,
    hop_count: np.ndarray,
    history_parts: TupleFields,
    previous_q14: np.ndarray,
    mean_cross_q14: np.ndarray,
    sums: np.ndarray,
    feature_maps_q6: np.ndarray,
    features_q6: np.ndarray,
) -> None:
    for hop in range(len(phasors_q14)):
        hop_index = hop_count[()]
        hop_count[()] = hop_index + 1
        compute_level_features(mic_levels_q8[hop], hop_index, LevelHistory(*history_parts), feature_maps_q6)
        _compare_with_previous(phasors_q14[hop], previous_q14, sums, feature_maps_q6)
        _compare_with_next_bin(phasors_q14[hop], sums, feature_maps_q6)
        _compare_with_mean(phasors_q14[hop], hop_index, mean_cross_q14, sums[0], feature_maps_q6[STATIONARITY])
        pack_feature_maps(feature_maps_q6, features_q6[hop])


@inline
def _compute_mean_q6(total_q14: int, reciprocal_count_q12: int) -> int:
    return shift_right_rounded(total_q14 * reciprocal_count_q12, 20)


@inline
def _compute_mean_phasor_q6(sums_q14: np.ndarray, k: int, reciprocal_count_q12: int) -> tuple[int, int]:
    re_q6 = _compute_mean_q6(sums_q14[0, k], reciprocal_count_q12)
    return re_q6, _compute_mean_q6(sums_q14[1, k], reciprocal_count_q12)


@inline
def _compute_coherence_q6(re_q6: int, im_q6: int) -> int:
    """The squared length of a mean phasor, stretched to run from -2 to 2."""
    return saturate_int8(shift_right(re_q6 * re_q6 + im_q6 * im_q6, 4) - 128)


@inline
def _add_cross(a_q14: np.ndarray, b_q14: np.ndarray, step: int, sums_q14: np.ndarray) -> None:
    for k in range(BINS - step):
        re_q28, im_q28 = multiply_conjugate(a_q14, b_q14, k, step)
        sums_q14[0, k] += shift_right(re_q28, 14)
        sums_q14[1, k] += shift_right(im_q28, 14)


@inline
def _compare_with_previous(
    phasors_q14: np.ndarray, previous_q14: np.ndarray, sums_q14: np.ndarray, feature_maps_q6: np.ndarray
) -> None:
    sums_q14[0, :] = 0
    sums_q14[1, :] = 0
    for mic in range(len(phasors_q14)):
        _add_cross(phasors_q14[mic], previous_q14[mic], 0, sums_q14)
        for part in range(2):
            for k in range(BINS):
                previous_q14[mic, part, k] = phasors_q14[mic, part, k]
    reciprocal_count_q12 = reciprocal_q12(len(phasors_q14))
    for k in range(BINS):
        re_q6, im_q6 = _compute_mean_phasor_q6(sums_q14, k, reciprocal_count_q12)
        feature_maps_q6[TEMPORAL_COHERENCE, k] = _compute_coherence_q6(re_q6, im_q6)
        # A hop of half a frame turns odd bins by half a cycle.
        feature_maps_q6[PHASE_ADVANCE, k] = re_q6 * (1 - 2 * (k & 1))


@inline
def _compare_with_next_bin(phasors_q14: np.ndarray, sums_q14: np.ndarray, feature_maps_q6: np.ndarray) -> None:
    sums_q14[0, :] = 0
    sums_q14[1, :] = 0
    for mic in range(len(phasors_q14)):
        _add_cross(phasors_q14[mic], phasors_q14[mic], 1, sums_q14)
    reciprocal_count_q12 = reciprocal_q12(len(phasors_q14))
    for k in range(BINS):
        re_q6, im_q6 = _compute_mean_phasor_q6(sums_q14, k, reciprocal_count_q12)
        feature_maps_q6[SPECTRAL_COHERENCE, k] = _compute_coherence_q6(re_q6, im_q6)
        feature_maps_q6[GROUP_DELAY_COS, k], feature_maps_q6[GROUP_DELAY_SIN, k] = -re_q6, -im_q6


@inline
def _compare_with_mean(
    phasors_q14: np.ndarray,
    hop_index: int,
    mean_cross_q14: np.ndarray,
    total_q14: np.ndarray,
    stationarity_q6: np.ndarray,
) -> None:
    rate_q12 = reciprocal_q12(min(hop_index + 1, _MEAN_HOPS))
    total_q14[:] = 0
    for pair in range(len(mean_cross_q14)):
        mean = mean_cross_q14[pair]
        _accumulate_stationarity(phasors_q14[pair], phasors_q14[pair + 1], rate_q12, mean[0], mean[1], total_q14)
    reciprocal_count_q12 = reciprocal_q12(len(mean_cross_q14))
    for k in range(BINS):
        stationarity_q6[k] = saturate_int8(2 * _compute_mean_q6(total_q14[k], reciprocal_count_q12))


@inline
def _accumulate_stationarity(
    first_q14: np.ndarray,
    other_q14: np.ndarray,
    rate_q12: int,
    mean_re: np.ndarray,
    mean_im: np.ndarray,
    total_q14: np.ndarray,
) -> None:
    for k in range(len(total_q14)):
        re_q28, im_q28 = multiply_conjugate(first_q14, other_q14, k)
        re_q14, im_q14, old_re, old_im = shift_right(re_q28, 14), shift_right(im_q28, 14), mean_re[k], mean_im[k]
        total_q14[k] += shift_right(add_int32(multiply_int32(re_q14, old_re), multiply_int32(im_q14, old_im)), 14)
        mean_re[k] = old_re + shift_right_rounded(multiply_int32(re_q14 - old_re, rate_q12), 12)
        mean_im[k] = old_im + shift_right_rounded(multiply_int32(im_q14 - old_im, rate_q12), 12)
