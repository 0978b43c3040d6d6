"""Utterances from audio: their boundaries, their voices, and the command that lists them."""

import itertools
import json
import tracemalloc

import numpy as np
import pytest
import soundfile as sf
from pystoi import stoi

import auricle
from auricle.events import UTTERANCE_EVENT_TYPES, Track, UtteranceAudio, UtteranceEnd, UtteranceStart
from auricle.extraction.mvdr.extractor import MaskedMvdr
from auricle.sources.base import Dropout
from auricle.speech.endpointer import MAX_UTTERANCE_S, Endpointer
from auricle.speech.stationarity import StationarityDetector
from support.live import HEX_ARRAY
from support.service import ListSource, create_service
from support.simulation import (
    RATE_HZ,
    compute_distance_deg,
    load_voice,
    pad_signal,
    simulate_plane_wave,
    simulate_recording,
    simulate_room,
    split_audio,
    synthesize_claps,
    synthesize_fan,
)

DURATION_S = 7
# the voice, its azimuth, and the start and end of its phrase
PHRASES = [("ljspeech-3", 60, 0.8, 2.4), ("john-3", 200, 1.9, 3.4), ("ljspeech-1", 60, 4.2, 5.5)]


def create_phrase(name, start_s, end_s, duration_s=DURATION_S):
    return pad_signal(load_voice(name)[: int((end_s - start_s) * RATE_HZ)], start_s, duration_s)


@pytest.fixture(scope="module")
def dialogue():
    images = [simulate_room(HEX_ARRAY, create_phrase(name, *span), azimuth) for name, azimuth, *span in PHRASES]
    return 0.1 * simulate_recording(sum(images))


def segment_audio(blocks, **options):
    segmenter = auricle.Segmenter(HEX_ARRAY, **options)
    return [event for block in blocks for event in segmenter.push(block)] + segmenter.finish()


def collect_utterances(events):
    return list(filter(None, map(auricle.UtteranceCollector().add_event, events)))


def test_command_lists_overlapping_utterances_and_saves_each_voice(cli, dialogue, tmp_path):
    sf.write(tmp_path / "talk.wav", dialogue, RATE_HZ, "PCM_24")
    result = cli("utterances", "-a", HEX_ARRAY, "--json", tmp_path / "talk.wav", "-o", tmp_path / "out")
    lines = [json.loads(line) for line in result.stdout.splitlines()]
    assert [line["id"] for line in lines] == [1, 2, 1]
    for line, (name, azimuth_deg, start_s, end_s) in zip(lines, PHRASES, strict=True):
        assert compute_distance_deg(line["azimuth_deg"], azimuth_deg) < 10
        assert start_s - 0.6 < line["start_s"] < start_s
        assert end_s - 0.1 < line["end_s"] < end_s + 0.5
        audio, rate_hz = sf.read(line["audio"])
        assert len(audio) == round((line["end_s"] - line["start_s"]) * rate_hz)
        assert 20 * np.log10(audio.std()) == pytest.approx(-25, abs=6)
        span = slice(int(start_s * RATE_HZ), int(end_s * RATE_HZ))
        aligned = np.pad(audio, (round(line["start_s"] * RATE_HZ), RATE_HZ))
        assert stoi(create_phrase(name, start_s, end_s)[span], aligned[span], RATE_HZ) > 0.75


def test_inputs_of_one_name_do_not_overwrite_each_other_or_other_files(cli, dialogue, tmp_path):
    paths = [tmp_path / "talk.wav", tmp_path / "talk.flac"]
    for path in paths:
        sf.write(path, dialogue[: 4 * RATE_HZ], RATE_HZ, "PCM_24")
    result = cli("utterances", "-a", HEX_ARRAY, *paths, "-o", tmp_path, "--ignore", "200")
    assert [row.split()[-1] for row in result.stdout.splitlines()[1:]] == [
        f"{tmp_path}/talk-000{n}.wav" for n in (1, 2)
    ]
    (tmp_path / "talk-0001.wav").write_text("notes")
    assert cli("utterances", "-a", HEX_ARRAY, paths[0], "-o", tmp_path).returncode == 2
    assert (tmp_path / "talk-0001.wav").read_text() == "notes"


