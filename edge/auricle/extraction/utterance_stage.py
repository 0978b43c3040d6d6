"""Runs an utterance detector only while utterances are requested, and restarts it after a gap."""

import itertools

import numpy as np

from auricle.arrays.geometry import MicArray
from auricle.arrays.pose import Pose
from auricle.direction.finder import DirectionResult
from auricle.dsp.echo_features import EchoFrames
from auricle.events import UtteranceEvent
from auricle.extraction.talkers import TalkerBank
from auricle.extraction.utterances import UtteranceDetector
from auricle.runtime.model import ModelChoice
from auricle.util.sectors import Sector


class UtteranceStage:
    def __init__(
        self, array: MicArray, method: str, model: ModelChoice, has_echo: bool, has_gain: bool, start_sample: int
    ) -> None:
        self._array = array
        self._bank_settings = method, model, has_echo
        self._has_gain = has_gain
        self._numbers = itertools.count(1)
        self._lossless_sample = start_sample  # A detector that starts here has missed no audio.
        self.detector: UtteranceDetector | None = None

    def process_block(
        self,
        start_sample: int,
        pcm_q23: np.ndarray,
        result: DirectionResult,
        pose: Pose | None,
        echo: EchoFrames | None,
        ignored_sectors: tuple[Sector, ...],
    ) -> list[UtteranceEvent]:
        if not self.detector:
            bank = TalkerBank(self._array, *self._bank_settings, start_sample)
            is_after_loss = start_sample != self._lossless_sample
            self.detector = UtteranceDetector(bank, self._numbers, self._has_gain, is_after_loss)
        return self.detector.process_block(pcm_q23, result, pose, echo, ignored_sectors)

    def stop_detector(self, is_damaged: bool, continues: bool = False) -> list[UtteranceEvent]:
        """End every open utterance. The next block starts a new detector."""
        events = self.detector.flush_events(is_damaged, continues) if self.detector else []
        self.detector = None
        return events

    def set_array(self, array: MicArray, sample: int, is_damaged: bool) -> list[UtteranceEvent]:
        """Continue from `sample` with these mics. Returns the ends of the open utterances."""
        self._array = array
        self._lossless_sample = sample
        return self.stop_detector(is_damaged, continues=True)
