"""The pipeline from PCM samples to tracks."""

import logging
from typing import NamedTuple

import numpy as np

from auricle.arrays.geometry import MicArray
from auricle.arrays.pose import Pose
from auricle.constants import HOP_SAMPLES
from auricle.direction.cnn import Classifier, CnnAzimuthEstimator
from auricle.direction.features import FRAME_SAMPLES, DirectionFeatures
from auricle.direction.grid import Grid
from auricle.direction.noise import NoiseSubtractor
from auricle.direction.peaks import PeakFinder, convert_peaks_to_fixed_frame
from auricle.direction.srp import SrpMap
from auricle.direction.steady import SteadyFinder, Windows
from auricle.direction.steady_fields import MAX_STEADY_PEAKS, STEADY_FIELDS
from auricle.direction.tracker import SourceTracker, TrackResult
from auricle.direction.voice import compute_voice_profiles
from auricle.direction.weights import BinWeightEstimator
from auricle.dsp.echo_features import EchoFrames
from auricle.dsp.gcc import compute_cross_spectra
from auricle.dsp.phat import PhatSpectra, whiten_spectra
from auricle.dsp.state import State, check_version, load_arrays, prefix_keys
from auricle.dsp.stft import Spectra, Stft, create_hann_window
from auricle.errors import AuricleError
from auricle.runtime.model import ModelChoice, get_cnn_path
from auricle.runtime.schedule import MAX_SHORT_HOPS, BindingCache, Dispatch, Schedule, call_now

log = logging.getLogger(__name__)


class DirectionResult(NamedTuple):
    """Peaks and tracks for each hop that a block completed."""

    peaks: np.ndarray
    tracks: TrackResult
    steady_peaks: np.ndarray  # see steady_fields.py

    def slice_hops(self, hops: slice) -> "DirectionResult":
        tracks = TrackResult(self.tracks.sources[hops], self.tracks.changes[hops])
        return DirectionResult(self.peaks[hops], tracks, self.steady_peaks[hops])