def test_events_are_prompt_and_do_not_depend_on_the_block_size(dialogue):
    segmenter = auricle.Segmenter(HEX_ARRAY)
    timed_events = [
        (segmenter.samples / RATE_HZ, event)
        for block in split_audio(dialogue, [333] * 330)
        for event in segmenter.push(block)
    ]
    for event_type, column, max_delay_s in ((UtteranceStart, 2, 1.2), (UtteranceEnd, 3, 0.7)):
        times_s = [time_s for time_s, event in timed_events if isinstance(event, event_type)]
        assert max(np.subtract(times_s, [phrase[column] for phrase in PHRASES])) < max_delay_s
    np.testing.assert_equal([event for _, event in timed_events], segment_audio([dialogue]))


def test_talkers_are_extracted_only_while_they_speak(dialogue, monkeypatch):
    sample_counts = []
    process_block = MaskedMvdr.process_block

    def count_samples(self, pcm_q23, shared_spectra):
        sample_counts.append(len(pcm_q23))
        return process_block(self, pcm_q23, shared_spectra)

    monkeypatch.setattr(MaskedMvdr, "process_block", count_samples)
    silence = 0.1 * simulate_recording(simulate_plane_wave(HEX_ARRAY, np.zeros(5 * RATE_HZ), 0))
    segmenter = auricle.Segmenter(HEX_ARRAY)
    segmenter.push(dialogue)
    assert sum(sample_counts) > 4 * RATE_HZ
    sample_counts.clear()
    assert (segmenter.push(silence), sample_counts) == ([], [])


def test_memory_does_not_grow(dialogue):
    segmenter = auricle.Segmenter(HEX_ARRAY)
    sizes = []
    tracemalloc.start()
    try:
        for _ in range(4):
            assert segmenter.push(dialogue[: 218 * 512])
            sizes.append(tracemalloc.get_traced_memory()[0])
    finally:
        tracemalloc.stop()
    assert sizes[-1] < min(sizes[1:]) + 1_000_000  # Keeping the input would add 2.7 MB for each repetition.


def synthesize_melody(seconds):
    time_s = np.arange(int(seconds * RATE_HZ)) / RATE_HZ
    pitch_hz = 220 * 2 ** (np.array([0, 4, 7, 12, 9, 5, 2, 7])[(time_s / 0.3).astype(int) % 8] / 12)
    return 2 * np.exp(-5 * (time_s % 0.3)) * sum(np.sin(2 * np.pi * n * pitch_hz * time_s) / n for n in range(1, 9))


@pytest.mark.parametrize(
    "synthesize", [lambda seconds: np.zeros(RATE_HZ), synthesize_melody, synthesize_fan, synthesize_claps]
)
def test_silence_music_and_noise_give_no_utterance(synthesize):
    assert segment_audio([simulate_recording(simulate_plane_wave(HEX_ARRAY, synthesize(4), 100))]) == []


@pytest.mark.parametrize(
    ("hop_count", "speech_probability", "expected"), [(20, 0.9, True), (20, 0.7, False), (90, 0.9, False)]
)
def test_steady_pitch_passes_only_as_one_word_or_as_certain_speech(hop_count, speech_probability, expected):
    time_s = np.arange(hop_count * 256) / RATE_HZ
    tone = sum(np.sin(2 * np.pi * 190 * n * time_s) for n in range(1, 15))
    detector = StationarityDetector()
    for hop in tone.reshape(-1, 256):
        detector.add_hop(hop, True)
    assert not detector.is_speech(speech_probability)
    for _ in range(15):
        detector.add_hop(np.zeros(256), False)
    assert detector.is_speech(speech_probability) == expected
    assert detector.is_speech(0.99)


