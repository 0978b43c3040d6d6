"""Direction accuracy and speed, beside pyroomacoustics' SRP-PHAT and NormMUSIC: python benchmarks/direction.py

The peers are told how many sources there are, and Auricle is not. A miss is over 10°; no answer counts as 90°.
"""

import argparse
import time
from collections import defaultdict
from functools import partial

import numpy as np
import pyroomacoustics as pra
from scipy.optimize import linear_sum_assignment
from scipy.signal import stft

import auricle
from auricle.constants import HOP_S, RATE_HZ
from auricle.direction.cnn import Classifier
from auricle.direction.gcc_matrix import GccMatrix
from auricle.dsp.pcm import PcmInput
from auricle.runtime.model import get_cnn_path
from auricle.util.angles import subtract_angles_deg
from suites import BOARDS, SceneGenerator, add_corpus_options, load_corpus

HIT_DEG = 10


class Auricle:
    def __init__(self, model=None):
        self.model = model

    def locate_sources(self, scene, speech_only=False):
        sources = auricle.locate(scene.to_channels(), scene.array, RATE_HZ, speech_only=speech_only, model=self.model)
        return [source.azimuth_deg for source in sources]

    def track_sources(self, scene):
        frames = auricle.track(scene.to_channels(), scene.array, RATE_HZ, model=self.model)
        return [(frame.time_s, [track.azimuth_deg for track in frame.sources]) for frame in frames]


class BareCnn:
    """The co-prime paper's system by itself, which always gives one answer."""

    def __init__(self, array):
        self.classifier = Classifier(get_cnn_path(array.name), array)

    def _classify_azimuth(self, matrix, correlations_q14):
        return [int(self.classifier.compute_logits(matrix.normalize_matrix_q7(correlations_q14.sum(axis=0))).argmax())]

    def _compute_correlations(self, scene):
        matrix = GccMatrix(scene.array)
        return matrix, matrix.process_block(PcmInput(scene.array, RATE_HZ).process_block(scene.to_channels()))

    def locate_sources(self, scene, speech_only=False):
        return self._classify_azimuth(*self._compute_correlations(scene))

    def track_sources(self, scene):
        """As often, and from as much audio, as the peers."""
        matrix, hops = self._compute_correlations(scene)
        return [(end * HOP_S, self._classify_azimuth(matrix, hops[end - 16 : end])) for end in range(16, len(hops), 8)]


class Pyroomacoustics:
    def __init__(self, algorithm):
        self.algorithm = pra.doa.algorithms[algorithm]

    def _create_estimator(self, scene, count):
        if scene.array.is_flat:
            estimator = self.algorithm(scene.array.positions_m[:, :2].T, RATE_HZ, 512, num_src=count, n_grid=360)
        else:
            grid = {"azimuth": np.radians(np.arange(0, 360, 2)), "colatitude": np.radians(np.arange(30, 121, 15))}
            estimator = self.algorithm(scene.array.positions_m.T, RATE_HZ, 512, num_src=count, dim=3, **grid)

        def estimate_azimuths(spectra):
            estimator.locate_sources(spectra, freq_range=[300, 7000])
            return list(np.degrees(estimator.azimuth_recon[::-1]))

        return estimate_azimuths

    def locate_sources(self, scene, speech_only=False):
        count = int(np.clip(len(scene.voices), 1, len(scene.array.mics) - 1))
        return self._create_estimator(scene, count)(stft(scene.audio.T, nperseg=512)[2])

    def track_sources(self, scene):
        """An answer every 128 ms, from the last 256 ms."""
        estimate_azimuths = self._create_estimator(scene, 1)
        spectra = stft(scene.audio.T, nperseg=512)[2]
        return [
            (end * 256 / RATE_HZ, estimate_azimuths(spectra[..., end - 16 : end]))
            for end in range(16, spectra.shape[2], 8)
        ]


def compute_error_deg(estimates_deg, azimuth_deg):
    return abs(subtract_angles_deg(estimates_deg[0], azimuth_deg)) if estimates_deg else 90


def score_one_source(system, scene, speech_only=False):
    error_deg = compute_error_deg(system.locate_sources(scene, speech_only), scene.azimuths_deg[0])
    return {"mean error, °": error_deg, "missed, %": 100 * (error_deg > HIT_DEG)}


def score_no_source(system, scene, speech_only=False):
    return {"false source, %": 100 * bool(system.locate_sources(scene, speech_only))}


