"""The residual echo analyzer and the echo-aware networks, behind the real canceller."""

import shutil
from typing import NamedTuple

import numpy as np
import pytest

import auricle
from auricle.constants import FULL_SCALE_Q23, HOP_SAMPLES
from auricle.direction import tracker
from auricle.direction.finder import DirectionFinder
from auricle.dsp import echo_features
from auricle.dsp.phat import whiten_spectra
from auricle.dsp.stft import Stft, create_hann_window
from auricle.echo.canceller import EchoBlock, EchoCanceller
from auricle.echo.residual import ResidualEchoAnalyzer
from auricle.errors import AuricleError
from auricle.extraction.separator import SpeakerSeparator
from auricle.extraction.stream import TargetExtractor
from auricle.runtime.model import MODEL_DIRECTORY, compute_model_digests, get_echo_model_path
from support.environment import RELEASED_DIRECTION_MODEL, ROOT
from support.simulation import RATE_HZ, compute_distance_deg, load_voice, pad_signal, simulate_plane_wave, simulate_room

ARRAY = auricle.load_array("respeaker-4mic")
DURATION_S = 8
TALKER_DEG = 130
LOUDSPEAKER_DEG = 310
TALKER_START_S = 4
HOPS_PER_S = RATE_HZ / HOP_SAMPLES
DB_PER_LEVEL_Q8 = 10 * np.log10(2) / 256


class ChainOutput(NamedTuple):
    sources: np.ndarray  # (hops, MAX_SOURCES, SOURCE_FIELDS)
    voice_q23: np.ndarray


def convert_to_q23(audio, gain):
    return np.ascontiguousarray(np.rint(audio * gain * FULL_SCALE_Q23), np.int32)


def slice_hops(start_s, stop_s):
    return slice(int(start_s * HOPS_PER_S), int(stop_s * HOPS_PER_S))


def measure_level_db(voice_q23, start_s, stop_s):
    return 10 * np.log10(voice_q23[int(start_s * RATE_HZ) : int(stop_s * RATE_HZ)].var() + 1e-3)


def simulate_scene(playback, talker_start_s=TALKER_START_S, echo_db=15):
    """(mics, reference). The loudspeaker saturates, and is 60 ms late."""
    radiated = pad_signal(4 * np.tanh(playback / 4), 0.06, DURATION_S)
    talker = pad_signal(load_voice("john-1"), talker_start_s, DURATION_S)
    mics = simulate_room(ARRAY, talker, TALKER_DEG)
    mics += 10 ** (echo_db / 20) * simulate_plane_wave(ARRAY, radiated, LOUDSPEAKER_DEG, -20)
    mics += 0.02 * np.random.default_rng(0).standard_normal(mics.shape)
    return convert_to_q23(mics, 0.005), convert_to_q23(playback[:, None], 0.05)


@pytest.fixture(scope="module")
def playback():
    return np.resize(np.concatenate([load_voice(f"cori-{index}") for index in (1, 2, 3)]), DURATION_S * RATE_HZ)


@pytest.fixture(scope="module")
def barge_in(playback):
    return simulate_scene(playback)


@pytest.fixture(scope="module")
def paused_playback(playback):
    """The canceller is bypassed at first, and again during the pause."""
    time_s = np.arange(len(playback)) / RATE_HZ
    return simulate_scene(playback * ((time_s > 0.5) & ((time_s < 2.5) | (time_s > 5))), talker_start_s=3)


def cancel_blocks(scene, block_hops):
    canceller = EchoCanceller(len(ARRAY.mics), 1)
    for start in range(0, len(scene[0]), block_hops * HOP_SAMPLES):
        mics_q23, reference_q23 = (signal[start : start + block_hops * HOP_SAMPLES] for signal in scene)
        block = canceller.process_block(mics_q23, reference_q23)
        yield (block.mics_q23 if block else mics_q23).copy(), block


def run_chain(scene, block_hops=32, has_echo=True, model=None):
    analyzer = ResidualEchoAnalyzer(len(ARRAY.mics))
    finder = DirectionFinder(ARRAY, True, model, has_echo)
    extractor = TargetExtractor(ARRAY, "mvdr", model, has_echo)
    sources = []
    voice_q23 = []
    for mics_q23, block in cancel_blocks(scene, block_hops):
        echo = analyzer.process_block(block)
        result = finder.process_block(mics_q23, None, echo)
        sources.append(result.tracks.sources.copy())
        voice_q23.append(extractor.process_block(mics_q23, result, None, echo).copy())
    return ChainOutput(np.concatenate(sources), np.concatenate([*voice_q23, extractor.flush_audio()]))


