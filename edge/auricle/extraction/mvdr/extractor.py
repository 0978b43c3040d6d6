"""The default method: mask-based MVDR beamforming with a neural post-filter.

From each hop's features and beams, the network estimates a mask that updates the covariances, and a gain per beam.
The output is the weighted sum of the beams.
"""

from typing import NamedTuple

import numpy as np

from auricle.arrays.geometry import MicArray
from auricle.arrays.manifold import create_manifold
from auricle.constants import HOP_SAMPLES
from auricle.dsp.echo_network import EchoAwareNetwork
from auricle.dsp.feature_maps import GROUP_BINS, compute_geometry_features, pack_feature_maps
from auricle.dsp.fft import INPUT_BITS
from auricle.dsp.fixed import read_table
from auricle.dsp.istft import Istft
from auricle.dsp.levels import LEVEL, LEVEL_ABOVE_FLOOR, LevelHistory, compute_level_features, create_level_history
from auricle.dsp.phat import PhatSpectra, whiten_frame
from auricle.dsp.stft import Spectra, Stft, create_hann_window
from auricle.extraction.deviations import compute_steering
from auricle.extraction.mvdr import beams, features
from auricle.extraction.mvdr.features import (
    BINS,
    CELL_OF_BIN,
    CELLS,
    CHANNELS,
    FEATURE_COUNT,
    FRAME_SAMPLES,
    GROUPS,
    INTERFERER_OFFSETS_DEG,
)
from auricle.extraction.mvdr.linalg import f32
from auricle.runtime.kernel import TupleFields, inline, kernel
from auricle.runtime.model import ModelChoice, Network, get_model_path
from auricle.runtime.schedule import BindingCache, Schedule
from auricle.util.angles import compute_unit_vectors

WINDOW = np.sqrt(create_hann_window(FRAME_SAMPLES))
MASK = beams.BEAMS  # For each cell, the network gives the logit of each beam's gain, and then of the mask.
OUTPUTS = (MASK + 1) * GROUP_BINS
_FRAME_HOPS = FRAME_SAMPLES // HOP_SAMPLES
_BLOCK_HOP = beams.NEXT_SOLVE_HOP + 1  # the counter that holds the index of the current hop in its block


class _Scratch(NamedTuple):
    phasors_q14: np.ndarray  # (mics, 2, BINS)
    levels_q8: np.ndarray  # (mics, BINS)
    feature_maps_q6: np.ndarray  # (FEATURE_COUNT, BINS)
    cells_q6: np.ndarray  # (FEATURE_COUNT, CELLS)
    sums: np.ndarray  # int32, (3, BINS)
    floats: np.ndarray  # float32, (4, BINS)


