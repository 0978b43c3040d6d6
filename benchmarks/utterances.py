"""Utterances: python benchmarks/utterances.py detection|words|cpu|memory [--speech DIR]

detection  missed and false utterances, and the delay of their events, on commands over a television and on dialogues
words      word errors for commands over a television; needs the `recogniser` extra, and a transcripts.csv in DIR
cpu        CPU time with 0, 1, 2 and 4 talkers who all speak at once
memory     resident memory over --hours of conversation, published to a subscriber that never reads
"""

import argparse
import resource
import socket
import sys
import time
from collections import defaultdict
from pathlib import Path

import numpy as np

import auricle
from auricle.config import OutputSettings
from auricle.constants import FRAME_SAMPLES, RATE_HZ
from auricle.events import Handlers, UtteranceEnd
from auricle.link import packets
from auricle.processor import ProcessorConfig
from auricle.service import Service
from auricle.sinks.dispatcher import Dispatcher, Sink
from auricle.sources.base import AudioSource
from auricle.util.angles import subtract_angles_deg
from auricle_training.papers.transcripts import load_utterances
from auricle_training.simulation import scenes
from auricle_training.simulation.corpus import load_clips
from auricle_training.trainer.metrics import count_word_errors
from live import find_free_address
from suites import VOICES_DIRECTORY
from utterance_scenes import (
    create_commands,
    create_dialogue,
    create_room,
    mix_conversation,
    sample_phrase,
    trim_silence,
)

TOLERANCE_DEG = 15
MARGIN_SAMPLES = RATE_HZ // 4
MAX_COMMAND_SAMPLES = 5 * RATE_HZ
BASELINE = "steered and segmented by the ground truth"


def print_row(*cells):
    print("| " + " | ".join(map(str, cells)) + " |", flush=True)


def segment_audio(scene):
    """Each utterance, with the input times at which its start and its end were reported."""
    segmenter = auricle.Segmenter(scene.array)
    collector = auricle.UtteranceCollector()
    start_times_s = {}
    for start in range(0, len(scene.audio) + FRAME_SAMPLES, FRAME_SAMPLES):
        block = scene.audio[start : start + FRAME_SAMPLES]
        for event in segmenter.push(block) if len(block) else segmenter.finish():
            start_times_s.setdefault(event.number, segmenter.samples / RATE_HZ)
            if utterance := collector.add_event(event):
                yield utterance, start_times_s[event.number], segmenter.samples / RATE_HZ


def get_overlap_s(utterance, source):
    if abs(subtract_angles_deg(utterance.azimuth_deg, source.response.azimuth_deg)) > TOLERANCE_DEG:
        return 0
    return max(
        min(utterance.end_s, source.span.stop / RATE_HZ) - max(utterance.start_s, source.span.start / RATE_HZ), 0
    )


def measure_detection(args):
    """A phrase is found if one utterance covers 90% of it, and is at most 1.2 s longer."""
    clips = load_clips(args.speech)
    print_row("Scenes", "Phrases", "Missed, %", "False, %", "Start event, s", "End event, s", "Level, dBFS")
    for name in ("commands over a television", "three talkers who overlap"):
        results = defaultdict(list)
        for index in range(args.scenes):
            rng = np.random.default_rng([args.seed, index])
            if "television" in name:
                commands = [sample_phrase(rng, clips, rng.uniform(0.8, 2.2)) for _ in range(3)]
                scene = create_commands(rng, index, commands, clips)
            else:
                scene = create_dialogue(rng, index, clips)
            reports = list(segment_audio(scene))
            sources = [*scene.phrases, *filter(None, [scene.television])]
            results["false"] += [not any(get_overlap_s(report[0], source) for source in sources) for report in reports]
            for phrase in scene.phrases:
                start_s, end_s = phrase.span.start / RATE_HZ, phrase.span.stop / RATE_HZ
                results["missed"].append(True)
                for utterance, start_event_s, end_event_s in reports:
                    excess_s = utterance.end_s - utterance.start_s - (end_s - start_s)
                    if get_overlap_s(utterance, phrase) >= 0.9 * (end_s - start_s) and excess_s <= 1.2:
                        results["missed"][-1] = False
                        results["start"].append(start_event_s - start_s)
                        results["end"].append(end_event_s - end_s)
                        results["level"].append(20 * np.log10(utterance.audio.std()))
        print_row(
            name,
            len(results["missed"]),
            *(f"{100 * np.mean(results[key]):.1f}" for key in ("missed", "false")),
            *(
                "median {:.2f}, 95% under {:.2f}".format(*np.percentile(results[key], [50, 95]))
                for key in ("start", "end")
            ),
            "90% from {:.0f} to {:.0f}".format(*np.percentile(results["level"], [5, 95])),
        )


