"""Training examples for the mask network.

Its features depend on its own earlier masks, through the MVDR filters. So scenes are played through the
edge's extractor with an already trained model.
"""

from pathlib import Path
from typing import NamedTuple

import numpy as np
from numpy.random import Generator

from auricle.constants import HOP_SAMPLES
from auricle.extraction.mvdr.beams import BEAMS
from auricle.extraction.mvdr.extractor import WINDOW, MaskedMvdr
from auricle.extraction.mvdr.features import BINS, CELL_OF_BIN, CHANNELS, FRAME_SAMPLES, GROUPS
from auricle_training.simulation import scenes, sounds, voices
from auricle_training.simulation.corpus import Corpus
from auricle_training.simulation.geometries import sample_room
from auricle_training.simulation.responses import SourceResponse
from auricle_training.simulation.rooms import Room

HOPS = 144
_EXAMPLES_PER_SCENE = 2  # One before the filters converge, and one after.
_SCENES_PER_ROOM = 2
_EARLY_SAMPLES = 400  # Echoes within 25 ms fall in the same frame as their source, and belong to the target.
_STEERING_HOPS = 12  # between updates of the look direction, for a talker who walks
_CELL_STARTS = np.flatnonzero(np.diff(CELL_OF_BIN, prepend=-1))


class MaskExample(NamedTuple):
    """Spectra are scaled so that the first mic has unit power per frame."""

    features_q6: np.ndarray  # (HOPS, GROUPS, CHANNELS)
    beams: np.ndarray  # (HOPS, BEAMS, 2, BINS)
    direct: np.ndarray  # (HOPS, 2, BINS): the target's direct path at the first mic
    mask: np.ndarray  # (HOPS, CELLS): the share of the first mic's power that is the target and its early echoes
    loudness: np.ndarray  # (HOPS, CELLS): how much each cell matters


def generate_mask_examples(rng: Generator, corpus: Corpus, model: Path | None = None) -> list[MaskExample]:
    # A network trained only on imperfect rooms distorts very clean speech.
    is_perfect = rng.random() < 0.1
    rt60_s = rng.uniform(0.18, 0.75) if rng.random() < 0.9 else sounds.sample_log_uniform(rng, 0.06, 1.1)
    room = sample_room(rng, sounds.sample_log_uniform(rng, 0.008, 0.25) if is_perfect else rt60_s)
    if is_perfect:
        room.remove_imperfections()
    responses = room.sample_responses(4, max_distance_m=rng.uniform(2, 3.5), min_separation_deg=32)
    attenuation_db = rng.uniform(0, 60, _SCENES_PER_ROOM) * (is_perfect or rng.random() < 0.05)
    return [
        example
        for db in attenuation_db
        for example in _generate_scene_examples(rng, corpus, room, responses, model, db)
    ]


def _sample_sources(
    rng: Generator, corpus: Corpus, responses: list[SourceResponse], length: int, attenuation_db: float
) -> list[scenes.SceneSource]:
    """The target first. One that starts late or stops early teaches the network silence."""
    is_late = rng.random() < 0.4
    start = int(rng.uniform(0.03, 0.6) * length) * is_late
    samples = length - start if rng.random() < 0.85 else int(rng.uniform(0.25, 0.6) * length)
    sources = [scenes.render_source(responses[0], voices.sample_voice(rng, corpus.speech, samples), start, length)]
    interferer_count = rng.choice(4, p=[0.12, 0.52, 0.16, 0.2])
    interference_db = rng.normal(-1, 4) - attenuation_db * rng.random()
    for response in responses[1 : 1 + interferer_count]:
        start = int(rng.uniform(0, 0.7) * length) * (rng.random() < 0.2)
        is_speech = rng.random() < (0.35 if is_late and interferer_count == 1 else 0.75)
        sound = (
            voices.sample_voice(rng, corpus.speech, length - start)
            if is_speech
            else scenes.sample_any_noise(rng, corpus, length - start)
        )
        sources.append(
            scenes.render_source(
                response, sound, start, length, interference_db - 10 * np.log10(interferer_count), is_speech
            )
        )
    return sources


