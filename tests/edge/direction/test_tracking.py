"""Steady sounds, tones, and the ids of talkers who cross or share a position."""

import json

import numba
import numpy as np
import pytest
import soundfile as sf
import soxr

import auricle
from auricle.direction import kalman, tracker, voice
from auricle.direction import peaks as pk
from auricle.direction.finder import DirectionFinder
from support.directions import track_peaks
from support.environment import RELEASED_DIRECTION_MODEL
from support.simulation import (
    RATE_HZ,
    compute_distance_deg,
    load_voice,
    pad_signal,
    simulate_plane_wave,
    simulate_recording,
    simulate_room,
    split_audio,
    synthesize_fan,
)

ARRAY = auricle.load_array("respeaker-4mic")


def get_times_s(duration_s):
    return np.arange(int(duration_s * RATE_HZ)) / RATE_HZ


def simulate_moving_wave(sound, azimuths_deg):
    """A plane wave with one azimuth for each sample."""
    oversampled = soxr.resample(sound, RATE_HZ, 16 * RATE_HZ)
    directions = np.stack([np.cos(np.radians(azimuths_deg)), np.sin(np.radians(azimuths_deg))], axis=1)
    positions = np.arange(len(sound))[:, None] + directions @ ARRAY.positions_m[:, :2].T / 343 * RATE_HZ
    return np.interp(16 * positions, np.arange(len(oversampled)), oversampled)


@numba.njit
def predict_filter(state):
    kalman.predict_filter(state, 1.0, 3e-5)


def list_ids(frames):
    return sorted({track.id for frame in frames for track in frame.sources})


def get_vehicle_azimuth_deg(time_s):
    return 350 + np.degrees(np.arctan(1.2 * (time_s - 3)))


def simulate_vehicle():
    return simulate_recording(simulate_moving_wave(synthesize_fan(6), get_vehicle_azimuth_deg(get_times_s(6))), 10)


@pytest.mark.parametrize("keep_stationary", [False, True])
def test_passing_vehicle_is_one_source(keep_stationary):
    audio = simulate_vehicle()
    frames = list(auricle.track(audio, ARRAY, RATE_HZ, keep_stationary=keep_stationary))
    assert list_ids(frames) == [1]
    for frame in frames[35:-1]:
        assert compute_distance_deg(frame.sources[0].azimuth_deg, get_vehicle_azimuth_deg(frame.time_s)) < 5
    (source,) = auricle.locate(audio, ARRAY, RATE_HZ, keep_stationary=keep_stationary)
    assert source.speech < 0.5
    assert auricle.locate(audio, ARRAY, RATE_HZ, speech_only=True) == []


@pytest.mark.parametrize("keep_stationary", [False, True])
def test_steady_sources_do_not_depend_on_block_sizes_or_a_restored_state(keep_stationary):
    pcm_q23 = (simulate_vehicle()[:40000] * 2**23).astype(np.int32)
    expected = DirectionFinder(ARRAY, False, keep_stationary=keep_stationary).process_block(pcm_q23).tracks.sources
    finder = DirectionFinder(ARRAY, False, keep_stationary=keep_stationary)
    sources = []
    for block in split_audio(pcm_q23, [1, 300, 9000, 256, 256, 256, 0, 7001, 2048]):
        sources += finder.process_block(block).tracks.sources.tolist()
        state = finder.get_state()
        finder = DirectionFinder(ARRAY, False, keep_stationary=keep_stationary)
        finder.set_state(state)
    assert expected[-1, 0, tracker.ID] == 1
    assert sources == expected.tolist()


def test_passing_rumble_below_200_hz_is_tracked():
    spectrum = np.fft.rfft(synthesize_fan(6))
    rumble = np.fft.irfft(spectrum * (np.fft.rfftfreq(6 * RATE_HZ, 1 / RATE_HZ) < 200))
    audio = simulate_recording(simulate_moving_wave(rumble / rumble.std(), get_vehicle_azimuth_deg(get_times_s(6))), 20)
    frames = list(auricle.track(audio, ARRAY, RATE_HZ))
    assert list_ids(frames) == [1]
    for frame in frames[70:-1]:
        assert compute_distance_deg(frame.sources[0].azimuth_deg, get_vehicle_azimuth_deg(frame.time_s)) < 8


def test_vehicle_that_stops_becomes_background():
    audio = simulate_recording(simulate_moving_wave(synthesize_fan(9), 20 * np.minimum(get_times_s(9), 2)), 10)
    frames = list(auricle.track(audio, ARRAY, RATE_HZ))
    assert list_ids(frames[40:60]) == [1]
    assert list_ids(frames[-20:]) == []