def measure_words(args):
    recordings = load_utterances(args.speech, sys.maxsize)
    commands = [item for item in recordings if len(item.sound) <= MAX_COMMAND_SAMPLES]
    commands = [commands[index * len(commands) // args.scenes] for index in range(args.scenes)]
    error_counts = defaultdict(list)
    for index, (speaker, words, sound) in enumerate(commands):
        rng = np.random.default_rng([args.seed, index])
        programmes = [item.sound for item in recordings if item.speaker != speaker]
        scene = create_commands(rng, index, [trim_silence(sound)], programmes)
        [phrase] = scene.phrases
        span = slice(phrase.span.start - MARGIN_SAMPLES, phrase.span.stop + MARGIN_SAMPLES)
        utterances = [report[0].audio for report in segment_audio(scene) if get_overlap_s(report[0], phrase)]
        outputs = {"utterances, no flags": np.concatenate([np.zeros(1), *utterances])}
        for condition, options in (
            (BASELINE, {"azimuth_deg": phrase.response.azimuth_deg}),
            ("following, segmented by the ground truth", {}),
            ("following with --prefer-commands, segmented by the ground truth", {"prefer_commands": True}),
        ):
            outputs[condition] = auricle.Extractor(scene.array, **options).push(scene.audio)[span]
        for condition, voice in outputs.items():
            error_counts[condition].append(count_word_errors(words, voice, args.recogniser))
    word_counts = np.array([len(command.words) for command in commands])
    resamples = np.random.default_rng(0).integers(len(commands), size=(10_000, len(commands)))
    print(f"{len(commands)} scenes, {word_counts.sum()} words")
    print_row("Condition", "Word errors, %", f"95% interval of the difference from {BASELINE}")
    for condition, counts in error_counts.items():
        excess_counts = np.subtract(counts, error_counts[BASELINE])[resamples].sum(axis=1)
        interval = np.percentile(100 * excess_counts / word_counts[resamples].sum(axis=1), [2.5, 97.5])
        print_row(condition, f"{100 * sum(counts) / word_counts.sum():.1f}", "{:+.1f} to {:+.1f}".format(*interval))


def measure_cpu(args):
    clips = load_clips(args.speech)
    rng = np.random.default_rng(args.seed)
    room = create_room(rng, 2)
    sample_count = 30 * RATE_HZ
    talkers = []
    for index in range(4):
        speech = np.concatenate([sample_phrase(rng, clips, 3) for _ in range(15)])
        talkers.append(scenes.render_source(room.simulate_response(90 * index), speech, 0, sample_count))
    print(f"{room.array.name}, CPU ms per second of audio")
    print_row("Talkers", "Mean open utterances", "Tracker", "Segmenter")
    for count in (0, 1, 2, 4):
        sources = talkers[:count] or [scenes.render_source(talkers[0].response, np.zeros(1), 0, sample_count)]
        scene = mix_conversation(rng, room, sources)
        open_s = sum(utterance.end_s - utterance.start_s for utterance, *_ in segment_audio(scene))
        cells = []
        for stream_type in (auricle.Tracker, auricle.Segmenter):
            durations_s = []
            for _ in range(3):
                stream = stream_type(scene.array)
                start_s = time.thread_time()
                for start in range(0, sample_count, FRAME_SAMPLES):
                    stream.push(scene.audio[start : start + FRAME_SAMPLES])
                durations_s.append(time.thread_time() - start_s)
            cells.append(f"{1000 * min(durations_s) * RATE_HZ / sample_count:.1f}")
        print_row(count, f"{open_s * RATE_HZ / sample_count:.1f}", *cells)


class RepeatedConversations(AudioSource, Sink):
    """Plays `clips` in turn, renews the subscription of a socket that is never read, and reports the memory."""

    rate_hz = RATE_HZ
    is_live = False

    def __init__(self, clips, hours, subscriber):
        self._clips = clips
        self._hours = hours
        self._subscriber = subscriber
        self._utterance_count = 0

    def get_handlers(self) -> Handlers:
        return {UtteranceEnd: self._count_utterance}

    def _count_utterance(self, end):
        self._utterance_count += 1

    def __iter__(self):
        command = packets.encode_command(packets.Command(packets.Streams.UTTERANCES, 0, None))
        print_row("Hours", "Utterances", "Resident memory, MB")
        sequence = sample_count = 0
        for report_hours in self._hours * np.arange(1, 9) / 8:
            while sample_count < report_hours * 3600 * RATE_HZ:
                sequence += 1
                self._subscriber.send(packets.encode_packet(packets.PacketKind.COMMAND, 1, sequence, 0, command))
                clip = self._clips[sequence % len(self._clips)]
                sample_count += len(clip)
                yield from np.array_split(clip, 8)
            resident_mb = int(Path("/proc/self/statm").read_text().split()[1]) * resource.getpagesize() / 2**20
            print_row(f"{report_hours:g}", self._utterance_count, f"{resident_mb:.1f}")


def measure_memory(args):
    clips = load_clips(args.speech)
    dialogues = [create_dialogue(np.random.default_rng([args.seed, index]), 1, clips) for index in range(7)]
    address = find_free_address()
    settings = OutputSettings(serve=address, no_encryption=True)
    with Dispatcher(settings, dialogues[0].array) as dispatcher, socket.socket(type=socket.SOCK_DGRAM) as subscriber:
        subscriber.connect(("127.0.0.1", int(address.split(":")[1])))
        source = RepeatedConversations([dialogue.audio for dialogue in dialogues], args.hours, subscriber)
        service = Service(ProcessorConfig(dialogues[0].array), source, dispatcher)
        dispatcher.open_sinks()
        dispatcher.add_sink(source)
        service.run()


def main():
    measures = {"detection": measure_detection, "words": measure_words, "cpu": measure_cpu, "memory": measure_memory}
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("measure", choices=measures)
    parser.add_argument("--speech", type=Path, default=VOICES_DIRECTORY, help="a directory of speech")
    parser.add_argument("--recogniser", default="openai/whisper-tiny", help="a model on huggingface.co")
    parser.add_argument("--scenes", type=int, default=24)
    parser.add_argument("--hours", type=float, default=8)
    parser.add_argument("--seed", type=int, default=0)
    args = parser.parse_args()
    measures[args.measure](args)


if __name__ == "__main__":
    main()