def score_several_sources(system, scene):
    estimates_deg = system.locate_sources(scene)
    is_match = np.abs(subtract_angles_deg(np.array(estimates_deg)[:, None], np.array(scene.azimuths_deg))) <= HIT_DEG
    hit_count = is_match[linear_sum_assignment(is_match, maximize=True)].sum()
    return {"100 - F1": 100 * (1 - 2 * hit_count / (len(estimates_deg) + len(scene.voices)))}


def score_reflections(system, scene):
    return {"reflection reported as a source, %": 100 * (len(system.locate_sources(scene)) > 1)}


def score_turns(system, scene):
    frames = system.track_sources(scene)
    latencies_s = []
    miss_flags = []
    for voice in scene.voices:
        start_s = voice.span.start / RATE_HZ
        end_s = voice.span.stop / RATE_HZ
        turn_frames = [
            (time_s, compute_error_deg(estimates_deg, voice.response.azimuth_deg) > HIT_DEG)
            for time_s, estimates_deg in frames
            if start_s <= time_s < end_s
        ]
        latencies_s.append(next((time_s for time_s, is_miss in turn_frames if not is_miss), end_s) - start_s)
        miss_flags += [is_miss for _, is_miss in turn_frames]
    return {"latency for a new talker, s": np.mean(latencies_s), "time off target, %": 100 * np.mean(miss_flags)}


def score_moving_talker(system, scene):
    errors_deg = np.array(
        [
            compute_error_deg(estimates_deg, scene.path_deg(time_s))
            for time_s, estimates_deg in system.track_sources(scene)
            if time_s > 0.3
        ]
    )
    return {"mean error, °": errors_deg.mean(), "time off target, %": 100 * np.mean(errors_deg > HIT_DEG)}


SUITES = {
    "words": (100, score_one_source),
    "unseen_arrays": (40, score_one_source),
    "events": (40, score_one_source),
    "beside_noise": (60, partial(score_one_source, speech_only=True)),
    "noise_alone": (40, partial(score_no_source, speech_only=True)),
    "fans": (30, score_no_source),
    "groups": (56, score_several_sources),
    "dialogue": (15, score_turns),
    "walking": (10, score_moving_talker),
    "hard_rooms": (100, score_reflections),
}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    add_corpus_options(parser)
    parser.add_argument("--cnn", action="store_true", help="instead, on ccma8 alone, beside the co-prime paper's CNN")
    parser.add_argument("--scenes", type=int, help="the maximum number of scenes in each suite")
    args = parser.parse_args()
    corpus = load_corpus(args)
    boards = [auricle.load_array("ccma8")] if args.cnn else BOARDS
    systems = {"Auricle": Auricle(), "SRP-PHAT": Pyroomacoustics("SRP"), "NormMUSIC": Pyroomacoustics("NormMUSIC")}
    if args.cnn:
        systems = {"default": Auricle(), "--model ccma8": Auricle("ccma8"), "CNN alone": BareCnn(boards[0])}
    auricle.Tracker("ccma8").push(np.zeros((RATE_HZ, 8)))  # Loading the kernels is not part of the timing.
    cpu_s = defaultdict(float)
    audio_s = 0
    print(f"| Suite | Scenes | Figure | {' | '.join(systems)} |\n{'|---' * (3 + len(systems))}|")
    for suite_index, (suite, (default_count, score_scene)) in enumerate(SUITES.items()):
        count = min(default_count, args.scenes or default_count)
        if args.cnn and suite == "unseen_arrays":
            continue
        metrics = defaultdict(lambda: defaultdict(list))
        for scene in getattr(SceneGenerator(corpus, [args.seed, suite_index], boards), f"generate_{suite}")(count):
            audio_s += len(scene.audio) / RATE_HZ
            for name, system in systems.items():
                start_s = time.process_time()
                for metric, value in score_scene(system, scene).items():
                    metrics[metric][name].append(value)
                cpu_s[name] += time.process_time() - start_s
        for metric, values in metrics.items():
            digits = 2 if metric.endswith(" s") else 1
            cells = " | ".join(f"{np.mean(values[name]):.{digits}f}" for name in systems)
            print(f"| {suite} | {count} | {metric} | {cells} |", flush=True)
    print(f"| all | | CPU, ms per second | {' | '.join(f'{1000 * cpu_s[name] / audio_s:.1f}' for name in systems)} |")


if __name__ == "__main__":
    main()
