"""What the service reads audio from."""

from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

from auricle.events import Diagnostic

TIMEOUT_S = 0.1


class Dropout(NamedTuple):
    """Audio was lost at this position."""

    duration_s: float


class AudioSource:
    rate_hz: int
    is_live = False
    reference_count = 0  # columns of playback reference after the array's channels, in each block

    def __iter__(self) -> Iterator[np.ndarray | Dropout | None]:
        """Blocks of up to one frame, as (samples, channels), and None after each TIMEOUT_S without audio."""
        raise NotImplementedError

    @property
    def is_waiting(self) -> bool:
        """Whether the mics give no audio at present."""
        return bool(self.get_diagnostics())

    def get_diagnostics(self) -> list[Diagnostic]:
        """Why there is no audio, or no reference, at present."""
        return []

    def get_snapshot(self) -> dict[str, Any]:
        """For `auricle doctor`."""
        return {"problem": ""}
