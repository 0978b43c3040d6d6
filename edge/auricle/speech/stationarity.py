"""Tells speech from music: a note holds its harmonics in place, whereas a voice's pitch keeps moving."""

from collections import deque

import numpy as np

from auricle.constants import HOP_SAMPLES

_WINDOW = np.hanning(4 * HOP_SAMPLES)
_BINS = slice(20, 200)  # 310 to 3100 Hz
_ENVELOPE_BINS = 3  # The mean of the bins this far above and below is subtracted, which leaves the harmonics.
_LAG_HOPS = 4
_MIN_CORRELATIONS = 8
_MAX_CORRELATIONS = 48
_MAX_SPEECH_CORRELATION = 0.5  # The mean is about 0.2 for speech, and 0.7 for instruments.
# One word may hold its pitch too. It passes once a pause follows it, if its speech probability is high.
_MAX_WORD_HOPS = 45
_WORD_PAUSE_HOPS = 12
_MIN_WORD_SPEECH = 0.85
# So may a monotonous voice. The speech probability of music has fallen below this after that many hops.
_MONOTONE_HOPS = 30
_MIN_MONOTONE_SPEECH = 0.94
_TONE_CORRELATION = 0.75  # Speech is seldom this steady, so it then needs the next probability.
_MIN_TONE_SPEECH = 0.97
# A moving pitch is not enough: a melody or an animal's call has one, and a low speech probability.
_MIN_ONSET_SPEECH = 0.7
_MIN_PHRASE_SPEECH = 0.6  # once it has lasted longer than a word


class StationarityDetector:
    """Takes the hops of one run of voice activity."""

    def __init__(self) -> None:
        self._frame = np.zeros(len(_WINDOW))
        self._spectra = deque[np.ndarray | None]([None] * _LAG_HOPS, maxlen=_LAG_HOPS)
        self._correlations = deque[tuple[float, float]](maxlen=_MAX_CORRELATIONS)  # unnormalised, and its norm
        self._active_hop_count = 0
        self._pause_hop_count = 0

    def is_speech(self, speech_probability: float) -> bool:
        is_word = self._active_hop_count <= _MAX_WORD_HOPS and self._pause_hop_count >= _WORD_PAUSE_HOPS
        if is_word and speech_probability > _MIN_WORD_SPEECH:
            return True
        products, norms = (sum(pair[index] for pair in self._correlations) for index in range(2))
        min_monotone_speech = _MIN_TONE_SPEECH if products > _TONE_CORRELATION * norms else _MIN_MONOTONE_SPEECH
        if self._active_hop_count >= _MONOTONE_HOPS and speech_probability > min_monotone_speech:
            return True
        min_speech = _MIN_PHRASE_SPEECH if self._active_hop_count > _MAX_WORD_HOPS else _MIN_ONSET_SPEECH
        has_moving_pitch = len(self._correlations) >= _MIN_CORRELATIONS and products < _MAX_SPEECH_CORRELATION * norms
        return has_moving_pitch and speech_probability > min_speech

    def add_hop(self, hop_q23: np.ndarray, is_active: bool) -> None:
        self._active_hop_count += is_active
        self._pause_hop_count = 0 if is_active else self._pause_hop_count + 1
        self._frame = np.concatenate([self._frame[len(hop_q23) :], hop_q23])
        spectrum = self._compute_fine_structure() if is_active else None
        if spectrum is not None and (previous_spectrum := self._spectra[0]) is not None:
            norm = np.linalg.norm(spectrum) * np.linalg.norm(previous_spectrum)
            self._correlations.append((float(spectrum @ previous_spectrum), float(norm)))
        self._spectra.append(spectrum)

    def _compute_fine_structure(self) -> np.ndarray:
        magnitudes = np.sqrt(np.abs(np.fft.rfft(self._frame * _WINDOW)[_BINS]))
        envelope = (magnitudes[: -2 * _ENVELOPE_BINS] + magnitudes[2 * _ENVELOPE_BINS :]) / 2
        return magnitudes[_ENVELOPE_BINS:-_ENVELOPE_BINS] - envelope