def assert_outputs_equal(actual, expected):
    for actual_field, expected_field in zip(actual, expected, strict=True):
        np.testing.assert_array_equal(actual_field, expected_field)


@pytest.mark.parametrize("model", [None, ROOT / "tests/fixtures/0.1.0/tuned/direction.tflite"])
def test_talker_is_tracked_and_extracted_without_residual_echo(barge_in, model):
    sources, voice_q23 = run_chain(barge_in, model=model)
    assert not sources[slice_hops(0, TALKER_START_S), :, tracker.ID].any()
    first_source = sources[slice_hops(TALKER_START_S + 0.4, TALKER_START_S + 2.5), 0]
    assert first_source[:, tracker.ID].all()
    assert compute_distance_deg(first_source[:, tracker.AZIMUTH_DEG], TALKER_DEG).max() < 10
    talker_db = measure_level_db(voice_q23, TALKER_START_S, TALKER_START_S + 2.5)
    assert measure_level_db(voice_q23, 0, 1) < talker_db - 30  # while the filter converges
    assert measure_level_db(voice_q23, 1, TALKER_START_S - 0.1) < talker_db - 40


def test_network_without_echo_features_tracks_the_residual_echo_of_the_same_scene(barge_in):
    sources = run_chain(barge_in, has_echo=False, model=RELEASED_DIRECTION_MODEL).sources
    assert sources[slice_hops(1, TALKER_START_S), 0, tracker.ID].astype(bool).mean() > 0.25


def test_flush_does_not_emit_residual_echo(barge_in):
    sample_count = 150 * HOP_SAMPLES
    scene = [signal[:sample_count] for signal in barge_in]
    tail_q23 = run_chain(scene).voice_q23[-3 * HOP_SAMPLES :]
    assert tail_q23.std() < 1e-3 * scene[0][-3 * HOP_SAMPLES :].std()


def test_separator_gives_the_talker_alone_and_no_echo_in_its_look_back(barge_in):
    analyzer = ResidualEchoAnalyzer(len(ARRAY.mics))
    finder = DirectionFinder(ARRAY, True, has_echo=True)
    separator = SpeakerSeparator(ARRAY, "mvdr", has_echo=True)
    pieces = []
    for mics_q23, block in cancel_blocks(barge_in, 7):
        echo = analyzer.process_block(block)
        pieces += separator.process_block(mics_q23, finder.process_block(mics_q23, None, echo), echo)
    pieces += separator.flush_segments()
    assert compute_distance_deg([piece.azimuth_deg for piece in pieces], TALKER_DEG).max() < 10
    voice_q23 = np.concatenate([piece.audio for piece in pieces])
    onset_s = len(voice_q23) / RATE_HZ - (DURATION_S - TALKER_START_S)
    assert measure_level_db(voice_q23, 0, onset_s - 0.1) < measure_level_db(voice_q23, onset_s, onset_s + 2.5) - 35


def test_silent_reference_gives_the_default_networks_output(barge_in):
    scene = barge_in[0], np.zeros_like(barge_in[1])
    assert_outputs_equal(run_chain(scene), run_chain(scene, has_echo=False))


def test_unrelated_reference_keeps_the_talker(playback):
    scene = simulate_scene(playback, talker_start_s=0.2, echo_db=-200)
    actual, expected = (run_chain(scene, has_echo=has_echo) for has_echo in (True, False))
    actual_hops, expected_hops = (np.count_nonzero(output.sources[:, 0, tracker.ID]) for output in (actual, expected))
    assert actual_hops > expected_hops - 0.25 * HOPS_PER_S
    assert measure_level_db(actual.voice_q23, 0.4, 1) > measure_level_db(expected.voice_q23, 0.4, 1) - 3


@pytest.mark.parametrize("block_hops", [1, 3, 500])
def test_output_is_independent_of_block_size(paused_playback, block_hops):
    assert_outputs_equal(run_chain(paused_playback, block_hops), run_chain(paused_playback))