def test_second_fan_is_not_motion():
    second_fan = 0.8 * synthesize_fan(8, seed=5) * (get_times_s(8) > 3)
    audio = simulate_plane_wave(ARRAY, synthesize_fan(8), 100) + simulate_plane_wave(ARRAY, second_fan, 115)
    result = DirectionFinder(ARRAY, False).process_block((simulate_recording(audio) * 2**23).astype(np.int32))
    assert not result.steady_peaks.any()


@pytest.mark.parametrize("rate_deg_per_s", [8, 60])
def test_fan_is_not_a_source_while_the_array_turns(rate_deg_per_s):
    """The servo lags its reported yaw by 0.15 s, and turns 20% further."""

    def get_yaw_deg(time_s):
        return rate_deg_per_s * np.clip(time_s - 2, 0, 1.5)

    audio = simulate_recording(simulate_moving_wave(synthesize_fan(6), 70 - 1.2 * get_yaw_deg(get_times_s(6) - 0.15)))
    stream = auricle.Tracker(ARRAY)
    for time_s in np.arange(0, 6.1, 0.05):
        stream.set_pose(time_s, get_yaw_deg(time_s))
    assert list_ids(stream.push(audio)[-50:]) == []
    assert list_ids(auricle.Tracker(ARRAY).push(audio)[-50:]) == [1], "without poses the fan does move"


def test_keep_stationary_reports_each_fan(cli, tmp_path):
    audio = simulate_recording(
        simulate_plane_wave("respeaker-6mic", synthesize_fan(4), 40)
        + simulate_plane_wave("respeaker-6mic", synthesize_fan(4, seed=3), 200)
    )
    assert auricle.locate(audio, "respeaker-6mic", RATE_HZ) == []
    sf.write(tmp_path / "fans.wav", audio, RATE_HZ)
    for command, line_index in (("locate", 0), ("track", -2)):
        result = cli(command, "-a", "respeaker-6mic", "--keep-stationary", "--json", tmp_path / "fans.wav")
        sources = json.loads(result.stdout.splitlines()[line_index])["sources"]
        assert sorted(source["azimuth_deg"] for source in sources) == pytest.approx([40, 200], abs=6)


def test_keep_stationary_reports_a_hum_but_not_sensor_noise():
    hum = simulate_plane_wave(ARRAY, np.sin(2 * np.pi * 1400 * get_times_s(4)), 130)
    frames = list(auricle.track(simulate_recording(hum, 10), ARRAY, RATE_HZ, keep_stationary=True))
    assert [track.azimuth_deg for track in frames[-2].sources] == pytest.approx([130], abs=3)
    assert auricle.locate(simulate_recording(0 * hum), ARRAY, RATE_HZ, keep_stationary=True) == []


def test_keep_stationary_is_refused_with_speech_only():
    with pytest.raises(auricle.AuricleError, match="choose one"):
        auricle.Tracker(ARRAY, speech_only=True, keep_stationary=True)


def test_tone_is_tracked_from_one_clear_hop_until_it_ends():
    peaks = np.zeros((300, pk.PEAK_FIELDS))
    peaks[:, pk.UNCERTAINTY_SCALE] = 1
    peaks[20:200, pk.PRESENCE] = 0.95
    peaks[20, [pk.AZIMUTH_DEG, pk.PROBABILITY, pk.LOG_LIKELIHOOD_RATIO]] = 130, 0.85, 30
    first_sources = track_peaks(peaks).tracks.sources[:, 0]
    assert (first_sources[30:200, [tracker.ID, tracker.AZIMUTH_DEG]] == [1, 130]).all()
    assert not first_sources[270:, tracker.ID].any()


def test_siren_in_a_room_is_tracked():
    frequencies_hz = 1100 + 400 * np.sin(2 * np.pi * 1.5 * get_times_s(3))
    siren = np.sign(np.sin(2 * np.pi * np.cumsum(frequencies_hz) / RATE_HZ)) * (get_times_s(3) > 0.5)
    frames = list(auricle.track(simulate_recording(simulate_room(ARRAY, siren, 300)), ARRAY, RATE_HZ))
    assert frames[-2].sources[0].id == 1
    assert compute_distance_deg(frames[-2].sources[0].azimuth_deg, 300) < 6


