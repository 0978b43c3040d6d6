"""Target selection, motion control, and pose compensation for an array mounted on the head."""

import json
import math

import numpy as np
import pytest
import soundfile as sf
from hypothesis import given
from hypothesis import strategies as st
from pystoi import stoi

import auricle
from auricle import Frame, Track
from auricle.arrays.pose import Pose, PoseInterpolator
from auricle.head.controller import HeadController
from auricle.head.settings import Axis, HeadSettings, load_head_settings
from auricle_host.client import Client, Status
from support.live import HEX_ARRAY, collect_events, find_free_address, start_command, write_dialogue
from support.simulation import (
    RATE_HZ,
    compute_distance_deg,
    load_voice,
    pad_signal,
    simulate_plane_wave,
    simulate_recording,
    simulate_room,
    synthesize_claps,
    synthesize_fan,
)

STEP_S = 0.032


def run_controller(script, settings=None):
    """`script` is (seconds, track or None, own voice) in turn. Returns each frame's commanded angles."""
    commands = []
    angles = []
    time_s = 0
    head = HeadController(settings or HeadSettings(), commands.append)
    for seconds, track, *own_voice in script:
        for _ in range(round(seconds / STEP_S)):
            time_s += STEP_S
            head.process_frame(Frame(time_s, (track,) if track else (), sounding=bool(track), own_voice=any(own_voice)))
            angles.append(commands[-1])
    return np.array(angles)


def create_talker(track_id, azimuth_deg, elevation_deg=0, speech=0.95, confidence=0.9):
    return Track(track_id, azimuth_deg, elevation_deg, confidence, speech)


def test_reaches_target_without_overshoot_and_homes_after_silence():
    pan = run_controller([(1, create_talker(1, 270)), (12, None)])[:, 0]
    assert (pan.min(), pan[30], pan[330], pan[-1]) == pytest.approx((-90, -90, -90, 0))
    assert (np.diff(pan[:30]) <= 0).all()


def test_dead_band_and_switch_delay():
    assert set(
        run_controller([(1, create_talker(1, 40)), (1, create_talker(1, 45)), (1, create_talker(1, 35))])[30:, 0].round(
            6
        )
    ) == {40}
    interrupted = [(1, create_talker(1, 40)), *[(0.3, create_talker(2, 300)), (0.3, create_talker(1, 40))] * 4]
    assert set(run_controller(interrupted)[30:, 0].round(6)) == {40}
    assert run_controller([*interrupted, (1.5, create_talker(2, 300))])[-1, 0] == pytest.approx(-60)


@pytest.mark.parametrize(
    "script",
    [
        [(3, create_talker(1, 60, speech=0.4))],
        [(3, create_talker(1, 60), True)],
        [(0.07, create_talker(1, 60)), (2, None)],
    ],
)
def test_noise_own_voice_and_short_speech_are_ignored(script):
    assert not run_controller(script).any()


@pytest.mark.parametrize(
    ("is_playing", "speech", "turns"), [(False, 0.78, True), (True, 0.78, False), (True, 0.95, True)]
)
def test_doubtful_speech_does_not_take_the_gaze_during_playback(is_playing, speech, turns):
    gaze = auricle.Gaze()
    sources = (Track(1, 60, 0, 0.9, speech),)
    for index in range(30):
        gaze.update(Frame(0.032 * index, sources, sounding=True, own_voice=is_playing, echo_cancelled=is_playing))
    assert bool(gaze.target) == turns


def test_only_sustained_azimuth_error_shifts_the_target():
    assert set(
        run_controller([(1, create_talker(1, 40)), (0.2, create_talker(1, 49)), (1, create_talker(1, 40))])[
            30:, 0
        ].round(6)
    ) == {40}
    assert run_controller([(1, create_talker(1, 40)), (1, create_talker(1, 49))])[-1, 0] == pytest.approx(49)


def test_provisional_target_is_corrected_once():
    pan = run_controller(
        [(1, create_talker(1, 45, confidence=0.6)), (1, create_talker(1, 40)), (1, create_talker(1, 45))]
    )[:, 0]
    assert (pan[30], pan[-1]) == pytest.approx((45, 40))


def test_low_speech_probability_requires_high_confidence():
    pan = run_controller(
        [(1, create_talker(1, 60, speech=0.7, confidence=0.6)), (1, create_talker(1, 60, speech=0.7))]
    )[:, 0]
    assert (pan[30], pan[-1]) == pytest.approx((0, 60))


def test_motor_noise_is_not_selected_as_target():
    pan = run_controller([(1, create_talker(1, 60)), (10.1, None), (0.3, create_talker(2, 200)), (2, None)])[:, 0]
    assert (pan[345] < 60, pan[355] > 0, pan.min()) == (True, True, pytest.approx(0))


