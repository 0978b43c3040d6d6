"""Scenes in which a loudspeaker near the array plays, as the edge's echo canceller passes them on."""

from typing import NamedTuple

import numpy as np
from numpy.random import Generator

from auricle.constants import HOP_SAMPLES, RATE_HZ
from auricle.dsp.echo_features import EchoFrames
from auricle.echo.canceller import EchoCanceller
from auricle.echo.residual import ResidualEchoAnalyzer
from auricle_training.simulation import loudspeakers, scenes, voices
from auricle_training.simulation.corpus import Corpus
from auricle_training.simulation.geometries import sample_room
from auricle_training.simulation.responses import SourceResponse
from auricle_training.simulation.rooms import Room
from auricle_training.simulation.sounds import sample_log_uniform, synthesize_blasts, synthesize_motor


class EchoRoom(NamedTuple):
    room: Room
    source_responses: list[SourceResponse]  # three, for talkers and noises
    loudspeaker_responses: list[SourceResponse]  # two: a stereo pair, or one loudspeaker before and after it moves


class EchoScene(NamedTuple):
    """Levels are relative to the first talker, who has unit power at the first mic."""

    sources: list[scenes.SceneSource]  # the near end; the first is a talker
    loudspeaker: SourceResponse
    mics_q23: np.ndarray  # (samples, mics), before the canceller
    reference_q23: np.ndarray  # (samples, 1 or 2)
    gain: float  # from the scene's levels to Q23


def create_echo_room(rng: Generator) -> EchoRoom:
    rt60_s = rng.uniform(0.2, 0.8) if rng.random() < 0.9 else sample_log_uniform(rng, 0.06, 1.1)
    room = sample_room(rng, rt60_s)
    distance_m = room.array.aperture_m / 2 + (
        sample_log_uniform(rng, 0.03, 0.5) if rng.random() < 0.9 else rng.uniform(0.5, 2)
    )
    azimuth_deg, elevation_deg = rng.uniform(0, 360), rng.uniform(-70, 20) * rng.random()
    responses = [
        room.simulate_response(azimuth_deg + offset_deg, elevation_deg, distance_m)
        for offset_deg in (0, sample_log_uniform(rng, 3, 90))
    ]
    return EchoRoom(room, room.sample_responses(3, max_distance_m=rng.uniform(2, 4), min_separation_deg=32), responses)


def _create_sources(
    rng: Generator, corpus: Corpus, responses: list[SourceResponse], sample_count: int, latest_onset: float
) -> list[scenes.SceneSource]:
    """`latest_onset` is a fraction of `sample_count`."""

    def create_utterance(response: SourceResponse, level_db: float) -> scenes.SceneSource:
        start = int(rng.uniform(0.1, latest_onset) * sample_count) * (rng.random() < 0.85)
        duration_samples = int(rng.uniform(0.25, 0.75) * sample_count)
        speech = voices.sample_voice(rng, corpus.speech, duration_samples)
        return scenes.render_source(response, speech, start, sample_count, level_db)

    first, second, third = (responses[index] for index in rng.permutation(3))
    sources = [create_utterance(first, 0)]
    if rng.random() < 0.25:
        sources.append(create_utterance(second, rng.normal(-1, 4)))
    if rng.random() < 0.45:
        start = int(rng.uniform(0, 0.7) * sample_count) * (rng.random() < 0.5)
        noise_samples = int(rng.uniform(0.3, 1) * sample_count)
        # A robot's motors often run while it speaks.
        if rng.random() < 0.25:
            noise = (synthesize_motor if rng.random() < 0.5 else synthesize_blasts)(rng, noise_samples)
        else:
            noise = scenes.sample_any_noise(rng, corpus, noise_samples)
        sources.append(scenes.render_source(third, noise, start, sample_count, rng.uniform(-15, 2), is_speech=False))
    return sources


