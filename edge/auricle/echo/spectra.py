"""Loops over the bins of a spectrum, which is (2, FFT_SIZE): the real parts, then the imaginary parts."""

import numpy as np

from auricle.echo.transform import FFT_SIZE, f32
from auricle.runtime.kernel import inline

_FIRST_BIN = 2  # Lower bins hold DC.


@inline
def fill_row(row: np.ndarray, value: float) -> None:
    """Compiles much faster than slice assignment."""
    for k in range(len(row)):
        row[k] = value


@inline
def sum_bins(power: np.ndarray) -> np.float32:
    total = f32(0)
    for k in range(0, len(power), 4):
        total += (power[k] + power[k + 1]) + (power[k + 2] + power[k + 3])
    return total


@inline
def fold_row(row: np.ndarray, sign: float, sums: np.ndarray, differences: np.ndarray) -> None:
    """Separate the real or the imaginary part of a spectrum of two real signals, except for the bins of DC."""
    for k in range(_FIRST_BIN, FFT_SIZE // 2):
        mirror = row[np.uint64(FFT_SIZE - k)]
        sums[k] = row[k] + mirror
        differences[k] = sign * (row[k] - mirror)


@inline
def accumulate_product(a: np.ndarray, b: np.ndarray, total: np.ndarray) -> None:
    for k in range(FFT_SIZE):
        a_re, a_im, b_re, b_im = a[0, k], a[1, k], b[0, k], b[1, k]
        total[0, k] += a_re * b_re - a_im * b_im
        total[1, k] += a_re * b_im + a_im * b_re


@inline
def accumulate_conjugate_product(a: np.ndarray, b: np.ndarray, total: np.ndarray) -> None:
    for k in range(FFT_SIZE):
        a_re, a_im, b_re, b_im = a[0, k], a[1, k], b[0, k], b[1, k]
        total[0, k] += a_re * b_re + a_im * b_im
        total[1, k] += a_re * b_im - a_im * b_re


@inline
def accumulate_power(spectrum: np.ndarray, weight: float, total: np.ndarray) -> None:
    for k in range(FFT_SIZE):
        total[k] += f32(weight) * (spectrum[0, k] * spectrum[0, k] + spectrum[1, k] * spectrum[1, k])


@inline
def accumulate_weighted_power(spectrum: np.ndarray, weights: np.ndarray, total: np.ndarray) -> None:
    for k in range(FFT_SIZE):
        total[k] += weights[k] * (spectrum[0, k] * spectrum[0, k] + spectrum[1, k] * spectrum[1, k])


@inline
def accumulate_windowed_power(spectrum: np.ndarray, total: np.ndarray) -> None:
    """Of a real signal through a Hann window, applied as a convolution over bins. White noise keeps its power."""
    for k in range(FFT_SIZE - 2):
        re = spectrum[0, k + 1] - f32(0.5) * (spectrum[0, k] + spectrum[0, k + 2])
        im = spectrum[1, k + 1] - f32(0.5) * (spectrum[1, k] + spectrum[1, k + 2])
        total[k + 1] += f32(2 / 3) * (re * re + im * im)
    total[0] = total[FFT_SIZE - 1] = total[1]