def test_fast_rotation_is_detected_at_once_and_slow_rotation_is_ignored():
    def simulate_rotation(yaw_deg):
        poses = PoseInterpolator()
        for time_s in np.arange(64) * STEP_S:
            poses.add_pose(time_s, yaw_deg(time_s), 0)
        return [pose.is_turning for _, pose in poses.list_hop_poses(0, 2 * RATE_HZ)]

    assert simulate_rotation(lambda time_s: 300 * max(time_s - 32 * STEP_S, 0) ** 2)[:90] == [False] * 64 + [True] * 26
    assert not any(simulate_rotation(lambda time_s: 20 * time_s)[8:])


def test_rear_talker_causes_no_oscillation():
    pan = run_controller(
        [(1, create_talker(1, 170)), (1, create_talker(1, 190)), (1, create_talker(1, 172)), (2, create_talker(1, 240))]
    )[:, 0]
    assert (set(pan[30:93].round(6)), pan[-1]) == ({90}, pytest.approx(-90))


def test_tilt():
    settings = HeadSettings(tilt=Axis(-10, 30))
    assert run_controller([(2, create_talker(1, 20, 25))], settings)[-1] == pytest.approx([20, 25])
    assert run_controller([(2, create_talker(1, 20, 80))], settings)[-1] == pytest.approx([20, 30])


@given(st.lists(st.tuples(st.floats(0.03, 0.6), st.integers(1, 3), st.floats(), st.floats()), min_size=1, max_size=12))
def test_motion_stays_within_limits(steps):
    settings = HeadSettings(Axis(-30, 170, 10, 100, 300), Axis(-5, 20, 0, 40, 2000), patience_s=0)
    angles = run_controller([(0.04, None), *((seconds, create_talker(*rest)) for seconds, *rest in steps)], settings)
    for axis, values in zip(settings.axes, angles.T, strict=True):
        assert axis.min_deg <= values.min() <= values.max() <= axis.max_deg
        assert np.abs(np.diff(values)).max() <= axis.speed_deg_per_s * STEP_S + 1e-9
        assert np.abs(np.diff(values, 2)).max(initial=0) <= axis.acceleration_deg_per_s2 * STEP_S**2 + 1e-9


def test_velocity_resets_after_a_frame_gap():
    commands = []
    head = HeadController(HeadSettings(), commands.append)
    for time_s in (*np.arange(12) * STEP_S, 60):
        head.process_frame(Frame(time_s, (create_talker(1, 90),), sounding=True))
    assert commands[-1][0] - commands[-2][0] < 1.2 < commands[-2][0] - commands[-3][0]


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("[pan]\nmin_deg = 10", "in that order"),
        ("[tilt]\nspeed = 1", "unknown key"),
        ("lag_s = nan", "a number"),
        ("[pan]\nper_degree = 0", "not 0"),
        ("[tilt]\ncentre = nan", "a number"),
    ],
)
def test_wrong_settings_are_named(tmp_path, text, cause):
    (tmp_path / "head.toml").write_text(text)
    with pytest.raises(auricle.AuricleError, match=cause):
        load_head_settings(tmp_path / "head.toml")


@given(st.floats(0, 359), st.floats(-60, 60), st.floats(0, 359), st.floats(-25, 25))
def test_pose_transform_round_trips(yaw_deg, pitch_deg, azimuth_deg, elevation_deg):
    pose = Pose(yaw_deg, pitch_deg)
    (ahead_deg, actual_deg), (source_elevation_deg, actual_elevation_deg) = pose.convert_from_array_frame(
        np.array([0, azimuth_deg]), np.array([0, elevation_deg])
    )
    restored_deg, restored_elevation_deg = pose.convert_to_array_frame(actual_deg, actual_elevation_deg)
    assert (
        max(
            compute_distance_deg(ahead_deg, yaw_deg),
            abs(source_elevation_deg - pitch_deg),
            compute_distance_deg(restored_deg, azimuth_deg),
            abs(restored_elevation_deg - elevation_deg),
        )
        < 1e-6
    )


def test_array_rotation_is_compensated_in_tracks_and_steering():
    one, other = (
        pad_signal(np.concatenate([load_voice(f"{name}-3"), load_voice(f"{name}-1")]), 0, 6)
        for name in ("ljspeech", "john")
    )
    time_s = np.arange(6 * RATE_HZ) / RATE_HZ
    yaws_deg = np.interp(time_s, [2, 2.5], [0, 100])

    def simulate_rotation(sound, azimuth_deg):
        return sum(
            simulate_plane_wave(HEX_ARRAY, sound * np.maximum(1 - np.abs(yaws_deg - yaw) / 5, 0), azimuth_deg - yaw)
            for yaw in range(0, 101, 5)
        )

    audio = simulate_recording(
        simulate_rotation(one, 60) + simulate_rotation(other, 160)
    )  # The turn puts the other where the first one was.
    tracker = auricle.Tracker(HEX_ARRAY)
    extractor = auricle.Extractor(HEX_ARRAY, azimuth_deg=60)
    for stream in (tracker, extractor):
        for n in range(0, len(time_s), 320):
            stream.set_pose(time_s[n], 0.7 * yaws_deg[n], base_yaw_deg=0.3 * yaws_deg[n])
    tracks = [track for frame in tracker.push(audio) for track in frame.sources]
    assert len({track.id for track in tracks}) == 2
    assert max(compute_distance_deg([60, 160], track.azimuth_deg).min() for track in tracks) < 4
    out = np.concatenate([extractor.push(audio), extractor.finish()])
    assert stoi(one[3 * RATE_HZ :], out[3 * RATE_HZ :], RATE_HZ) > 0.85


