"""CPU time, start-up and peak memory of the commands and the API: python benchmarks/speed.py [--long]

A figure is CPU milliseconds per second of audio: a 2 min input less one of 12 s, each the best of two runs.
"""

import argparse
import contextlib
import os
import socket
import subprocess
import sys
import tempfile
import time
import timeit
from collections import defaultdict
from functools import partial
from pathlib import Path

import numpy as np
import soundfile as sf
import soxr

import auricle
from auricle.arrays.loader import format_array_toml
from auricle.constants import HOP_SAMPLES, RATE_HZ
from auricle_training.simulation.corpus import Corpus, load_clips
from suites import UNSEEN_ARRAYS, VOICES_DIRECTORY, SceneGenerator

CLIP_S = 6
SHORT_REPEATS = 2
LONG_REPEATS = 20
INPUTS = [
    ("respeaker-2mic", 48000, "flac"),
    ("respeaker-4mic", 16000, "wav"),
    ("ccma8", 16000, "flac"),
    (UNSEEN_ARRAYS[2], 48000, "wav"),
]
COMMANDS = {
    "locate": "locate {}",
    "track": "track --json {}",
    "extract": "extract {} -o out.wav",
    "extract --all": "extract --all {} -o out.wav",
    "extract --method beam": "extract --method beam {} -o out.wav",
    "extract --method paint": "extract --method paint {} -o out.wav",
    "extract --method pdcw": "extract --method pdcw {} -o out.wav",
    "utterances": "utterances --json {}",
    "events": "events {}",
    "run": "run --input {} --unpaced --no-encryption --udp 127.0.0.1:{port}",
    "validate": "validate {}",
    "validate --report": "validate {} --report out.html",
}
CALLS = {
    "locate": auricle.locate,
    "track": lambda *arguments: list(auricle.track(*arguments)),
    "extract": auricle.extract,
    "separate": auricle.separate,
    "utterances": lambda *arguments: list(auricle.utterances(*arguments)),
}
# Locator is left out: it buffers its input, so one pass may do no work. `locate` times it.
STREAMS = (auricle.Tracker, auricle.Extractor, auricle.Separator, auricle.Segmenter)
# Peak memory is read by the child itself: what the kernel reports to a parent includes the parent's own.
CHILD_SCRIPT = """import sys, pathlib
from auricle.cli.main import main
code = main(sys.argv[1:])
print(pathlib.Path('/proc/self/status').read_text().split('VmHWM:')[1].split()[0], file=sys.stderr)
sys.exit(code)"""


def simulate_conversation(array):
    generator = SceneGenerator(Corpus(load_clips(VOICES_DIRECTORY), []), 0)
    room = next(generator.generate_rooms(1, [array], (0.3, 0.5)))
    return generator.record_scene(
        room,
        [generator.render_talker(response, 0, CLIP_S, CLIP_S) for response in room.sample_responses(2, 2.5, 60)],
        (20, 20),
    ).to_channels()


def write_repeated(path, audio, rate_hz, repeats):
    with sf.SoundFile(path, "w", rate_hz, audio.shape[1], "PCM_16") as file:
        for _ in range(repeats):
            file.write(audio)


def measure_command(command, directory):
    """CPU seconds, wall seconds and peak megabytes."""
    start_s = time.perf_counter()
    start_times = os.times()
    result = subprocess.run(
        [sys.executable, "-c", CHILD_SCRIPT, *command.split()],
        cwd=directory,
        stdout=subprocess.DEVNULL,
        stderr=subprocess.PIPE,
        check=True,
    )
    return (
        sum(os.times()[2:4]) - sum(start_times[2:4]),
        time.perf_counter() - start_s,
        int(result.stderr.split()[-1]) / 1024,
    )


