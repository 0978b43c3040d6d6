"""The streaming integer STFT, in block floating point: all mics of a frame share one exponent."""

from typing import NamedTuple

import numpy as np

from auricle.dsp.fft import INPUT_BITS, FftPlan, compute_fft, create_fft_plan
from auricle.dsp.fixed import bit_length, copy, i32, i64, magnitude, multiply_high, quantise, shift_left, shift_right
from auricle.dsp.state import State
from auricle.runtime.kernel import TupleFields, inline, kernel


class Spectra(NamedTuple):
    """The DFT of windowed Q23 samples, over the FFT size, is `values / 2**exponents`. The Nyquist bin is left out."""

    values: np.ndarray  # int32, (hops, mics, 2, bins), of magnitude under 2**29
    exponents: np.ndarray  # int32, (hops,)


def create_hann_window(length: int) -> np.ndarray:
    return np.sin(np.pi * (np.arange(length) + 0.5) / length) ** 2


class Stft:
    """Frame n ends with sample (n + 1) × hop. Each frame's mean is removed, so a DC offset causes no transient."""

    def __init__(self, mics: int, window: np.ndarray, hop_samples: int, fft_size: int) -> None:
        self._history_q23 = np.zeros((mics, len(window)), np.int32)
        self._hop_samples = hop_samples
        self._shape = (mics, 2, fft_size // 2)
        self.sample_count = np.zeros((), np.int64)
        self._arguments = (
            self.sample_count,
            hop_samples,
            self._history_q23,
            np.zeros(mics, np.int32),
            quantise(window, 31, np.int32),
            quantise(window / window.sum(), 31, np.int32),
            tuple(create_fft_plan(fft_size)),
        )

    def get_state_arrays(self) -> State:
        return {"history_q23": self._history_q23, "sample_count": self.sample_count}

    def allocate_spectra(self, hop_count: int) -> Spectra:
        return Spectra(np.empty((hop_count, *self._shape), np.int32), np.empty(hop_count, np.int32))

    def count_hops(self, pcm_q23: np.ndarray) -> int:
        """The number of frames that `pcm_q23` will complete."""
        return (self.sample_count.item() % self._hop_samples + len(pcm_q23)) // self._hop_samples

    def process_block(self, pcm_q23: np.ndarray, spectra: Spectra | None = None) -> Spectra:
        """The frames that int32 (samples, mics) completes. `spectra`, if given, has at least that many hops."""
        spectra = spectra or self.allocate_spectra(self.count_hops(pcm_q23))
        _analyze_frames(pcm_q23, *self._arguments, *spectra)
        return spectra

    def replace_history(self, recent_q23: np.ndarray) -> None:
        """Replace the latest samples, (samples, mics), as if they had been pushed: for a change of mics."""
        history = self._history_q23[
            :, : self._history_q23.shape[1] - self._hop_samples + int(self.sample_count) % self._hop_samples
        ]
        if len(recent_q23):
            history[:] = np.pad(recent_q23, ((history.shape[1], 0), (0, 0)), "edge")[-history.shape[1] :].T


@kernel
def _analyze_frames(
    pcm_q23: np.ndarray,
    sample_count: np.ndarray,
    hop_samples: int,
    history_q23: np.ndarray,
    means_q23: np.ndarray,
    window_q31: np.ndarray,
    mean_q31: np.ndarray,
    plan_parts: TupleFields,
    values: np.ndarray,
    exponents: np.ndarray,
) -> None:
    mics, length = history_q23.shape
    plan = FftPlan(*plan_parts)
    if sample_count[()] == 0 and len(pcm_q23):
        for mic in range(mics):
            history_q23[mic, :] = pcm_q23[0, mic]  # Zeros would turn an offset into a click.
    filled = sample_count[()] % hop_samples
    sample_count[()] += len(pcm_q23)
    hop_count = (filled + len(pcm_q23)) // hop_samples
    consumed = 0
    for hop in range(hop_count + 1):
        count = min(hop_samples - filled, len(pcm_q23) - consumed)
        remaining = pcm_q23[consumed:]
        for mic in range(mics):
            free_q23 = history_q23[mic, length - hop_samples + filled :]
            for n in range(count):
                free_q23[n] = remaining[n, mic]
        if hop == hop_count:
            break
        consumed = consumed + count
        filled = 0
        exponent = _find_means_and_exponent(history_q23, mean_q31, means_q23)
        # Two real signals share one complex FFT. With an odd count, the last mic is used twice.
        for first_mic in range(0, mics, 2):
            second_mic = min(first_mic + 1, mics - 1)
            _apply_window(history_q23[first_mic], means_q23[first_mic], exponent, window_q31, plan.work[0, 0])
            _apply_window(history_q23[second_mic], means_q23[second_mic], exponent, window_q31, plan.work[0, 1])
            compute_fft(plan)
            _split_real_spectra(plan.work[2], values[hop, first_mic], values[hop, second_mic])
        exponents[hop] = exponent
        for mic in range(mics):
            for start in range(
                hop_samples, length, hop_samples
            ):  # In slices that do not overlap, so that they vectorise.
                copy(history_q23[mic, start : start + hop_samples], history_q23[mic, start - hop_samples :])


@inline
def _find_means_and_exponent(frame_q23: np.ndarray, mean_q31: np.ndarray, means_q23: np.ndarray) -> int:
    peak = i32(0)
    for mic in range(len(frame_q23)):
        samples = frame_q23[mic]
        first = frame_q23[mic, 0]
        total = i64(0)
        for n in range(len(samples)):
            total += i64(i32(samples[n] - first)) * mean_q31[n]  # About `first`, so that a constant is exact.
        mean = means_q23[mic] = i32(first + ((total + (1 << 30)) >> 31))
        for n in range(len(samples)):
            peak = max(peak, magnitude(samples[n] - mean))
    return INPUT_BITS - bit_length(peak)


@inline
def _apply_window(
    samples_q23: np.ndarray, mean_q23: int, exponent: int, window_q31: np.ndarray, out: np.ndarray
) -> None:
    for n in range(len(window_q31)):
        out[n] = multiply_high(shift_left(samples_q23[n] - mean_q23, exponent + 1), window_q31[n])
    out[len(window_q31) :] = 0


@inline
def _split_real_spectra(both: np.ndarray, first_mic: np.ndarray, second_mic: np.ndarray) -> None:
    """Split the spectrum of `one + j other` by its symmetry."""
    bins = first_mic.shape[1]
    _combine_mirrored_bins(both[0, 1:], both[0, bins + 1 :], -1, first_mic[0, 1:], second_mic[1, 1:])
    _combine_mirrored_bins(both[1, 1:], both[1, bins + 1 :], 1, second_mic[0, 1:], first_mic[1, 1:])
    first_mic[0, 0] = first_mic[1, 0] = second_mic[0, 0] = second_mic[1, 0] = 0


@inline
def _combine_mirrored_bins(
    low: np.ndarray, high: np.ndarray, sign: int, sums: np.ndarray, differences: np.ndarray
) -> None:
    last = np.uint64(len(sums) - 1)
    for k in range(len(sums)):
        mirror = high[last - np.uint64(k)]
        sums[k], differences[k] = shift_right(low[k] + mirror, 1), shift_right(sign * (low[k] - mirror), 1)
