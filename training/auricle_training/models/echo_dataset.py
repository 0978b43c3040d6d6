"""Training examples for the echo-aware networks: excerpts of scenes behind the edge's own canceller."""

from collections.abc import Iterator
from pathlib import Path

import numpy as np
from numpy.random import Generator

from auricle.constants import HOP_SAMPLES
from auricle.direction import features as direction_features
from auricle.direction.finder import FrontEnd
from auricle.direction.grid import Grid
from auricle.dsp.echo_features import EchoFeatureExtractor, EchoFrames
from auricle.dsp.phat import whiten_spectra
from auricle.extraction.mvdr import features as mask_features
from auricle.extraction.mvdr.beams import BEAMS
from auricle.extraction.mvdr.extractor import MaskedMvdr
from auricle.util.angles import subtract_angles_deg
from auricle_training.models import direction_dataset as direction
from auricle_training.models import mask_dataset as mask
from auricle_training.models.direction_dataset import HOPS, DirectionExample
from auricle_training.models.direction_targets import TableSize, TrainingGrid
from auricle_training.models.mask_dataset import MaskExample
from auricle_training.simulation.corpus import Corpus
from auricle_training.simulation.echo_scenes import (
    EchoRoom,
    EchoScene,
    cancel_echo,
    create_echo_room,
    create_echo_scene,
)
from auricle_training.simulation.sounds import sample_log_uniform

_LEAD_HOPS = 96  # Playback starts within these.
_MIN_ACTIVE_HOPS = 36
_NO_ECHO_Q6 = -127  # the appended features of hops on which the edge does not run the echo-aware network


def _iterate_scenes(
    rng: Generator, corpus: Corpus, echo_room: EchoRoom
) -> Iterator[tuple[EchoScene, np.ndarray, EchoFrames, list[slice]]]:
    """Yields each scene, the canceller's output, its residual, and the hops to train on.

    A long scene shows a converged filter, and a short one the start of playback. In the last, nothing has an echo.
    """
    for excerpt_count, has_echo in ((rng.integers(4, 7), True), (rng.integers(1, 4), True), (1, False)):
        hop_count = _LEAD_HOPS + HOPS * int(excerpt_count)
        scene = create_echo_scene(rng, corpus, echo_room, hop_count, has_echo)
        output_q23, echo = cancel_echo(scene)
        if echo:
            # The first excerpt starts where the edge starts the network, whose state is zero then too.
            is_active = np.array([frame is not None for frame in echo])
            starts = range(int(is_active.argmax()), hop_count - HOPS + 1, HOPS)
            excerpts = [slice(start, start + HOPS) for start in starts]
            yield scene, output_q23, echo, [hops for hops in excerpts if is_active[hops].sum() >= _MIN_ACTIVE_HOPS]


def _compute_group_power(sound: np.ndarray) -> np.ndarray:
    power = direction.compute_power_spectrogram(sound)
    return power.reshape(len(power), direction_features.GROUPS, -1).sum(axis=2)


def generate_echo_direction_examples(rng: Generator, corpus: Corpus) -> list[DirectionExample]:
    echo_room = create_echo_room(rng)
    grid = Grid(echo_room.room.array)
    training_grid = TrainingGrid(
        rng, grid, [response.elevation_deg for response in echo_room.source_responses], TableSize()
    )
    extractor = EchoFeatureExtractor(np.arange(direction_features.BINS), direction_features.CHANNELS)
    examples = []
    for scene, output_q23, echo, excerpts in _iterate_scenes(rng, corpus, echo_room):
        front_end = FrontEnd(grid)
        whitened = whiten_spectra(front_end.stft.process_block(output_q23))
        base_q6, cross_q13 = front_end.process_spectra(whitened)
        features_q6 = np.full((len(base_q6), *extractor.features_q6.shape[1:]), _NO_ECHO_Q6, np.int8)
        features_q6[..., : base_q6.shape[2]] = base_q6
        for hop, frame in enumerate(echo):
            if frame:
                extractor.append_features(base_q6[hop], whitened.phasors_q14[hop], whitened.levels_q8[hop], frame)
                features_q6[hop] = extractor.features_q6[0]

        output = (output_q23[:, 0] / scene.gain).astype(np.float32)
        speech = np.sum([source.image[0] for source in scene.sources if source.is_speech], axis=0)
        speech_power = _compute_group_power(speech)
        speech_fraction = speech_power / (speech_power + _compute_group_power(output - speech) + np.float32(1e-20))
        # A source that the residual echo masks in every band cannot be detected, and must not be guessed.
        output_power = _compute_group_power(output)
        activities = [
            direction.compute_activity(source)
            & direction.apply_hangover(
                (2 * _compute_group_power(source.image[0]) > output_power).sum(axis=1) > 1, direction.RECENT_HOPS
            )
            for source in scene.sources
        ]
        labels = [
            direction.create_source_label(source.response, activity, source.is_speech)
            for source, activity in zip(scene.sources, activities, strict=True)
        ]
        # The loudspeaker is listed as a source that is never active.
        labels.append(direction.create_source_label(scene.loudspeaker, np.zeros(len(base_q6)), is_speech=False))
        examples += [
            direction.create_example(training_grid, features_q6, cross_q13, labels, speech_fraction, hops)
            for hops in excerpts
        ]
    return examples