def measure_stream_ms(stream, audio, rate_hz):
    """Pushing one hop at a time, as a live program does."""
    hops = np.array_split(audio, CLIP_S * RATE_HZ // HOP_SAMPLES)
    best_s = np.inf
    for _ in range(5):
        start_s = time.process_time()
        for hop in hops:
            stream.push(hop)
        best_s = min(best_s, time.process_time() - start_s)
    return 1000 * best_s * rate_hz / len(audio)


def measure_call_s(call, *arguments):
    return min(timeit.repeat(lambda: call(*arguments), timer=time.process_time, number=1, repeat=2))


@contextlib.contextmanager
def prepare_inputs(name, rate_hz, suffix, repeat_counts):
    """The array, a clip, files of it repeated, and a function that runs a command on one of those."""
    array = auricle.load_array(name)
    audio = soxr.resample(simulate_conversation(array), RATE_HZ, rate_hz)
    with tempfile.TemporaryDirectory() as directory, socket.socket(type=socket.SOCK_DGRAM) as receiver_socket:
        receiver_socket.bind(("127.0.0.1", 0))
        Path(directory, "a.toml").write_text(format_array_toml(array))
        paths = [Path(directory, f"{repeats}.{suffix}") for repeats in repeat_counts]
        for path, repeats in zip(paths, repeat_counts, strict=True):
            write_repeated(path, audio if repeats else audio[:rate_hz], rate_hz, repeats or 1)

        def measure_best(command, path, run_count):
            line = f"{command.format(path.name, port=receiver_socket.getsockname()[1])} -a a.toml"
            return np.min([measure_command(line, directory) for _ in range(run_count)], axis=0)

        yield array, audio, paths, measure_best


def print_row(cells, is_heading=False):
    print(f"| {' | '.join(cells)} |", flush=True)
    if is_heading:
        print("|---" * len(cells) + "|")


def report_long_inputs():
    print_row(["Command", "Start-up, s", "1 min, MB", "2 h, MB", "2 h, s"], True)
    with prepare_inputs("ccma8", RATE_HZ, "wav", (0, 10, 1200)) as (_, _, paths, measure_best):
        for name in ("locate", "track", "extract", "validate"):
            second_result, minute_result, hours_result = map(partial(measure_best, COMMANDS[name]), paths, (3, 1, 1))
            print_row(
                [
                    name,
                    f"{second_result[1]:.2f}",
                    f"{minute_result[2]:.0f}",
                    f"{hours_result[2]:.0f}",
                    f"{hours_result[1]:.0f}",
                ]
            )


def report_all_inputs(input_count):
    titles = []
    costs_ms = defaultdict(list)
    ms_per_s = 1000 / ((LONG_REPEATS - SHORT_REPEATS) * CLIP_S)
    for name, rate_hz, suffix in INPUTS[:input_count]:
        with prepare_inputs(name, rate_hz, suffix, (SHORT_REPEATS, LONG_REPEATS)) as (
            array,
            audio,
            (short_path, long_path),
            measure_best,
        ):
            titles.append(f"{len(array.mics)} mics, {rate_hz // 1000} kHz {suffix.upper()}")
            for job, command in COMMANDS.items():
                cost_s = measure_best(command, long_path, 2)[0] - measure_best(command, short_path, 2)[0]
                costs_ms[f"`{job}`"].append(cost_s * ms_per_s)
            for job, call in CALLS.items():
                cost_s = measure_call_s(call, long_path, array) - measure_call_s(call, short_path, array)
                costs_ms[f"`{job}()`"].append(cost_s * ms_per_s)
            for stream in STREAMS:
                costs_ms[f"`{stream.__name__}`"].append(measure_stream_ms(stream(array, rate_hz), audio, rate_hz))
    print_row(["Job", *titles], True)
    for job, row in costs_ms.items():
        print_row([job, *(f"{cost_ms:.1f}" for cost_ms in row)])


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--long", action="store_true", help="instead, compare peak memory on a minute and on two hours")
    parser.add_argument("--inputs", type=int, default=len(INPUTS), help="measure only the first N inputs")
    args = parser.parse_args()
    if args.long:
        report_long_inputs()
    else:
        report_all_inputs(args.inputs)


if __name__ == "__main__":
    main()
