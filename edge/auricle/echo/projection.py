"""Finds a change of timing or volume in one hop, sooner than the filter's many coefficients could follow it."""

import numpy as np

from auricle.echo.powers import Powers
from auricle.echo.spectra import accumulate_conjugate_product, accumulate_power, fill_row
from auricle.echo.transform import FFT_SIZE, f32
from auricle.runtime.kernel import inline

_TIMING_PRIOR_INFORMATION = 200  # for each mic pair, in 1 / samples²
_GAIN_CHANGE_SIGMAS = 16
_MIN_GAIN_INFORMATION = 50
_RADIANS_PER_SAMPLE = (2 * np.pi * np.fft.fftfreq(FFT_SIZE)).astype(f32)


@inline
def project_error(errors: np.ndarray, estimates: np.ndarray, powers: Powers, rows: np.ndarray) -> tuple[float, float]:
    """Weighted least-squares fits of the error to the echo estimate's derivative and to the estimate itself.

    Returns by how many samples the echo is later than its estimate, and the factor by which it is louder. The factor is
    exactly 1 unless the change is too large to be chance.
    """
    pair_count = len(errors)
    for row in range(3):
        fill_row(rows[row], 0.0)
    for pair in range(pair_count):
        _accumulate_projections(errors[pair], estimates[pair], rows)
    timing_gradient = timing_information = gain_gradient = gain_information = f32(0)
    for k in range(FFT_SIZE):
        weight = powers.excitation[k] * _RADIANS_PER_SAMPLE[k] / powers.error[k]
        timing_gradient += weight * rows[1, k]
        timing_information += weight * _RADIANS_PER_SAMPLE[k] * rows[2, k]
        weight = powers.excitation[k] / (powers.error[k] + f32(0.1 / pair_count) * rows[2, k])
        gain_gradient += weight * rows[0, k]
        gain_information += weight * rows[2, k]
    gain = 1.0
    is_significant = gain_gradient * gain_gradient > _GAIN_CHANGE_SIGMAS**2 * gain_information * pair_count
    if is_significant and gain_information > _MIN_GAIN_INFORMATION:
        gain = min(max(1 + 1.4 * float(gain_gradient / gain_information), 0.3), 2.0)
    return float(timing_gradient / (timing_information + _TIMING_PRIOR_INFORMATION * pair_count)), gain


@inline
def _accumulate_projections(error: np.ndarray, estimate: np.ndarray, rows: np.ndarray) -> None:
    """In phase, in quadrature, and the estimate's power over the half of the frame that the error covers."""
    accumulate_conjugate_product(error, estimate, rows)
    accumulate_power(estimate, 0.5, rows[2])