class MaskedMvdr:
    delay_samples = FRAME_SAMPLES - HOP_SAMPLES

    def __init__(self, array: MicArray, model: ModelChoice = None, has_echo: bool = False) -> None:
        self._manifold = create_manifold(array)
        self._stft = Stft(len(array.mics), WINDOW, HOP_SAMPLES, FRAME_SAMPLES)
        self._istft = Istft(WINDOW, HOP_SAMPLES, FRAME_SAMPLES)
        self._network = Network(get_model_path("mask", model), (GROUPS, CHANNELS))
        self.echo_network = EchoAwareNetwork(self._network, "mask", model, CELL_OF_BIN) if has_echo else None
        self._sigmoid = (np.rint(2**16 / (1 + np.exp(-self._network.levels))) / 2**16).astype(np.float32)
        self._history = create_level_history(len(array.mics), BINS)
        self._scratch = _Scratch(
            np.zeros((len(array.mics), 2, BINS), np.int16),
            np.zeros((len(array.mics), BINS), np.int16),
            np.zeros((FEATURE_COUNT, BINS), np.int8),
            np.zeros((FEATURE_COUNT, CELLS), np.int8),
            np.zeros((3, BINS), np.int32),
            np.zeros((4, BINS), np.float32),
        )
        centres = np.bincount(CELL_OF_BIN // GROUP_BINS, np.arange(BINS)) / np.bincount(CELL_OF_BIN // GROUP_BINS)
        self._scratch.cells_q6[features.GEOMETRY] = compute_geometry_features(array, centres / BINS)
        self._counters = np.zeros(_BLOCK_HOP + 1, np.int64)
        self._steering_vectors_q14 = np.zeros((1 + len(INTERFERER_OFFSETS_DEG), len(array.mics), 2, BINS), np.int16)
        self._allocate_buffers(0)
        # Training reads these two after each hop.
        self.state = beams.create_state(array, BINS)
        self.features_q6 = np.zeros((1, GROUPS, CHANNELS), np.int8)
        self.set_look_direction(0.0, 0.0, is_new_target=True)

    def set_look_direction(self, azimuth_deg: float, elevation_deg: float, is_new_target: bool) -> None:
        directions = compute_unit_vectors(azimuth_deg + np.array([0, *INTERFERER_OFFSETS_DEG]), elevation_deg)
        self._steering_vectors_q14[:], gains = compute_steering(self._manifold, directions, BINS)
        beams.set_steering_vector(self.state, self._steering_vectors_q14[0], gains)
        if is_new_target:
            beams.reset_covariance(self.state)
            self._counters[beams.NEXT_SOLVE_HOP] = self._counters[beams.HOP_COUNT]

    def process_block(self, pcm_q23: np.ndarray, shared_spectra: Spectra | None = None) -> np.ndarray:
        """The output is valid until the next call. `shared_spectra`, for whole hops, replaces this object's STFT."""
        hop_count = self._stft.count_hops(pcm_q23)
        if hop_count > len(self._spectra.exponents):
            self._allocate_buffers(hop_count)
        if shared_spectra:
            self._spectra.values[:hop_count], self._spectra.exponents[:hop_count] = shared_spectra
        else:
            self._stft.process_block(pcm_q23, self._spectra)
        uses_echo = bool(self.echo_network and self.echo_network.is_needed)
        hop_schedule = self._hop_schedules.get(uses_echo) or self._bind_hop(uses_echo)
        self._counters[_BLOCK_HOP] = 0
        for _ in range(hop_count):
            for function, arguments in hop_schedule:
                function(*arguments)
        schedule, output_q23 = self._synthesis_bindings.get((hop_count,)) or self._bind_synthesis(hop_count)
        for function, arguments in schedule:
            function(*arguments)
        return output_q23

    def _allocate_buffers(self, hop_count: int) -> None:
        """Shorter blocks use the first hops of these buffers."""
        self._spectra = self._stft.allocate_spectra(hop_count)
        self._output_spectra = np.empty((hop_count, 1, 2, BINS), np.int32)
        self._hop_schedules: dict[bool, Schedule] = {}
        self._synthesis_bindings = BindingCache[tuple[Schedule, np.ndarray]]()

    def _bind_synthesis(self, hop_count: int) -> tuple[Schedule, np.ndarray]:
        schedule = Schedule()
        spectra = Spectra(self._output_spectra[:hop_count], self._spectra.exponents[:hop_count])
        output_q23 = self._istft.process_block(spectra, schedule.add_call)
        return self._synthesis_bindings.add_binding((hop_count,), (schedule, output_q23))

    def _bind_hop(self, uses_echo: bool) -> Schedule:
        """Each run fills the next hop of the output spectra, at that frame's exponent."""
        schedule = self._hop_schedules[uses_echo] = Schedule()
        dispatch = schedule.add_call
        state = tuple(self.state)
        scratch = tuple(self._scratch)
        dispatch(beams.compute_filters, state, self._counters)
        dispatch(
            _compute_features,
            *self._spectra,
            self._counters,
            self._steering_vectors_q14,
            state,
            tuple(self._history),
            scratch,
            self.features_q6,
        )
        if self.echo_network and uses_echo:
            whitened = PhatSpectra(self._scratch.phasors_q14[None], self._scratch.levels_q8[None])
            outputs = self.echo_network.run_inference(self.features_q6, whitened, dispatch)
        else:
            outputs = self._network.run_inference(self.features_q6, dispatch)
        exponents = self._spectra.exponents
        dispatch(_apply_masks, outputs, self._sigmoid, state, scratch, exponents, self._counters, self._output_spectra)
        schedule.resolve_kernels()
        return schedule


@kernel
def _compute_features(
    values: np.ndarray,
    exponents: np.ndarray,
    counters: np.ndarray,
    steering_vectors_q14: np.ndarray,
    state_parts: TupleFields,
    history_parts: TupleFields,
    scratch_parts: TupleFields,
    features_q6: np.ndarray,
) -> None:
    state = beams.MvdrState(*state_parts)
    history = LevelHistory(*history_parts)
    scratch = _Scratch(*scratch_parts)
    hop = counters[_BLOCK_HOP]
    beams.form_beams(values[hop], exponents[hop], state)
    whiten_frame(values[hop], exponents[hop], scratch.phasors_q14, scratch.levels_q8)
    compute_level_features(scratch.levels_q8, counters[beams.HOP_COUNT], history, scratch.feature_maps_q6)
    features.compute_phase_features(scratch.phasors_q14, steering_vectors_q14, scratch.sums, scratch.feature_maps_q6)
    features.compute_beam_features(state, history.levels_q8[LEVEL], scratch.floats, scratch.feature_maps_q6)
    features.pool_features(scratch.feature_maps_q6, scratch.cells_q6)
    pack_feature_maps(scratch.cells_q6, features_q6[0])


@kernel
def _apply_masks(
    outputs: np.ndarray,
    sigmoid: np.ndarray,
    state_parts: TupleFields,
    scratch_parts: TupleFields,
    exponents: np.ndarray,
    counters: np.ndarray,
    output_spectra: np.ndarray,
) -> None:
    state = beams.MvdrState(*state_parts)
    scratch = _Scratch(*scratch_parts)
    hop = counters[_BLOCK_HOP]
    counters[_BLOCK_HOP] += 1
    gains = scratch.floats
    for output in range(MASK + 1):
        _unpool_gains(outputs[0], output * GROUP_BINS, sigmoid, gains[output])
    for part in range(2):
        _mix_beams(state.beams, part, gains, f32(1 << exponents[hop]), output_spectra[hop, 0, part])
    beams.update_covariance(gains[MASK], state)
    counters[beams.HOP_COUNT] += 1
    if counters[beams.HOP_COUNT] % _FRAME_HOPS == 0:  # Frames that overlap would add little.
        beams.update_noise_covariance(scratch.feature_maps_q6[LEVEL_ABOVE_FLOOR], state)


@inline
def _unpool_gains(outputs: np.ndarray, first: int, sigmoid: np.ndarray, gains: np.ndarray) -> None:
    for group in range(GROUPS):
        logits = outputs[group, first:]
        for n in range(GROUP_BINS):
            cell = group * GROUP_BINS + n
            gain = read_table(sigmoid, logits[n])
            if cell < features.FINE_BINS:
                gains[np.uint64(cell)] = gain
            else:
                for k in range(features.POOLED_BINS):
                    gains[np.uint64(features.FINE_BINS + (cell - features.FINE_BINS) * features.POOLED_BINS + k)] = gain


@inline
def _mix_beams(outputs: np.ndarray, part: int, gains: np.ndarray, factor: float, output_spectra: np.ndarray) -> None:
    limit = f32((1 << INPUT_BITS) - 64)
    for k in range(BINS):
        total = f32(0)
        for beam in range(beams.BEAMS):
            total += gains[beam, k] * outputs[beam, part, k]
        output_spectra[k] = np.int32(min(max(total * factor, -limit), limit))
