import json
import subprocess

import numpy as np
import pytest
import soundfile as sf

import auricle
from auricle.direction.features import CHANNELS, GROUPS
from auricle.direction.finder import FrontEnd
from auricle.direction.grid import Grid
from auricle.runtime.model import Network, get_model_path
from auricle_training.trainer.labelled_clips import load_labelled_clips, split_clips
from support.environment import AURICLE
from support.simulation import (
    RATE_HZ,
    compute_distance_deg,
    load_voice,
    pad_signal,
    simulate_plane_wave,
    simulate_recording,
    simulate_talker,
    synthesize_chirps,
)

USB = "respeaker-usb"


def take(azimuth_deg, name="ljspeech-1"):
    """A talker, or nobody, beside a machine that always chirps at 200°."""
    speech = simulate_plane_wave(USB, pad_signal(load_voice(name), 0.2, 2.5), azimuth_deg or 0) * (
        azimuth_deg is not None
    )
    return simulate_recording(speech + simulate_plane_wave(USB, synthesize_chirps(2.5), 200), 20, seed=azimuth_deg or 0)


@pytest.mark.heavy
def test_tuning_suppresses_a_labelled_noise(tmp_path):
    azimuths_deg = [10, 40, None, 70, 100, None, 130, 260, None, 290, 320, 350]
    for n, azimuth_deg in enumerate(azimuths_deg):
        sf.write(tmp_path / f"{n}.wav", take(azimuth_deg, ("john-1", "cori-1")[n % 2]), RATE_HZ)
    (tmp_path / "labels.csv").write_text("file,azimuth\n" + "".join(f"{n},{a}\n" for n, a in enumerate(azimuths_deg)))
    command = [*AURICLE, "tune", tmp_path, "-a", USB, "--effort", "0.15", "--json", "-o", tmp_path / "out"]
    result = subprocess.run(command, capture_output=True, text=True)
    assert result.returncode == 0, result.stderr
    outcome = json.loads(result.stdout)
    assert outcome["before"]["false_alarms"] > outcome["after"]["false_alarms"]
    assert len(auricle.locate(take(85), USB, RATE_HZ)) == 2
    for model in (tmp_path / "out", tmp_path / "out/direction.tflite"):
        (source,) = auricle.locate(take(85), USB, RATE_HZ, model=model)
        assert (compute_distance_deg(source.azimuth_deg, 85) < 3, source.speech > 0.8) == (True, True)


def test_weights_loaded_from_the_int8_model_give_its_outputs():
    from auricle_training.models.direction_network import DirectionNetwork
    from auricle_training.models.int8_weights import load_int8_weights
    from auricle_training.models.layers import delay_hops

    pcm_q23 = np.rint(simulate_talker("ccma8", 30) * 2**23).astype(np.int32)
    features_q6, _ = FrontEnd(Grid(auricle.load_array("ccma8"))).process_block(pcm_q23)
    shipped = Network(get_model_path("direction"), (GROUPS, CHANNELS))
    network = DirectionNetwork()
    network.build((GROUPS, CHANNELS))
    load_int8_weights(network, get_model_path("direction"))
    features = features_q6[None].astype(np.float32) / 64
    floats = np.clip(network.forward(features, delay_hops)[0], *network.output_range)
    assert np.abs(floats - shipped.dequantize_outputs(shipped.run_inference(features_q6))).mean() < 0.2


def test_overlapping_spans_are_cut_apart_and_none_is_on_both_sides(tmp_path):
    sf.write(tmp_path / "long.wav", audio := simulate_recording(np.zeros((40 * RATE_HZ, 6)), 0), RATE_HZ, "PCM_24")
    rows = ["0,3,10", "2,4,90", "5,23,none", "23,23.2,50", *(f"{n},{n + 1},{n}" for n in range(30, 45, 2))]
    (tmp_path / "labels.csv").write_text("\n".join(["start,end,azimuth", *rows]))
    clips = load_labelled_clips(tmp_path, auricle.load_array(USB), None)
    expected = [(2, (10,)), (1, (10, 90)), (1, (90,)), *[(6, ())] * 3, *((1, (n,)) for n in range(30, 40, 2))]
    assert [(len(clip.pcm_q23) / RATE_HZ, clip.azimuths_deg) for clip in clips] == expected
    assert np.abs(clips[1].pcm_q23 / 2**23 - audio[2 * RATE_HZ : 3 * RATE_HZ, 1:5]).max() < 1e-6
    for seed in range(5):
        training, validation_clips = ({clip.span for clip in part} for part in split_clips(clips, seed))
        assert (len(training), len(validation_clips), training & validation_clips) == (6, 3, set())


@pytest.mark.parametrize(
    ("labels", "expected_message"), [("file,azimuth\na,10\n", "tuning needs 8"), (None, "No such file")]
)
def test_insufficient_tuning_data_is_reported(cli, tmp_path, labels, expected_message):
    sf.write(tmp_path / "a.wav", simulate_talker(USB, 10), RATE_HZ)
    if labels:
        (tmp_path / "labels.csv").write_text(labels)
    result = cli("tune", tmp_path, "-a", USB, "-o", tmp_path / "out")
    assert (result.returncode, expected_message in result.stderr, (tmp_path / "out").exists()) == (2, True, False)


def test_blending_interpolates_toward_the_base_model():
    from auricle_training.models.direction_network import DirectionNetwork
    from auricle_training.models.int8_weights import blend_int8_weights, load_int8_weights

    network = DirectionNetwork()
    network.build((GROUPS, CHANNELS))
    load_int8_weights(network, get_model_path("direction"))
    base_weights = network.get_weights()
    network.set_weights([weights + 1 for weights in base_weights])
    blend_int8_weights(network, get_model_path("direction"), 0.7)
    for weights, base in zip(network.get_weights(), base_weights, strict=True):
        np.testing.assert_allclose(weights - base, 0.3, atol=1e-5)
