"""Detects the 180° channel rotation of a board whose channels are all mics, from the mics' differences in gain.

A rotation exchanges opposite mics, so it negates the part of the gain pattern that is odd under it. The even part is
the same either way, and identifies the board. A near source also raises the level of the mics that it reaches first,
so each comparison allows for any plausible source distance.
"""

from collections import deque
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from auricle.arrays.geometry import MicArray
from auricle.constants import SPEED_OF_SOUND_M_PER_S
from auricle.health.delays import BIN_FREQUENCIES_HZ, compute_spectra
from auricle.health.rotation import has_undetectable_rotation

MIN_WINDOW_COUNT = 5
BAND_COUNT = 3
_MAX_WINDOW_COUNT = 24
_BAND_EDGES = (0, 6, 14, 26)  # indices into BIN_FREQUENCIES_HZ: 94, 281, 531 and 906 Hz
_MIN_COHERENCE = 0.6  # Wind and the mics' own noise are incoherent.
_MIN_BIN_COUNT = 3  # per band
_MAX_BIN_WEIGHT_RATIO = 1000  # A bin this far under the strongest may be the leakage of a tone.
_DB_PER_NEPER = 8.686
_INVERSE_DISTANCES_PER_M = np.linspace(0, 1 / 0.2, 21)
_REFERENCE_INVERSE_DISTANCES_PER_M = np.linspace(0, 1 / 0.7, 5)  # The doctor asks for a talker at about 1 m.
# RMS over mics, in dB:
_MAX_EVEN_ERROR_DB = 0.07
_MAX_EVEN_ERROR_RAD = 0.006
_MAX_ODD_ERROR_DB = 0.2
_MAX_ODD_ERROR_RATIO = 0.2  # of the other orientation's error, which allows more on a board whose mics differ more
_MIN_ODD_GAIN_DB = 0.35  # One mic of four that is 1 dB louder gives this.
_MIN_ODD_MARGIN_DB = 0.5  # by which the other orientation must fit worse


class Signature(NamedTuple):
    """All fields have zero mean over the channels."""

    gains_db: np.ndarray  # (bands, channels)
    phases_rad: np.ndarray  # (bands, channels)
    leads_m: np.ndarray  # (channels,): how much nearer each mic was to the source, on average

    def rotate(self) -> "Signature":
        return Signature(*(np.roll(values, len(self.leads_m) // 2, axis=-1) for values in self))


def supports_signature(array: MicArray) -> bool:
    """Whether the array has exactly two orientations, and nothing else in the audio tells them apart."""
    return has_undetectable_rotation(array) and 2 * array.device.rotates_by == array.channels


def measure_signature(window_q23: np.ndarray) -> Signature | None:
    """From one window of (samples, channels). None unless every band holds sound that all mics receive."""
    spectra = compute_spectra(window_q23.T)[: _BAND_EDGES[-1]]
    power = (np.abs(spectra) ** 2).sum(axis=2) + 1e-9
    mean_spectra = spectra.mean(axis=1, keepdims=True)
    mean_power = (np.abs(mean_spectra) ** 2).sum(axis=2) + 1e-9
    coherence = (spectra * mean_spectra.conj()).sum(axis=2) / np.sqrt(power * mean_power)
    is_usable = np.abs(coherence).min(axis=1) ** 2 > np.linspace(0.9, _MIN_COHERENCE, len(power))
    is_usable &= mean_power[:, 0] * _MAX_BIN_WEIGHT_RATIO > mean_power.max()
    bin_counts = np.add.reduceat(is_usable.astype(int), _BAND_EDGES[:-1])
    if bin_counts.min() < _MIN_BIN_COUNT:
        return None
    gains_db, phases_rad = (
        np.add.reduceat(values * is_usable[:, None], _BAND_EDGES[:-1]) / bin_counts[:, None]
        for values in (10 * np.log10(power), np.angle(coherence))
    )
    wavenumbers = 2 * np.pi / SPEED_OF_SOUND_M_PER_S * BIN_FREQUENCIES_HZ[: len(power)] * is_usable
    leads_m = wavenumbers @ np.angle(coherence) / (wavenumbers @ wavenumbers)
    return Signature(*(values - values.mean(axis=-1, keepdims=True) for values in (gains_db, phases_rad, leads_m)))


def average_signatures(signatures: Sequence[Signature]) -> Signature:
    return Signature(*(np.mean(values, axis=0) for values in zip(*signatures, strict=True)))


def detect_rotation(measured: Signature, reference: Signature) -> bool | None:
    """Whether `measured` is `reference` rotated; None if it is another board, or both orientations are plausible."""
    errors_db = [_compute_odd_error_db(measured, candidate) for candidate in (reference, reference.rotate())]
    if (
        _compute_even_rms(measured.gains_db - reference.gains_db) > _MAX_EVEN_ERROR_DB
        or _compute_even_rms(measured.phases_rad - reference.phases_rad) > _MAX_EVEN_ERROR_RAD
        or min(errors_db) > max(_MAX_ODD_ERROR_DB, _MAX_ODD_ERROR_RATIO * max(errors_db))
    ):
        return None
    return errors_db[1] < errors_db[0] if abs(errors_db[1] - errors_db[0]) > _MIN_ODD_MARGIN_DB else None


def is_distinctive(reference: Signature) -> bool:
    """Whether the mics differ by more than a room can make them seem to."""
    zero = Signature(*map(np.zeros_like, reference))
    return _compute_odd_error_db(zero, reference) > _MIN_ODD_GAIN_DB


def _compute_even_rms(values: np.ndarray) -> float:
    """A sound field adds almost nothing to this part, since its gradient is odd."""
    return float(np.sqrt(np.mean((values + np.roll(values, values.shape[1] // 2, axis=1)) ** 2)) / 2)


def _compute_odd_error_db(measured: Signature, reference: Signature) -> float:
    """The least error over the distances of both sources."""
    errors_db = (
        (measured.gains_db - reference.gains_db).mean(axis=0)
        - _DB_PER_NEPER * _INVERSE_DISTANCES_PER_M[:, None, None] * measured.leads_m
        + _DB_PER_NEPER * _REFERENCE_INVERSE_DISTANCES_PER_M[:, None] * reference.leads_m
    )
    odd_db = (errors_db - np.roll(errors_db, len(measured.leads_m) // 2, axis=2)) / 2
    return float(np.sqrt((odd_db**2).mean(axis=2).min()))


class RotationDetector:
    """Compares the windows since a start with a reference that was taken in the right orientation."""

    _EAGER_WINDOW_COUNT = 60  # After these, only every _SPARSE_PERIOD-th window is measured, to bound the cost.
    _SPARSE_PERIOD = 8

    def __init__(self, reference: Signature) -> None:
        self._reference = reference
        self._signatures: deque[Signature] = deque(maxlen=_MAX_WINDOW_COUNT)
        self._window_count = 0

    def restart(self) -> None:
        self._signatures.clear()
        self._window_count = 0

    def process_window(self, window_q23: np.ndarray) -> bool | None:
        """Whether the channels are rotated, or None if that is not known yet."""
        self._window_count += 1
        if self._window_count > self._EAGER_WINDOW_COUNT and self._window_count % self._SPARSE_PERIOD:
            return None
        if (signature := measure_signature(window_q23)) is None:
            return None
        self._signatures.append(signature)
        if len(self._signatures) < MIN_WINDOW_COUNT:
            return None
        return detect_rotation(average_signatures(self._signatures), self._reference)
