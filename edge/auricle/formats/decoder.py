"""The interface between `AudioFile` and the decoder of each kind of input."""

from abc import ABC, abstractmethod
from collections.abc import Sequence

import numpy as np

from auricle.errors import AudioError
from auricle.formats.pcm_streams import PcmLayout


class NoAudioStreamError(AudioError):
    """A video has no audio."""


class Decoder(ABC):
    """Its methods raise AudioError."""

    layout: PcmLayout
    is_pipe = False
    sample_count: int | None = None  # None if the input does not declare it
    warnings: Sequence[str] = ()  # Each completes a sentence that begins with the input's name.
    distorts_phase = False  # The codec does not preserve the phases between channels at typical bit rates.
    damage: str | None = None  # why audio is missing; `read` may set it

    @abstractmethod
    def seek(self, sample: int) -> None:
        """Called at most once, before `read`. A `sample` past the end is allowed."""

    @abstractmethod
    def read(self, sample_count: int, dtype: str) -> np.ndarray:
        """(samples, channels), in the recorded channel order. It is shorter than `sample_count` only at the end."""