@pytest.mark.parametrize("sample_count", [0, 100])
def test_input_shorter_than_a_frame_gives_no_utterance(dialogue, sample_count):
    assert segment_audio([dialogue[:sample_count]]) == []


@pytest.mark.parametrize("method", ["mvdr", "paint"])
def test_utterance_ends_with_the_input(dialogue, method):
    [utterance] = collect_utterances(segment_audio([dialogue[:27001]], method=method))
    assert (utterance.end_s, utterance.damaged) == (27001 / RATE_HZ, False)
    assert len(utterance.audio) == 27001 - round(utterance.start_s * RATE_HZ)


def test_capture_gap_damages_both_parts_and_does_not_join_them():
    audio = simulate_recording(simulate_plane_wave(HEX_ARRAY, create_phrase("ljspeech-3", 0.5, 2.5, 3.2), 60))
    events = []
    source = ListSource([audio[:20480], Dropout(0.064), audio[21504:]])
    handlers = dict.fromkeys(UTTERANCE_EVENT_TYPES, events.append)
    create_service(auricle.load_array(HEX_ARRAY), source, handlers, None).run()
    first, second = collect_utterances(events)
    assert (first.damaged, second.damaged) == (True, True)
    assert (first.end_s, second.start_s) == (20480 / RATE_HZ, 21504 / RATE_HZ)


def run_endpointer(pattern):
    """`pattern` has a character for each hop: # for speech, ~ for other sound from the talker, . for silence."""
    endpointer = Endpointer(Track(1, 0, 0, 1, 1), itertools.count(1), None)
    for index, symbol in enumerate(pattern):
        endpointer.add_hop(256 * index, np.full(256, index, np.int32), symbol == "#", symbol != ".")
        if not endpointer.is_open and endpointer.has_unemitted_speech:
            endpointer.start_utterance(-1)
        endpointer.emit_audio()
    return endpointer.events


@pytest.mark.parametrize("sentence", ["#" * 200 + "." * 20, "#" * 220], ids=["pauses", "no-pause"])
def test_long_speech_is_cut_without_losing_a_sample(sentence):
    events = run_endpointer(sentence * 15 + "." * 40)
    ends = [event for event in events if isinstance(event, UtteranceEnd)]
    assert len(ends) >= 3
    assert all(end.continues for end in ends[:-1])
    assert all(MAX_UTTERANCE_S / 2 <= end.end_s - end.start_s <= MAX_UTTERANCE_S for end in ends[:-1])
    hop_indices = np.concatenate([event.pcm_q23[::256] for event in events if isinstance(event, UtteranceAudio)])
    assert np.array_equal(hop_indices, np.arange(len(hop_indices)))
    assert len(hop_indices) > 15 * 220 - 20
    if "." in sentence:
        assert {sentence[(round(end.end_s * RATE_HZ / 256) - 1) % 220] for end in ends} == {"."}


@pytest.mark.parametrize(("pause", "count"), [("." * 20, 1), ("." * 30, 2), ("~" * 50, 1), ("~" * 90, 2)])
def test_pause_ends_an_utterance_unless_it_is_short_or_a_breath(pause, count):
    events = run_endpointer("#" * 40 + pause + "#" * 40 + "." * 30)
    assert sum(isinstance(event, UtteranceEnd) for event in events) == count


@pytest.mark.parametrize(
    ("hop_count", "speech_probability", "expected"),
    [(20, 0.8, True), (20, 0.65, False), (90, 0.65, True), (90, 0.3, False)],
)
def test_moving_pitch_passes_only_with_a_high_speech_probability(hop_count, speech_probability, expected):
    pitch_hz = 200 + 60 * np.sin(2 * np.pi * 3 * np.arange(hop_count * 256) / RATE_HZ)
    call = sum(np.sin(2 * np.pi * n * np.cumsum(pitch_hz) / RATE_HZ) for n in range(1, 15))
    detector = StationarityDetector()
    for hop in call.reshape(-1, 256):
        detector.add_hop(hop, True)
    assert detector.is_speech(speech_probability) == expected