@pytest.mark.parametrize("checkpoint_s", [1.5, 4.5, 6])
def test_restored_state_continues_exactly(paused_playback, checkpoint_s):
    def create_stages():
        return ResidualEchoAnalyzer(len(ARRAY.mics)), DirectionFinder(ARRAY, True, has_echo=True)

    original = create_stages()
    restored = create_stages()
    checkpoint_index = int(checkpoint_s * HOPS_PER_S / 4)
    for index, (mics_q23, block) in enumerate(cancel_blocks(paused_playback, 4)):
        if index == checkpoint_index:
            for target, source in zip(restored, original, strict=True):
                target.set_state(source.get_state())
        expected = original[1].process_block(mics_q23, None, original[0].process_block(block))
        if index >= checkpoint_index:
            actual = restored[1].process_block(mics_q23, None, restored[0].process_block(block))
            np.testing.assert_array_equal(actual.peaks, expected.peaks)


def test_model_directory_overrides_the_shipped_echo_models(tmp_path):
    for name in ("direction", "mask"):
        shutil.copy(MODEL_DIRECTORY / f"{name}.tflite", tmp_path)
    assert compute_model_digests(tmp_path, has_echo=True) == compute_model_digests(has_echo=True)
    shutil.copy(get_echo_model_path("mask"), tmp_path / "direction-echo.tflite")
    assert compute_model_digests(tmp_path, has_echo=True) != compute_model_digests(has_echo=True)
    with pytest.raises(AuricleError, match=r"direction-echo\.tflite was made for other features"):
        DirectionFinder(ARRAY, True, tmp_path, has_echo=True)


def analyze_noise(array, residual_db, residual_deg, gain=0.1):
    """The last frame and the output's spectra, for an estimate of white noise from LOUDSPEAKER_DEG."""
    hop_count = 250
    noises = np.random.default_rng(1).standard_normal((2, hop_count * HOP_SAMPLES))
    channels = [mic.channel for mic in array.mics]
    echo_q23 = convert_to_q23(simulate_plane_wave(array, noises[0], LOUDSPEAKER_DEG)[:, channels], gain)
    residual = simulate_plane_wave(array, noises[1], residual_deg)[:, channels]
    output_q23 = convert_to_q23(residual, gain * 10 ** (residual_db / 20))
    block = EchoBlock(output_q23, np.ones(hop_count, bool), echo_q23, np.zeros((hop_count, 512), np.float32))
    return ResidualEchoAnalyzer(len(channels)).process_block(block)[-1], output_q23


@pytest.mark.parametrize("gain", [0.1, 0.003])
@pytest.mark.parametrize("residual_db", [-10, -35])
def test_predicted_residual_is_a_low_quantile_of_the_output(residual_db, gain):
    frame, _ = analyze_noise(ARRAY, residual_db, LOUDSPEAKER_DEG, gain)
    levels_db = DB_PER_LEVEL_Q8 * frame.levels_q8[0, :, 8:].mean(axis=1)
    # The mean logarithm of a Hann-windowed DFT bin of white noise, over the FFT size.
    estimate_db = 10 * np.log10((gain * FULL_SCALE_Q23) ** 2 * 0.375 / 512) - 2.5
    assert levels_db[echo_features.ESTIMATE] == pytest.approx(estimate_db, abs=1.5)
    for row in (echo_features.LINEAR_RESIDUAL, echo_features.DISTORTION):
        assert -6 < levels_db[row] - (estimate_db + residual_db) < 0


@pytest.mark.parametrize("mic_count", [3, 4])
@pytest.mark.parametrize("frame_samples", [512, 1024])
def test_loudspeaker_fit_is_high_only_for_sound_from_its_direction(frame_samples, mic_count):
    array = auricle.MicArray("subset", ARRAY.channels, ARRAY.mics[:mic_count])
    extractor = echo_features.EchoFeatureExtractor(np.arange(frame_samples // 2), 0)
    fits_q6 = {}
    for azimuth_deg in (LOUDSPEAKER_DEG, TALKER_DEG):
        frame, output_q23 = analyze_noise(array, -20, azimuth_deg)
        stft = Stft(mic_count, create_hann_window(frame_samples), HOP_SAMPLES, frame_samples)
        phasors_q14, levels_q8 = whiten_spectra(stft.process_block(output_q23))
        extractor.append_features(np.zeros((frame_samples // 8, 0), np.int8), phasors_q14[-1], levels_q8[-1], frame)
        features_q6 = extractor.features_q6[0].reshape(frame_samples // 8, -1, 4)
        fits_q6[azimuth_deg] = features_q6[8:, echo_features.LOUDSPEAKER_FIT].mean()
    assert fits_q6[LOUDSPEAKER_DEG] > 120
    assert fits_q6[TALKER_DEG] < 0
