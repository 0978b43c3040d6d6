import numpy as np
import soundfile as sf

from auricle_training.simulation.corpus import load_corpus
from auricle_training.simulation.mapped_clips import map_corpus
from auricle_training.simulation.sources import SOURCES, build_corpus
from support.simulation import RATE_HZ, VOICES_DIRECTORY, synthesize_fan


def write_phrase(path, duration_s, pause_gain=1e-3):
    path.parent.mkdir(parents=True, exist_ok=True)
    sound = 0.1 * synthesize_fan(duration_s + 1)
    sound[-RATE_HZ:] *= pause_gain
    sf.write(path, sound, RATE_HZ, format="WAV")


def test_missing_sources_are_all_listed_with_their_urls(cli, tmp_path):
    (tmp_path / SOURCES[1].directory).mkdir()
    result = cli("train", "--sources", tmp_path, "-o", tmp_path / "out")
    assert result.returncode == 2
    assert [source.url in result.stderr for source in SOURCES] == [source is not SOURCES[1] for source in SOURCES]


def test_sources_and_directories_are_exclusive(cli, tmp_path):
    for arguments in ([], ["--speech", tmp_path], ["--sources", tmp_path, "--noise", tmp_path]):
        result = cli("train", *arguments)
        assert (result.returncode, "or else --sources" in result.stderr) == (2, True)


def test_corpus_omits_test_speakers_noisy_speech_and_non_commercial_clips(tmp_path):
    sources = tmp_path / "sources"
    for name in ("LibriSpeech/train-clean-100/19/198/19-198-0000.flac", "GCompris-voices/gd/intro/a.ogg"):
        write_phrase(sources / name, 1)
    for name in ("AudioMNIST/data/01/0_01_0.wav", "tonejs-instruments/samples/harp/A2.ogg"):
        write_phrase(sources / name, 1)
    write_phrase(sources / "wake-word-benchmark/audio/alexa/0.wav", 1)
    ocean = sources / "speechocean762"
    write_phrase(ocean / "WAVE/TRAIN/clean.WAV", 2)
    write_phrase(ocean / "WAVE/TRAIN/noisy.WAV", 3, pause_gain=0.2)
    write_phrase(ocean / "WAVE/TEST/clean.WAV", 4)
    (ocean / "train").mkdir()
    (ocean / "train/wav.scp").write_text("1\tWAVE/TRAIN/clean.WAV\n2\tWAVE/TRAIN/noisy.WAV\n")
    clips = {"1": ("CC0", "False"), "2": ("CC-BY-NC", "False"), "3": ("CC-BY", "True")}
    for number in clips:
        write_phrase(sources / f"ESC-50/audio/1-{number}-A-0.wav", int(number))
    (sources / "ESC-50/LICENSE").write_text("".join(f"- [1-{n}-A.ogg]: by x [{clips[n][0]}]\n" for n in clips))
    (sources / "ESC-50/meta").mkdir()
    rows = "".join(f"1-{n}-A-0.wav,dog,{clips[n][1]},{n},A\n" for n in clips)
    (sources / "ESC-50/meta/esc50.csv").write_text("filename,category,esc10,src_file,take\n" + rows)

    build_corpus(sources, tmp_path / "corpus")
    speech_s, noise_s = (
        sorted(round(sf.info(path).duration) for path in (tmp_path / "corpus" / kind).iterdir())
        for kind in ("speech", "noise")
    )
    assert (speech_s, noise_s) == ([1, 1, 1, 1, 2], [1])


def test_speakers_are_balanced_and_mapped_without_copies(tmp_path):
    for name in ("1-0", "1-1", "1-2", "2-0"):
        write_phrase(tmp_path / "audio" / f"{name}.wav", int(name[0]))
    corpus = load_corpus(tmp_path / "audio", tmp_path / "audio", None)
    assert sorted(round(len(clip) / RATE_HZ) for clip in corpus.speech) == [2, 2, 2, 3, 3, 3]
    mapped = map_corpus(corpus, tmp_path)
    assert all(np.array_equal(*pair) for pair in zip(mapped.speech, corpus.speech, strict=True))
    assert (tmp_path / "speech.f32").stat().st_size == (tmp_path / "noise.f32").stat().st_size


def test_base_directory_without_models_is_refused(cli, tmp_path):
    arguments = "--speech", VOICES_DIRECTORY, "--noise", VOICES_DIRECTORY, "-o", tmp_path / "out"
    result = cli("train", *arguments, "--base", tmp_path)
    assert (result.returncode, "direction.tflite and mask.tflite" in result.stderr) == (2, True)
    assert not (tmp_path / "out").exists()