def _sample_look_directions(
    rng: Generator, sources: list[scenes.SceneSource], responses: list[SourceResponse]
) -> dict[int, tuple[float, float, bool]]:
    """Look directions by hop: coarse until the target is detected, and then within about 2°.

    Before a late talker is found, the beam may point at silence or noise, which must be suppressed.
    """
    response = sources[0].response
    first = sources[0].span.start // HOP_SAMPLES
    false_targets = [source.response for source in sources if not source.is_speech] or responses[len(sources) :]
    look_directions = {}
    switch_hop = 0
    if first and false_targets and rng.random() < 0.7:
        look_directions[0] = false_targets[0].azimuth_deg + rng.normal(0, 3), abs(false_targets[0].elevation_deg), True
        first = switch_hop = first + int(sounds.sample_log_uniform(rng, 1, 30))
    azimuths_deg = response.get_azimuths_deg(np.arange(len(sources[0].dry) // HOP_SAMPLES) * HOP_SAMPLES)
    look_directions[switch_hop] = azimuths_deg[first] + rng.normal(0, 6) * (rng.random() < 0.4), 15, True
    error_deg = rng.normal(0, sounds.sample_log_uniform(rng, 0.4, 4), 2) * [1, 3]
    detection_hop = first + int(sounds.sample_log_uniform(rng, 3, 60))
    elevation_deg = response.elevation_deg + error_deg[1]
    step_hops = _STEERING_HOPS if np.ptp(azimuths_deg) else len(azimuths_deg)
    return look_directions | {
        hop: (azimuths_deg[hop] + error_deg[0], elevation_deg, False)
        for hop in range(detection_hop, len(azimuths_deg), step_hops)
    }


def _generate_scene_examples(
    rng: Generator,
    corpus: Corpus,
    room: Room,
    responses: list[SourceResponse],
    model: Path | None,
    attenuation_db: float,
) -> list[MaskExample]:
    """The noise is `attenuation_db` under its usual level, and the other sources up to as much."""
    hops = _EXAMPLES_PER_SCENE * HOPS
    responses = [responses[n] for n in rng.permutation(len(responses))]
    responses[0] = scenes.sample_talker_response(rng, room, responses[0], hops * HOP_SAMPLES)
    sources = _sample_sources(rng, corpus, responses, hops * HOP_SAMPLES, attenuation_db)
    target = sources[0]
    snr_db = rng.uniform(12, 35) if rng.random() < 0.8 else rng.uniform(0, 12)
    mix = scenes.generate_background(
        rng, room, hops * HOP_SAMPLES, snr_db + attenuation_db, rng.uniform(-60, -35) - attenuation_db
    )
    for source in sources:
        mix += source.image
    pcm_q23, gain = scenes.quantize_audio(scenes.augment_audio(rng, mix), rng.uniform(-40, 0))

    extractor = MaskedMvdr(room.array, model)
    features_q6 = np.empty((hops, GROUPS, CHANNELS), np.int8)
    beams = np.empty((hops, BEAMS, 2, BINS), np.float32)
    look_directions = _sample_look_directions(rng, sources, responses)
    for hop in range(hops):
        if hop in look_directions:
            extractor.set_look_direction(*look_directions[hop])
        extractor.process_block(pcm_q23[hop * HOP_SAMPLES : (hop + 1) * HOP_SAMPLES])
        features_q6[hop] = extractor.features_q6[0]
        beams[hop] = extractor.state.beams

    target_hop = max(hop for hop, (*_, is_new) in look_directions.items() if is_new)
    direct, target_power, power = compute_targets(target, mix[0], target_hop)
    scale = np.float32(1 / np.sqrt(power.sum(axis=1).mean()))
    scene_example = MaskExample(
        features_q6,
        beams * np.float32(scale * FRAME_SAMPLES / gain),
        direct * scale,
        target_power / power,
        compute_loudness(power),
    )
    return [
        MaskExample(*(field[n * HOPS : (n + 1) * HOPS] for field in scene_example)) for n in range(_EXAMPLES_PER_SCENE)
    ]


def compute_targets(
    speaker: scenes.SceneSource, first_mic: np.ndarray, target_hop: int
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The direct path as (hops, 2, BINS), then the target's power and the total power as (hops, CELLS).

    Before `target_hop`, the beam points elsewhere and the speaker counts as interference.
    """
    early_signal = speaker.response.convolve_direct(speaker.dry, _EARLY_SAMPLES)
    direct, target, residual = (
        scenes.compute_spectrogram(sound, WINDOW)
        for sound in (speaker.response.convolve_direct(speaker.dry), early_signal, first_mic - early_signal)
    )
    residual[:target_hop] += target[:target_hop]
    direct[:target_hop] = target[:target_hop] = 0
    target_power, residual_power = (np.add.reduceat(np.abs(x) ** 2, _CELL_STARTS, axis=1) for x in (target, residual))
    return np.stack([direct.real, direct.imag], axis=1), target_power, target_power + residual_power + np.float32(1e-20)


def compute_loudness(power: np.ndarray) -> np.ndarray:
    loudness = (power / power.mean(axis=0)) ** 0.35 * power.mean(axis=0) ** 0.1
    return loudness / loudness.mean()
