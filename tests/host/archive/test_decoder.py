"""Files that ffmpeg encodes, decoded through PyAV."""

import json
import os
import subprocess
import sys

import av
import numpy as np
import pytest
import soundfile as sf

from auricle import load_array
from auricle.errors import AudioError
from auricle.formats.audio_reader import AudioFile
from support.archive import ARRAY, simulate_scene
from support.environment import require_program
from support.simulation import RATE_HZ, compute_ratio_db
from support.validation import run_validate

VIDEO = "-f lavfi -i color=size=32x32:rate=2 -shortest -c:v mpeg4"


def encode_samples(directory, samples, options, suffix, rate_hz=RATE_HZ):
    require_program("ffmpeg")
    sf.write(directory / "source", samples, rate_hz, format="WAV")
    command = ["ffmpeg", "-y", "-i", "source", *options.split(), f"out{suffix}"]
    subprocess.run(command, cwd=directory, check=True, capture_output=True)
    return directory / f"out{suffix}"


def create_tones(channel_count):
    """Channel n has 20 + 20 n Hz, which even an LFE channel keeps."""
    return 0.3 * np.sin(2 * np.pi * np.arange(48000)[:, None] / 48000 * (20 + 20 * np.arange(channel_count)))


@pytest.mark.parametrize(
    ("codec", "suffix", "has_warning"),
    [("mp3", ".mp3", True), ("mp3", ".mka", True), ("ac3", ".mka", True), ("aac", ".m4a", False)],
)
def test_codec_that_alters_phases_is_named(tmp_path, caplog, codec, suffix, has_warning):
    path = encode_samples(tmp_path, create_tones(2), f"-c:a {codec}", suffix, 48000)
    with AudioFile(path, load_array("respeaker-2mic")):
        assert ("alters the phases" in caplog.text) == has_warning


def read_samples(path, start_sample=0):
    with AudioFile(path, None) as file:
        file.seek(start_sample)
        samples = np.concatenate(list(file.read_blocks()))
        assert file.duration_s == pytest.approx((start_sample + len(samples)) / file.rate_hz, abs=0.002)
        return samples


@pytest.mark.parametrize(
    ("options", "suffix", "channel_counts"),
    [
        ("-c:a aac", ".m4a", [4, 6, 7, 8]),
        ("-c:a alac", ".m4a", [4, 6]),
        ("-c:a wavpack", ".wv", [3, 8]),
        ("-c:a libopus", ".webm", [6, 8]),
        ("-c:a libopus -mapping_family 255", ".mka", [7]),
        ("-c:a libvorbis", ".webm", [5]),
        (f"{VIDEO} -c:a pcm_s24le", ".mov", [8]),
    ],
)
def test_channels_come_in_the_recorded_order(tmp_path, options, suffix, channel_counts):
    for channel_count in channel_counts:
        samples = read_samples(encode_samples(tmp_path, create_tones(channel_count), options, suffix, 48000))
        peaks_hz = np.abs(np.fft.rfft(samples, 48000, axis=0)).argmax(axis=0)
        assert peaks_hz.tolist() == [20 + 20 * channel for channel in range(channel_count)]


@pytest.mark.parametrize(("options", "suffix"), [("-c:a alac", ".m4a"), ("-c:a libopus", ".webm")])
def test_a_layout_that_the_encoder_permutes_is_refused(tmp_path, options, suffix):
    with pytest.raises(AudioError, match="use the original recording"):
        read_samples(encode_samples(tmp_path, create_tones(7), options, suffix, 48000))


def test_an_lfe_channel_is_named(tmp_path, cli):
    path = encode_samples(tmp_path, create_tones(8), "-c:a aac", ".m4a", 48000)
    assert "channel 3 as an LFE channel" in cli("locate", "-a", "respeaker-6mic", path).stderr


@pytest.mark.parametrize(
    ("options", "suffix", "max_error_db"),
    [("-c:a wavpack", ".wv", -200), ("-c:a alac", ".m4a", -200), (f"{VIDEO} -c:a aac -b:a 384k", ".mp4", -15)],
)
def test_samples_are_aligned_after_a_seek(tmp_path, options, suffix, max_error_db):
    path = encode_samples(tmp_path, simulate_scene(), options, suffix)
    for start_sample in 0, 70001:
        actual = read_samples(path, start_sample)[: 4 * RATE_HZ]
        expected = simulate_scene()[start_sample:][: 4 * RATE_HZ] / 32768
        error = actual / (32768 if actual.dtype == np.int16 else 1) - expected
        assert compute_ratio_db(error, expected) < max_error_db


def test_a_video_is_located_and_a_phone_video_beside_takes_is_skipped(tmp_path, cli):
    encode_samples(tmp_path, simulate_scene()[:, :2], VIDEO, ".mov")
    encode_samples(tmp_path, simulate_scene()[:, :2], f"{VIDEO} -an -t 1", ".avi")
    path = encode_samples(tmp_path, simulate_scene()[: 3 * RATE_HZ], f"{VIDEO} -c:a aac -b:a 384k", ".mp4")
    source = json.loads(cli("locate", "-a", ARRAY, "--json", path).stdout)["sources"][0]
    assert source["azimuth_deg"] == pytest.approx(60, abs=3)
    metrics = run_validate(cli, tmp_path, "-a", ARRAY)
    assert [item["name"] for item in metrics["items"]] == ["out.mp4"]
    assert "out.avi, out.mov" in metrics["notes"][0]


def test_wavpack_files_form_a_take(tmp_path):
    (take := tmp_path / "take").mkdir()
    samples = simulate_scene()[:RATE_HZ, :2]
    for number, channel in enumerate(samples.T, 1):
        encode_samples(tmp_path, channel, "", ".wv").rename(take / f"ch{number}.wv")
    assert np.array_equal(read_samples(take), samples)


def test_damage_is_reported_and_the_clock_is_kept(tmp_path):
    path = encode_samples(tmp_path, simulate_scene(), "-c:a alac -movflags faststart", ".m4a")
    with av.open(str(path)) as container:
        offset = [packet.pos for packet in container.demux()][10]
    with path.open("r+b") as file:
        file.seek(offset)
        file.write(b"\xaa" * 64)
    assert np.array_equal(read_samples(path)[-RATE_HZ:], simulate_scene()[-RATE_HZ:])
    os.truncate(path, offset)
    with AudioFile(path, None) as file:
        assert file.is_damaged
    assert np.array_equal(read_samples(path), simulate_scene()[: 10 * 4096])


def test_a_playlist_is_not_followed(tmp_path):
    encode_samples(tmp_path, create_tones(2), "", ".m4a", 48000)
    (tmp_path / "list.aac").write_text("ffconcat version 1.0\nfile out.m4a\n")
    with pytest.raises(AudioError, match="cannot be read"):
        read_samples(tmp_path / "list.aac")


def test_without_pyav_the_extra_is_named_and_other_files_are_read(tmp_path, cli, monkeypatch):
    path = encode_samples(tmp_path, simulate_scene()[: 3 * RATE_HZ], "", ".wv")
    monkeypatch.setitem(sys.modules, "av", None)
    monkeypatch.delitem(sys.modules, "auricle_host.archive.decoder", raising=False)
    result = cli("locate", "-a", ARRAY, "--json", path, tmp_path / "source")
    assert (result.returncode, len(result.stdout.splitlines())) == (2, 1)
    assert "-m pip install 'auricle[host]'" in result.stderr