def track_alternating_talkers(azimuths_deg, pitches_semitones):
    """Each talker has the peak for 10 hops in turn. Returns the last hop's azimuth for each id."""
    hops = np.arange(azimuths_deg.shape[1])
    talkers = hops // 10 % 2
    peaks = np.zeros((len(hops), pk.PEAK_FIELDS))
    peaks[:, [pk.PROBABILITY, pk.LOG_LIKELIHOOD_RATIO, pk.UNCERTAINTY_SCALE, pk.SPEECH, pk.PRESENCE]] = 1, 10, 1, 1, 1
    peaks[:, pk.AZIMUTH_DEG] = (azimuths_deg[talkers, hops] + np.random.default_rng(0).normal(0, 2, len(hops))) % 360
    profiles = np.zeros((len(hops), voice.PROFILE_FIELDS))
    profiles[:, voice.PITCH_SEMITONES] = np.take(pitches_semitones, talkers)
    profiles[:, voice.HOP_COUNT] = 1
    sources = track_peaks(peaks, profiles).tracks.sources[-1]
    return {row[tracker.ID]: row[tracker.AZIMUTH_DEG] for row in sources if row[tracker.ID]}


@pytest.mark.parametrize("rates_deg_per_hop", [(0.25, -0.25), (0.4, 0), (0.5, 0.2)])
def test_crossing_talkers_with_one_voice_keep_their_ids(rates_deg_per_hop):
    azimuths_deg = 5 + np.outer(rates_deg_per_hop, np.arange(-250, 250))
    expected_deg = dict(enumerate(azimuths_deg[:, -1] % 360, 1))
    assert track_alternating_talkers(azimuths_deg, (10, 10)) == pytest.approx(expected_deg, abs=10)


def test_talkers_who_meet_and_turn_back_keep_their_ids_by_voice():
    azimuths_deg = 180 + np.outer([0.3, -0.3], np.abs(np.arange(-250, 300)))
    assert track_alternating_talkers(azimuths_deg, (8, 18)) == pytest.approx({1: 270, 2: 90}, abs=4)


def test_walker_who_stops_during_a_pause_keeps_their_id():
    peaks = np.zeros((500, pk.PEAK_FIELDS))
    peaks[:, [pk.PROBABILITY, pk.LOG_LIKELIHOOD_RATIO, pk.UNCERTAINTY_SCALE, pk.SPEECH, pk.PRESENCE]] = 1, 10, 1, 1, 1
    peaks[:, pk.AZIMUTH_DEG] = 0.5 * np.minimum(np.arange(500), 200)
    peaks[200:450, [pk.PROBABILITY, pk.PRESENCE]] = 0
    tracks = track_peaks(peaks).tracks
    assert tracks.sources[-1, 0, [tracker.ID, tracker.AZIMUTH_DEG]] == pytest.approx([1, 100], abs=1)
    assert tracks.changes[:, tracker.STARTED].max() == 1


def test_covariance_stays_positive_definite_through_a_long_silence():
    state = np.zeros(kalman.FILTER_FIELDS)
    kalman.initialize_filter.py_func(state, 0, 0.03)
    for _ in range(600):
        predict_filter(state)
    assert state[kalman.COVARIANCE] ** 2 < state[kalman.VARIANCE] * state[kalman.RATE_VARIANCE]


@pytest.mark.parametrize("model", [None, RELEASED_DIRECTION_MODEL])
def test_another_voice_at_a_position_gets_its_own_id(model):
    names = "john-3", "cori-3", "john-1", "john-2"
    sound = sum(pad_signal(load_voice(name)[:64000], 0.3 + 5.7 * n, 22) for n, name in enumerate(names))
    pcm_q23 = (simulate_recording(simulate_plane_wave(ARRAY, sound, 60)) * 2**23).astype(np.int32)
    sources, changes = DirectionFinder(ARRAY, True, model).process_block(pcm_q23).tracks
    assert [sources[round((3.8 + 5.7 * n) * RATE_HZ / 256), 0, tracker.ID] for n in range(4)] == [1, 2, 1, 1]
    replacements = changes[changes[:, tracker.REPLACED_ID] > 0][:, [tracker.REPLACED_ID, tracker.ASSOCIATED_ID]]
    assert replacements[0].tolist() == [1, 2]
    if model:  # With it, the first talker returns on the other's track, so only his voice can restore his id.
        assert replacements.tolist() == [[1, 2], [2, 1]]
    assert changes[:, tracker.STARTED].max() == 2
    assert not changes[:, tracker.ENDED].any()
