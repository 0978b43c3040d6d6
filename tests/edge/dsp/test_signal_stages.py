"""State, buffer reuse and per-frame overhead of the signal stages."""

import shutil
import sys

import numpy as np
import pytest

import auricle
from auricle.arrays.manifold import create_manifold
from auricle.constants import RATE_HZ
from auricle.direction import track_fields
from auricle.direction.features import CHANNELS, GROUPS
from auricle.direction.finder import DirectionFinder
from auricle.direction.frames import FrameBuilder
from auricle.events import EventRouter, Frame, SetChannelMap
from auricle.extraction.stream import TargetExtractor
from auricle.processor import Processor, ProcessorConfig
from auricle.recording.state import migrate_state
from auricle.runtime import model as runtime_model
from auricle.util.angles import compute_unit_vectors
from support.environment import RELEASED_DIRECTION_MODEL, ROOT
from support.simulation import simulate_talker

ARRAY = auricle.load_array("ccma8")
FIXTURES = ROOT / "tests" / "fixtures"


def create_pcm():
    return np.ascontiguousarray(simulate_talker("ccma8", 70, seconds=2) * 2**23, np.int32)


def create_processor(model=None):
    """Also returns the list that its frames are appended to."""
    frames = []
    return Processor(ProcessorConfig(ARRAY, model=model, batch_samples=1), EventRouter({Frame: frames.append})), frames


def restore_state(processor, state):
    processor.restore_checkpoint(processor.channel_map, migrate_state(state))
    processor.apply_control(SetChannelMap(processor.channel_map))


@pytest.mark.parametrize("model", [None, "ccma8"])
def test_restored_state_continues_exactly(model):
    pcm = create_pcm() << 8
    original, original_frames = create_processor(model)
    restored, restored_frames = create_processor(model)
    original.process_block(pcm[:9001])
    restore_state(restored, original.get_state())
    original_frames.clear()
    for processor in (original, restored):
        processor.process_block(pcm[9001:])
    assert original_frames[-1].sources
    assert restored_frames == original_frames


@pytest.mark.parametrize("key", ["direction.version", "frames.version", "direction.tracker.counters"])
def test_incompatible_state_is_rejected(key):
    processor, _ = create_processor()
    with pytest.raises(ValueError, match="state"):
        restore_state(processor, processor.get_state() | {key: np.array(99)})


def test_format_1_cnn_state_continues_exactly(tmp_path, monkeypatch):
    shutil.copytree(runtime_model.MODEL_DIRECTORY, tmp_path / "models")
    shutil.copy(RELEASED_DIRECTION_MODEL, tmp_path / "models")  # The saved state includes that network's.
    monkeypatch.setattr(runtime_model, "MODEL_DIRECTORY", tmp_path / "models")
    restored, _ = create_processor("ccma8")
    with np.load(FIXTURES / "format-1-cnn-state.npz") as saved:
        restore_state(restored, saved)
    pcm_q23 = np.random.RandomState(0).randint(-(2**20), 2**20, (6000, 8)).astype(np.int32)
    uninterrupted, _ = create_processor("ccma8")
    uninterrupted.apply_control(SetChannelMap(uninterrupted.channel_map))
    uninterrupted.process_block(pcm_q23 << 8)
    actual = restored.get_state()
    for key, expected in uninterrupted.get_state().items():
        if key == "direction.tracker.tracks":  # Format 1 had other Kalman filters, but the same scores.
            scores = slice(track_fields.ACTIVITY, track_fields.HOLD_HOPS + 1)
            np.testing.assert_allclose(actual[key][:, scores], expected[:, scores], rtol=1e-9, atol=1e-12)
        elif not key.startswith("direction.steady."):  # Format 1 had no such stage.
            np.testing.assert_allclose(actual[key], expected, rtol=1e-9, atol=1e-12, err_msg=key)


def test_live_frame_reuses_buffers_and_makes_few_python_calls():
    finder = DirectionFinder(ARRAY, False)
    builder = FrameBuilder()
    extractor = TargetExtractor(ARRAY, "mvdr")
    call_counts = []
    results = []
    events = []
    for block_q23 in create_pcm()[: 60 * 512].reshape(60, 512, -1):
        events.clear()
        sys.setprofile(lambda frame, event, argument: events.append(event))
        try:
            result = finder.process_block(block_q23)
            builder.process_block(result.tracks)
            extractor.process_block(block_q23, result)
        finally:
            sys.setprofile(None)
        call_counts.append(events.count("call"))
        results.append(result)
    assert results[-1].peaks is results[0].peaks
    assert np.median(call_counts) <= 16


def test_manifold_matches_plane_wave_geometry():
    manifold = create_manifold(auricle.MicArray("pair", 2, (auricle.Mic(0, (0, 0, 0)), auricle.Mic(1, (0.0686, 0, 0)))))
    direction = compute_unit_vectors(60.0)
    assert manifold.get_advances_s(direction) == pytest.approx([0, 1e-4])
    assert manifold.get_steering_vectors(direction, np.array([2500]))[:, 0] == pytest.approx([1, 1j])
    assert manifold.get_baselines_samples(np.array([[0, 1]])) @ direction == pytest.approx([1e-4 * RATE_HZ])
    assert manifold.get_diffuse_coherence(np.array([0, 2500]))[0, 1] == pytest.approx(
        [1, 0], abs=1e-9
    )  # first zero: 2500 Hz


def test_network_outputs_do_not_depend_on_the_batch_size():
    features_q6 = np.random.default_rng(0).integers(-64, 64, (19, GROUPS, CHANNELS), np.int8)
    batched, single = (
        runtime_model.Network(runtime_model.get_model_path("direction"), (GROUPS, CHANNELS)) for _ in range(2)
    )
    expected = np.concatenate([single.run_inference(hop[None]) for hop in features_q6])
    np.testing.assert_array_equal(batched.run_inference(features_q6), expected)
    np.testing.assert_array_equal(batched.state, single.state)
