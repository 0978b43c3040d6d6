"""A memoryless model of the loudspeaker's distortion, ahead of the linear filter (a Hammerstein model).

The reference is replaced by a weighted sum of basis functions of itself. All microphones share the weights, which are
fitted by recursive least squares on the filter's error.
"""

from typing import NamedTuple

import numpy as np

from auricle.constants import HOP_SAMPLES
from auricle.echo.powers import Powers
from auricle.echo.spectra import accumulate_conjugate_product, accumulate_power, fill_row, fold_row, sum_bins
from auricle.echo.transform import FFT_SIZE, FloatFft, compute_fft, f32
from auricle.runtime.kernel import inline

UPDATE_HOPS = 2
_DEGREES = np.array([1, 1, 2, 2, 3, 3])  # of the basis functions: x, |x|, x|x|, x², x³ and |x|³
_BASIS_COUNT = len(_DEGREES)
_FORGETTING_FACTOR = 0.99  # per update
_PRIOR_INFORMATION = 100.0  # of a weight, for a reference with a peak of 1
_INFORMATION_SHARE = 0.05  # of a bin in one hop
_DIAGONAL_LOADING = 1e-4  # On a square wave, the basis functions are linearly dependent.
_MIN_PEAK = 0.02
_MAX_PEAK_GROWTH = 1.1  # per update, so that the weights are not extrapolated far


class DistortionModel(NamedTuple):
    weights: np.ndarray  # (_BASIS_COUNT,); all zero for a linear loudspeaker
    equations: np.ndarray  # (_BASIS_COUNT, _BASIS_COUNT + 1): the normal equations, with the right-hand side last
    peak: np.ndarray  # (1,): the largest magnitude that the weights were fitted on


class DistortionScratch(NamedTuple):
    frame: np.ndarray  # (FFT_SIZE,): the distorted reference
    spectra: np.ndarray  # (_BASIS_COUNT, 2, HOP_SAMPLES): of the basis functions
    equations: np.ndarray


def create_distortion_model() -> tuple[DistortionModel, DistortionScratch]:
    equations, scratch_equations = np.zeros((2, _BASIS_COUNT, _BASIS_COUNT + 1))
    return (
        DistortionModel(np.zeros(_BASIS_COUNT), equations, np.full(1, _MIN_PEAK)),
        DistortionScratch(np.zeros(FFT_SIZE, f32), np.zeros((_BASIS_COUNT, 2, HOP_SAMPLES), f32), scratch_equations),
    )


@inline
def apply_distortion(model: DistortionModel, frame: np.ndarray, output: np.ndarray) -> None:
    """The gain is constant above `model.peak`, because the weights were not fitted there."""
    weights, peak = model.weights, f32(model.peak[0])
    odd_1, odd_2, odd_3 = f32(weights[0]), f32(weights[2]), f32(weights[4])
    even_1, even_2, even_3 = f32(weights[1]), f32(weights[3]), f32(weights[5])
    for n in range(FFT_SIZE):
        magnitude = min(abs(frame[n]), peak)
        odd_part = frame[n] * (odd_1 + magnitude * (odd_2 + magnitude * odd_3))
        output[n] = frame[n] + odd_part + abs(frame[n]) * (even_1 + magnitude * (even_2 + magnitude * even_3))