class RecordingDriver:
    """A user's own driver."""

    def __init__(self, port, settings):
        self.file = open(port, "w")  # noqa: PTH123, SIM115

    def move(self, angles_deg):
        print(angles_deg[0], file=self.file, flush=True)

    def close(self):
        self.file.close()


def list_pan_angles(cli, tmp_path, audio, *options):
    sf.write(tmp_path / "x.wav", audio, RATE_HZ, "PCM_24")
    result = cli(
        "run",
        "-a",
        HEX_ARRAY,
        "--input",
        tmp_path / "x.wav",
        "--unpaced",
        "--head",
        f"{__name__}.RecordingDriver:{tmp_path}/log",
        *options,
    )
    assert result.returncode == 0, result.stderr
    return np.loadtxt(tmp_path / "log", ndmin=1)


def test_the_robots_own_voice_is_known_from_the_loopback(cli, tmp_path):
    played = pad_signal(load_voice("john-3"), 0.5, 6)
    audio = simulate_recording(
        simulate_room(HEX_ARRAY, played, 70)
        + simulate_room(HEX_ARRAY, 0.3 * synthesize_fan(6), 200)
        + simulate_room(HEX_ARRAY, pad_signal(synthesize_claps(2), 4, 6), 300)
    )
    assert list_pan_angles(cli, tmp_path, audio)[-1] == pytest.approx(70, abs=6)
    audio[:, 6:] += 0.1 * played[:, None]
    assert not list_pan_angles(cli, tmp_path, audio).any()


def test_a_recording_made_on_the_head_replays_identically(cli, tmp_path):
    (tmp_path / "head.toml").write_text("array_on_head = true\n[tilt]")
    audio = simulate_recording(simulate_room(HEX_ARRAY, pad_signal(load_voice("john-3"), 0.2, 3), 30))
    assert (
        list_pan_angles(cli, tmp_path, audio, "--head-config", tmp_path / "head.toml", "--record", tmp_path)[-1] == 90
    )
    assert (
        json.loads(cli("validate", tmp_path / "recording-0001", "--json").stdout)["items"][0]["replay"]["result"]
        == "identical"
    )


def test_client_can_set_pose_and_own_voice(tmp_path):
    address = find_free_address()
    with (
        Client(subscribe=address) as client,
        start_command("run", "-a", HEX_ARRAY, "--input", write_dialogue(tmp_path / "x.wav"), "--serve", address),
    ):
        client.set_pose(100)
        client.set_speaking(True)
        frame = [
            e for e in collect_events(client, lambda e: isinstance(e, Frame) and e.time_s > 2) if isinstance(e, Frame)
        ][-1]
        assert (frame.sources[0].azimuth_deg, frame.own_voice) == (pytest.approx(160, abs=5), True)
        client.set_speaking(False)
        assert collect_events(client, lambda e: isinstance(e, Frame) and not e.own_voice, 2)


def test_a_failing_driver_stops_the_head_and_not_the_service(tmp_path):
    (tmp_path / "broken.py").write_text(
        "class Driver:\n def __init__(*a): pass\n def move(*a): 1 / 0\n def close(*a): pass"
    )
    address = find_free_address()
    clip = write_dialogue(tmp_path / "x.wav", 3)
    with (
        Client(udp=address) as client,
        start_command(
            "run", "-a", HEX_ARRAY, "--input", clip, "--udp", address, "--head", "broken.Driver", cwd=tmp_path
        ),
    ):
        last = collect_events(client, lambda event: isinstance(event, Status) and event.fields["state"] == "stopped")[
            -1
        ]
    assert last.fields["problems"] == ["the head has stopped: division by zero"]
    assert math.isclose(last.time_s, 3)


@pytest.mark.parametrize(
    ("elevation_deg", "is_playing", "is_selected"),
    [(62, True, False), (-62, True, False), (40, True, True), (62, False, True)],
)
def test_steep_source_is_not_selected_during_playback(elevation_deg, is_playing, is_selected):
    gaze = auricle.Gaze()
    for index in range(10):
        track = Track(1, 180, elevation_deg, 0.8, 0.94)
        gaze.update(Frame(index * STEP_S, (track,), sounding=True, own_voice=is_playing, echo_cancelled=is_playing))
    assert bool(gaze.target) == is_selected
