"""Plays an audio file as if it were a sound card."""

import time
from collections.abc import Iterator

import numpy as np

from auricle.constants import FRAME_S
from auricle.formats.audio_reader import AudioFile
from auricle.sources.base import AudioSource


class FileSource(AudioSource):
    def __init__(self, file: AudioFile, is_paced: bool) -> None:
        self._file = file
        self._is_paced = is_paced
        self.rate_hz = file.rate_hz
        self.reference_count = file.reference_count

    def __iter__(self) -> Iterator[np.ndarray]:
        frame_samples = round(self.rate_hz * FRAME_S)
        due_s = time.monotonic()
        for block in self._file.read_blocks():
            for start in range(0, len(block), frame_samples):
                frame = block[start : start + frame_samples]
                if self._is_paced:
                    due_s += len(frame) / self.rate_hz
                    time.sleep(max(due_s - time.monotonic(), 0))
                yield frame