def _schedule_look_directions(rng: Generator, scene: EchoScene) -> tuple[dict[int, tuple[float, float, bool]], int]:
    """The arguments of `set_look_direction` by hop, and the first hop in which the talker is the target.

    Until the talker is detected, the beam points at the loudspeaker, at nothing, or already at the talker.
    """
    talker = scene.sources[0].response
    onset_hop = scene.sources[0].span.start // HOP_SAMPLES
    schedule: dict[int, tuple[float, float, bool]] = {}
    target_hop = 0
    idle_deg = scene.loudspeaker.azimuth_deg + rng.normal(0, 4) if rng.random() < 0.4 else rng.uniform(0, 360)
    is_clear = all(
        abs(subtract_angles_deg(idle_deg, source.response.azimuth_deg)) > 25
        for source in scene.sources
        if source.is_speech
    )
    if onset_hop and is_clear and rng.random() < 0.8:
        schedule[0] = idle_deg, float(rng.choice([15, abs(scene.loudspeaker.elevation_deg)])), True
        onset_hop = target_hop = onset_hop + int(sample_log_uniform(rng, 2, 30))
    schedule[target_hop] = talker.azimuth_deg + rng.normal(0, 6) * (rng.random() < 0.4), 15, True
    error_deg = rng.normal(0, sample_log_uniform(rng, 0.4, 4), 2) * [1, 3]
    refined = talker.azimuth_deg + error_deg[0], talker.elevation_deg + error_deg[1], False
    return schedule | {onset_hop + int(sample_log_uniform(rng, 3, 60)): refined}, target_hop


def generate_echo_mask_examples(rng: Generator, corpus: Corpus, model: Path | None = None) -> list[MaskExample]:
    """Spectra are scaled so that the talker has unit power per frame while speaking."""
    echo_room = create_echo_room(rng)
    examples = []
    for scene, output_q23, echo, excerpts in _iterate_scenes(rng, corpus, echo_room):
        hop_count = len(echo)
        extractor = MaskedMvdr(echo_room.room.array, model, has_echo=True)
        echo_network = extractor.echo_network
        assert echo_network
        echo_network.set_frames(echo)
        features_q6 = np.full((hop_count, *echo_network.echo_features_q6.shape[1:]), _NO_ECHO_Q6, np.int8)
        beams = np.empty((hop_count, BEAMS, 2, mask_features.BINS), np.float32)
        schedule, target_hop = _schedule_look_directions(rng, scene)
        for hop in range(hop_count):
            if hop in schedule:
                extractor.set_look_direction(*schedule[hop])
            extractor.process_block(output_q23[hop * HOP_SAMPLES : (hop + 1) * HOP_SAMPLES])
            hop_features_q6 = (echo_network.echo_features_q6 if echo[hop] else extractor.features_q6)[0]
            features_q6[hop, :, : hop_features_q6.shape[1]] = hop_features_q6
            beams[hop] = extractor.state.beams

        direct, target_power, power = mask.compute_targets(scene.sources[0], output_q23[:, 0] / scene.gain, target_hop)
        scale = np.float32(2 / mask_features.FRAME_SAMPLES)  # by Parseval's theorem, for a square-root Hann window
        examples += [
            MaskExample(
                features_q6[hops],
                beams[hops] * np.float32(scale * mask_features.FRAME_SAMPLES / scene.gain),
                direct[hops] * scale,
                target_power[hops] / power[hops],
                mask.compute_loudness(power[hops]),
            )
            for hops in excerpts
        ]
    return examples