def simulate_echo(rng: Generator, reference: np.ndarray, responses: list[SourceResponse]) -> np.ndarray:
    """(mics, samples), at about unit power, from `reference` as (channels, samples)."""
    sample_count = reference.shape[1]
    delay_samples = int(rng.choice([0.003, 0.2, 0.48], p=[0.45, 0.4, 0.15]) * rng.random() * RATE_HZ)
    drift_ppm = rng.uniform(-200, 200) * rng.random() * (rng.random() < 0.25)
    radiated = [
        loudspeakers.apply_latency(loudspeakers.simulate_loudspeaker(rng, channel), delay_samples, drift_ppm)
        for channel in reference
    ]
    change_index = int(rng.uniform(0.3, 0.9) * sample_count)
    ramp = ((np.arange(sample_count, dtype=np.float32) - change_index) / sample_log_uniform(rng, 100, 16000)).clip(0, 1)
    change = rng.choice(["none", "volume", "mute", "path"], p=[0.76, 0.1, 0.03, 0.11])
    if change in ("volume", "mute"):
        final_gain = 0 if change == "mute" else sample_log_uniform(rng, 0.25, 3)
        radiated = [sound * (1 + ramp * (final_gain - 1)) for sound in radiated]
    elif change == "path" and len(radiated) == 1:
        radiated = [radiated[0] * (1 - ramp), radiated[0] * ramp]
    echo = np.sum([response.convolve(sound) for response, sound in zip(responses, radiated, strict=False)], axis=0)
    return echo / (echo[0].std() + 1e-9)


def create_echo_scene(
    rng: Generator, corpus: Corpus, echo_room: EchoRoom, hop_count: int, has_echo: bool = True
) -> EchoScene:
    """Playback starts within 1.5 s. Without `has_echo`, the loudspeaker is muted or the reference is unrelated."""
    sample_count = hop_count * HOP_SAMPLES
    # The canceller dismisses a reference without echo within 0.64 s, so the talker must start early to overlap it.
    sources = _create_sources(rng, corpus, echo_room.source_responses, sample_count, 0.7 if has_echo else 0.3)
    start = int(rng.uniform(0, 1.5) * RATE_HZ) * (rng.random() < 0.7)
    playback = loudspeakers.create_playback(rng, corpus, sample_count - start)
    channels = [playback]
    if rng.random() < 0.1:
        side = loudspeakers.synthesize_music(rng, len(playback)) * np.float32(sample_log_uniform(rng, 0.03, 0.7))
        channels = [playback + side, playback - side]
    reference = np.pad(channels, ((0, 0), (start, 0)))

    snr_db = rng.uniform(12, 40) if rng.random() < 0.85 else rng.uniform(3, 60)
    mix = scenes.generate_background(rng, echo_room.room, sample_count, snr_db, -snr_db - rng.uniform(5, 30))
    for source in sources:
        mix += source.image
    responses = [echo_room.loudspeaker_responses[index] for index in rng.permutation(2)]
    if has_echo:
        echo_db = rng.uniform(8, 28) if rng.random() < 0.65 else rng.uniform(-5, 35)
        mix += simulate_echo(rng, reference, responses) * np.float32(10 ** (echo_db / 20))
    if rng.random() < 0.03:  # The microphones clip.
        limit = np.abs(mix).max() * rng.uniform(0.5, 0.9)
        mix = mix.clip(-limit, limit)
    mics_q23, gain = scenes.quantize_audio(mix, rng.uniform(-25, 0))
    if rng.random() < 0.4:
        mics_q23 = mics_q23 & ~255  # 16 bits
    if rng.random() < 0.2:  # an analog loopback
        reference = reference + rng.standard_normal(reference.shape, np.float32) * sample_log_uniform(rng, 1e-4, 3e-3)
    return EchoScene(sources, responses[0], mics_q23, scenes.quantize_audio(reference, rng.uniform(-20, 0))[0], gain)


def cancel_echo(scene: EchoScene) -> tuple[np.ndarray, EchoFrames | None]:
    """The canceller's output as (samples, mics) in Q23, and the description of its residual."""
    mic_count = scene.mics_q23.shape[1]
    block = EchoCanceller(mic_count, scene.reference_q23.shape[1]).process_block(scene.mics_q23, scene.reference_q23)
    return block.mics_q23 if block else scene.mics_q23, ResidualEchoAnalyzer(mic_count).process_block(block)
