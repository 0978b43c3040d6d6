import dataclasses
import subprocess
import time

import numpy as np
import pytest
import soundfile as sf

import auricle
from auricle.processor import ProcessorConfig
from auricle.warm_up import compile_kernels
from support.environment import require_program
from support.live import HEX_ARRAY, SerialCable, find_free_address, start_command
from support.realtime_device import DEVICE_NAME, HEADER, RealtimeDevice
from support.simulation import (
    RATE_HZ,
    compute_distance_deg,
    load_voice,
    pad_signal,
    simulate_recording,
    simulate_room,
    simulate_talker,
)


def build_mounted_array(name, rotation_deg, upside_down=False, channel_offset=0):
    """The array's true geometry, computed independently of the code under test."""
    array = auricle.load_array(name)
    angle = np.radians(rotation_deg)
    rotation = np.array([[np.cos(angle), -np.sin(angle), 0], [np.sin(angle), np.cos(angle), 0], [0, 0, 1]])
    flip = np.array([1, -1, -1] if upside_down else [1, 1, 1])
    mics = (
        auricle.Mic((mic.channel + channel_offset) % array.channels, tuple(rotation @ (flip * mic.position_m)))
        for mic in array.mics
    )
    return dataclasses.replace(array, mics=tuple(mics))


def simulate_take(mounted_array, azimuth_deg, duration_s=2.5):
    return simulate_recording(
        simulate_room(mounted_array, pad_signal(load_voice("john-3"), 0.1, duration_s), azimuth_deg)
    )


def assert_locates_talker(path, mounted_array, azimuth_deg=33):
    assert (
        compute_distance_deg(
            auricle.locate(simulate_talker(mounted_array, azimuth_deg), path, RATE_HZ)[0].azimuth_deg, azimuth_deg
        )
        < 4
    )


def calibrate_from_files(cli, array, directory):
    takes = "--front", directory / "front.wav", "--left", directory / "left.wav"
    return cli("calibrate", "-a", array, *takes, "-o", directory / "r.toml")


@pytest.mark.parametrize(
    ("name", "rotation_deg", "upside_down", "channel_offset"),
    [
        (HEX_ARRAY, 0, False, 0),
        (HEX_ARRAY, 137, True, 4),
        ("respeaker-4mic", 20, False, 2),
        ("ccma8", 250, True, 3),
        ("respeaker-usb", 300, False, 2),
        ("respeaker-linear", 80, False, 0),
    ],
)
def test_mounting_is_estimated_from_two_files(cli, tmp_path, name, rotation_deg, upside_down, channel_offset):
    mounted_array = build_mounted_array(name, rotation_deg, upside_down, channel_offset)
    for side, azimuth_deg in (("front", 0), ("left", 90)):
        sf.write(tmp_path / f"{side}.wav", simulate_take(mounted_array, azimuth_deg), RATE_HZ)
    result = calibrate_from_files(cli, name, tmp_path)
    assert (result.returncode, "upside down" in result.stdout) == (0, upside_down), result.stderr
    assert_locates_talker(tmp_path / "r.toml", mounted_array)
    assert auricle.load_array(tmp_path / "r.toml").device == mounted_array.device


@pytest.mark.parametrize(
    ("name", "channel_offset"), [("respeaker-usb", 0), ("respeaker-usb", 2), ("uma8", 0), ("uma8", 3)]
)
def test_inverted_channel_does_not_change_the_calibration(cli, tmp_path, name, channel_offset):
    mounted_array = build_mounted_array(name, 70, False, channel_offset)
    for side, azimuth_deg in (("front", 0), ("left", 90)):
        audio = simulate_take(mounted_array, azimuth_deg)
        audio[:, mounted_array.mics[1].channel] *= -1
        sf.write(tmp_path / f"{side}.wav", audio, RATE_HZ)
    result = calibrate_from_files(cli, name, tmp_path)
    assert result.returncode == 0, result.stderr
    mics = auricle.load_array(tmp_path / "r.toml").mics
    assert [mic.channel for mic in mics] == [mic.channel for mic in mounted_array.mics]
    assert_locates_talker(tmp_path / "r.toml", mounted_array)


@pytest.mark.parametrize(
    ("left", "cause"),
    [
        (lambda: simulate_talker(HEX_ARRAY, 180), "180° apart"),
        (lambda: np.zeros((RATE_HZ, 8)), "no clear speech was heard from the left"),
    ],
)
def test_invalid_takes_write_no_file(cli, tmp_path, left, cause):
    sf.write(tmp_path / "front.wav", simulate_talker(HEX_ARRAY, 0), RATE_HZ)
    sf.write(tmp_path / "left.wav", left(), RATE_HZ)
    result = calibrate_from_files(cli, HEX_ARRAY, tmp_path)
    assert (result.returncode, cause in result.stderr, (tmp_path / "r.toml").exists()) == (2, True, False)


def answer_prompts(calibration, device_audio, mounted_array):
    """Replaces the audio that the device loops with speech from the side that each prompt names."""
    for side, azimuth_deg in (("front", 0), ("left", 90)):
        assert any(side in line for line in calibration.stderr)
        device_audio[:] = simulate_take(mounted_array, azimuth_deg)[: len(device_audio)] * 2**31
        time.sleep(0.5)  # The capture buffer still holds the previous audio.
        calibration.stdin.write("\n")
        calibration.stdin.flush()
    assert calibration.wait() == 0, calibration.stderr.read()


def test_a_capture_error_precedes_the_first_prompt(cli, tmp_path):
    result = cli("calibrate", "-a", "coprime-2-3", "--guided", "-o", tmp_path / "robot.toml")
    assert result.returncode == 2
    assert "does not name a sound card" in result.stderr
    assert "press Enter" not in result.stderr


def test_missing_labels_are_reported_with_their_columns(cli, tmp_path):
    result = cli("calibrate", "-a", HEX_ARRAY, "--takes", tmp_path, "-o", tmp_path / "robot.toml")
    assert result.returncode == 2
    assert "the columns file and azimuth" in result.stderr


@pytest.mark.parametrize("transport", ["device", "udp", "serial"])
def test_mounting_is_estimated_from_live_audio(tmp_path, transport):
    require_program("cc")
    mounted_array = build_mounted_array(HEX_ARRAY, 200, True)
    address = find_free_address()
    compile_kernels(
        ProcessorConfig(mounted_array, method="mvdr")
    )  # calibrate does not wait as long as a first start may compile.
    shape = (2 * RATE_HZ, mounted_array.channels)
    environment = RealtimeDevice(tmp_path, np.zeros(shape)).environment
    device_audio = np.memmap(environment["REALTIME_PCM_FILE"], np.int32, "r+", HEADER.itemsize, shape)
    device = "-a", HEX_ARRAY, "--device", DEVICE_NAME
    with SerialCable(115200) as cable:
        source = {"device": device, "udp": ("--subscribe", address), "serial": ("--serial", cable.host_port)}[transport]
        service = (
            ("--version",)
            if transport == "device"
            else ("run", *device, "--no-leds", "--serve", address, "--serial", cable.service_port)
        )
        with (
            start_command(*service, env=environment),
            start_command(
                "calibrate", *source, "--seconds", 2, "-o", tmp_path / "r.toml", stdin=subprocess.PIPE, env=environment
            ) as calibration,
        ):
            answer_prompts(calibration, device_audio, mounted_array)
            calibration.stdin = None
    assert_locates_talker(tmp_path / "r.toml", mounted_array)
    assert auricle.load_array(tmp_path / "r.toml").leds.step_deg == 30