@inline
def update_distortion(
    model: DistortionModel,
    scratch: DistortionScratch,
    plan: FloatFft,
    frame: np.ndarray,
    responses: np.ndarray,
    errors: np.ndarray,
    powers: Powers,
    rows: np.ndarray,
) -> None:
    """`frame` is the undistorted reference, and `responses` the filter's first partition for each mic pair."""
    _transform_basis(frame, f32(model.peak[0]), plan, rows, scratch.spectra)
    _weight_errors(responses, errors, powers, rows)
    equations, spectra = model.equations, scratch.spectra
    for i in range(_BASIS_COUNT):
        for j in range(_BASIS_COUNT + 1):
            equations[i, j] = _FORGETTING_FACTOR * equations[i, j] + 1e-30  # The offset prevents denormals.
    for i in range(_BASIS_COUNT):
        equations[i, -1] += _correlate_spectra(spectra[i], rows[:2], powers.excitation, rows[3])
        for j in range(i + 1):
            information = _correlate_spectra(spectra[i], spectra[j], rows[2], rows[3])
            equations[i, j] += information
            equations[i, -1] += information * model.weights[j]
            if j < i:
                equations[j, i] += information
                equations[j, -1] += information * model.weights[i]
    max_peak = _MAX_PEAK_GROWTH * model.peak[0]
    for n in range(FFT_SIZE):
        model.peak[0] = max(model.peak[0], min(abs(frame[n]), max_peak))
    _solve_weights(model, scratch.equations)


@inline
def _transform_basis(frame: np.ndarray, peak: float, plan: FloatFft, rows: np.ndarray, spectra: np.ndarray) -> None:
    """The odd and the even function of one degree share an FFT."""
    re, im = rows[0], rows[1]
    for pair in range(_BASIS_COUNT // 2):
        for n in range(FFT_SIZE):
            magnitude = min(abs(frame[n]), peak)
            factor = (magnitude if pair > 0 else f32(1)) * (magnitude if pair > 1 else f32(1))
            re[n], im[n] = frame[n] * factor, abs(frame[n]) * factor
        compute_fft(plan, re, im, 0.5)
        fold_row(re, f32(-1), spectra[2 * pair, 0], spectra[2 * pair + 1, 1])
        fold_row(im, f32(1), spectra[2 * pair + 1, 0], spectra[2 * pair, 1])


@inline
def _weight_errors(responses: np.ndarray, errors: np.ndarray, powers: Powers, rows: np.ndarray) -> None:
    """Fill the first halves of `rows`, over the noise's power: the back-propagated error, and the path's power gain."""
    for row in range(3):
        fill_row(rows[row], 0.0)
    for pair in range(len(errors)):
        accumulate_conjugate_product(responses[pair], errors[pair], rows)
        accumulate_power(responses[pair], 0.5, rows[2])  # The error covers half of the frame.
    for k in range(1, HOP_SAMPLES):
        precision = f32(_INFORMATION_SHARE / len(errors)) / powers.error[k]
        rows[0, k] = precision * (rows[0, k] + rows[0, FFT_SIZE - k])
        rows[1, k] = precision * (rows[1, k] - rows[1, FFT_SIZE - k])
        rows[2, k] = precision * (rows[2, k] + rows[2, FFT_SIZE - k]) * powers.excitation[k]


@inline
def _correlate_spectra(a: np.ndarray, b: np.ndarray, weights: np.ndarray, products: np.ndarray) -> float:
    for k in range(HOP_SAMPLES):
        products[k] = (weights[k] * a[0, k]) * b[0, k] + (weights[k] * a[1, k]) * b[1, k]
    return float(sum_bins(products[:HOP_SAMPLES]))


@inline
def _solve_weights(model: DistortionModel, equations: np.ndarray) -> None:
    """Gauss-Jordan elimination with a ridge, which makes the matrix positive definite."""
    for i in range(_BASIS_COUNT):
        for j in range(_BASIS_COUNT + 1):
            equations[i, j] = model.equations[i, j]
        equations[i, i] *= 1 + _DIAGONAL_LOADING
        equations[i, i] += _PRIOR_INFORMATION * model.peak[0] ** (2 * _DEGREES[i] - 2)
    for pivot in range(_BASIS_COUNT):
        for i in range(_BASIS_COUNT):
            factor = (i != pivot) * equations[i, pivot] / equations[pivot, pivot]
            for j in range(pivot, _BASIS_COUNT + 1):
                equations[i, j] -= factor * equations[pivot, j]
    for i in range(_BASIS_COUNT):
        model.weights[i] = equations[i, -1] / equations[i, i]