class FrontEnd:
    """Everything before the network. Training runs this too."""

    def __init__(self, grid: Grid) -> None:
        self.stft = Stft(len(grid.array.mics), create_hann_window(FRAME_SAMPLES), HOP_SAMPLES, FRAME_SAMPLES)
        self._features = DirectionFeatures(grid.array)
        self._pairs = grid.pairs
        self.noise_subtractor = NoiseSubtractor(len(grid.pairs))

    def get_state_arrays(self) -> State:
        return (
            prefix_keys("stft", self.stft.get_state_arrays())
            | prefix_keys("features", self._features.get_state_arrays())
            | prefix_keys("noise", self.noise_subtractor.get_state_arrays())
        )

    def process_block(self, pcm_q23: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The network's features, and the pairs' cross-spectra."""
        return self.process_spectra(whiten_spectra(self.stft.process_block(pcm_q23)))

    def process_spectra(self, whitened: PhatSpectra, dispatch: Dispatch = call_now) -> tuple[np.ndarray, np.ndarray]:
        features_q6, cross_q13 = self.analyze_spectra(whitened, dispatch)
        self.noise_subtractor.subtract_noise(cross_q13, features_q6, dispatch)
        return features_q6, cross_q13

    def analyze_spectra(self, whitened: PhatSpectra, dispatch: Dispatch) -> tuple[np.ndarray, np.ndarray]:
        """The features, and the cross-spectra before noise subtraction."""
        features_q6 = self._features.process_block(whitened, dispatch)
        return features_q6, compute_cross_spectra(whitened.phasors_q14, self._pairs, dispatch)


class _Binding(NamedTuple):
    """The buffers and kernel calls for one block size."""

    spectra: Spectra
    peak_schedule: Schedule
    maps_q12: np.ndarray
    windows: Windows | None
    track_schedule: Schedule
    result: DirectionResult


class DirectionFinder:
    STATE_VERSION = 2

    def __init__(
        self,
        array: MicArray,
        speech_only: bool,
        model: ModelChoice = None,
        has_echo: bool = False,
        keep_stationary: bool = False,
    ) -> None:
        """With `has_echo`, hops that have an echo frame use the echo-aware network."""
        if speech_only and keep_stationary:
            raise AuricleError("--speech-only excludes the steady sounds that --keep-stationary adds; choose one")
        self._keep_stationary = keep_stationary
        self._has_echo = has_echo
        self._speech_only = speech_only
        self._model = model
        self.tracker = SourceTracker(speech_only, array.front_deg)
        path = get_cnn_path(model)
        self._classifier = Classifier(path, array) if path else None
        self._cnn: CnnAzimuthEstimator | None = None
        self.set_array(array)

    def get_state(self) -> State:
        """A copy of the state, with STATE_VERSION under the key "version"."""
        state = {key: array.copy() for key, array in self._get_state_arrays().items()}
        return state | {"version": np.array(self.STATE_VERSION)}

    def set_state(self, state: State) -> None:
        """Incompatible state raises KeyError or ValueError and modifies nothing."""
        check_version(state, self.STATE_VERSION)
        arrays = self._get_state_arrays()
        if "steady.hop_count" not in state:  # Version 1 had no such stage, so it starts from its present state.
            state = {key: array for key, array in arrays.items() if key.startswith("steady.")} | state
        load_arrays(state, arrays)

    def _get_state_arrays(self) -> State:
        return (
            self._front_end.get_state_arrays()
            | prefix_keys("weights", self._weight_estimator.get_state_arrays())
            | prefix_keys("peaks", self._peaks.get_state_arrays())
            | prefix_keys("steady", self._steady_finder.get_state_arrays() if self._steady_finder else {})
            | prefix_keys("tracker", self.tracker.get_state_arrays())
            | prefix_keys("cnn", self._cnn.get_state_arrays() if self._cnn else {})
        )

    def set_array(self, array: MicArray) -> None:
        """Restart with these mics at a hop boundary, keeping the tracks."""
        grid = Grid(array)
        self._bindings = BindingCache[_Binding]()
        self._front_end = FrontEnd(grid)
        self._weight_estimator = BinWeightEstimator(self._speech_only, self._model, self._has_echo)
        self._map = SrpMap(grid)
        self._peaks = PeakFinder(grid)
        self._steady_finder = None if self._speech_only else SteadyFinder(grid, self._map, self._keep_stationary)
        if self._classifier and self._classifier.matches_array(array):
            self._cnn = CnnAzimuthEstimator(self._classifier, array)
        elif self._cnn:
            log.warning("the chosen model needs every mic, so the default model takes over while one is out")
            self._cnn = None

    def process_block(
        self, pcm_q23: np.ndarray, pose: Pose | None = None, echo: EchoFrames | None = None
    ) -> DirectionResult:
        """The result's arrays are valid until the next call. With a `pose`, they are in the fixed frame."""
        stft = self._front_end.stft
        hop_count = stft.count_hops(pcm_q23)
        echo_network = self._weight_estimator.echo_network
        if echo_network and (echo or echo_network.is_needed):
            echo_network.set_frames(echo)
        key = hop_count, pose is None, bool(echo_network and echo_network.is_needed)
        binding = self._bindings.get(key) or self._bindings.add_binding(key, self._bind_buffers(hop_count, pose))
        spectra, peak_schedule, maps_q12, windows, track_schedule, result = binding
        peaks = result.peaks
        if pose and self._steady_finder:
            self._steady_finder.set_pose(pose)
        stft.process_block(pcm_q23, spectra)
        for function, arguments in peak_schedule:
            function(*arguments)
        if self._cnn:
            self._cnn.process_block(pcm_q23, maps_q12, peaks)
        if pose:
            convert_peaks_to_fixed_frame(peaks, pose)
        if self._steady_finder and windows and windows.size[0]:
            self._steady_finder.process_windows(windows, pose, result.steady_peaks)
        for function, arguments in track_schedule:
            function(*arguments)
        return result

    def _bind_buffers(self, hop_count: int, pose: Pose | None) -> _Binding:
        spectra = self._front_end.stft.allocate_spectra(hop_count)
        peak_schedule = Schedule()
        track_schedule = Schedule()
        dispatch = peak_schedule.add_call
        whitened = whiten_spectra(spectra, dispatch)
        features_q6, cross_q13 = self._front_end.analyze_spectra(whitened, dispatch)
        steady_peaks = np.zeros((hop_count, MAX_STEADY_PEAKS, STEADY_FIELDS))
        windows = None
        if self._steady_finder:
            windows = self._steady_finder.average_windows(cross_q13, features_q6, steady_peaks, dispatch)
        self._front_end.noise_subtractor.subtract_noise(cross_q13, features_q6, dispatch)
        weights = self._weight_estimator.process_block(features_q6, whitened, dispatch)
        maps_q12 = self._map.process_block(cross_q13, weights, dispatch)
        peaks = self._peaks.process_block(maps_q12, weights.probabilities, dispatch)
        profiles = compute_voice_profiles(features_q6, peaks, dispatch)
        tracks = self.tracker.process_block(peaks, profiles, steady_peaks, pose, track_schedule.add_call)
        result = DirectionResult(peaks, tracks, steady_peaks)
        if hop_count <= MAX_SHORT_HOPS:
            peak_schedule.resolve_kernels()
            track_schedule.resolve_kernels()
        return _Binding(spectra, peak_schedule, maps_q12, windows, track_schedule, result)
