"""CPU time of the live service through real ALSA and PortAudio, in real time: python benchmarks/load.py

It captures six mics from the tests' simulated device, and sends encrypted UDP to a client. The figure covers all its
threads, and the device's own work in them. Needs a C compiler, libportaudio2, libasound2-dev and pulseaudio.
"""

import argparse
import contextlib
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np

import auricle
from auricle.constants import RATE_HZ
from auricle_host.client import Client, Frame
from auricle_training.simulation import scenes, sounds
from auricle_training.simulation.corpus import load_clips
from auricle_training.simulation.rooms import Room
from live import RUN_COMMAND, read_cpu_s
from suites import VOICES_DIRECTORY, Scene
from virtual_mic import PAREC

sys.path.append(str(Path(__file__).parents[1] / "tests"))
from support.live import find_free_address, wait_until
from support.realtime_device import DEVICE_NAME, RealtimeDevice
from support.sound_server import SoundServer

ARRAY_NAME = "respeaker-6mic"
SAMPLE_COUNT = 12 * RATE_HZ
WARM_UP_S = 8
SCENARIOS = {
    "a quiet room": (False, False),
    "one talker": (True, False),
    "one talker, playback, utterances and the virtual mic": (True, True),
}


def simulate_input(has_talker, has_playback):
    rng = np.random.default_rng(0)
    array = auricle.load_array(ARRAY_NAME)
    clips = load_clips(VOICES_DIRECTORY)
    room = Room(rng, array, 0.4)
    speech, playback = (sounds.sample_speech(rng, clips, SAMPLE_COUNT, augment=False) for _ in range(2))
    mix = scenes.generate_background(rng, room, SAMPLE_COUNT, 25)
    mix += has_talker * scenes.render_source(room.simulate_response(40), speech, 0, SAMPLE_COUNT).image
    mix += (
        has_playback * scenes.render_source(room.simulate_response(200, -20, 0.2), playback, 0, SAMPLE_COUNT, 10).image
    )
    audio = Scene(array, 0.005 * mix.T, []).to_channels()
    audio[:, list(array.device.loopback)] = 0.03 * has_playback * playback[:, None]
    return audio


def measure_cpu_ms(has_talker, has_everything, duration_s):
    address = find_free_address()
    with tempfile.TemporaryDirectory() as directory, contextlib.ExitStack() as stack:
        device = RealtimeDevice(directory, simulate_input(has_talker, has_everything))
        arguments = ["-a", ARRAY_NAME, "--device", DEVICE_NAME, "--udp", address, "--no-leds"]
        environment = device.environment
        if has_everything:
            server = SoundServer(directory)
            stack.callback(server.kill)
            server.start()
            environment |= {name: value for name, value in server.variables.items() if name != "HOME"}
            arguments += ["--virtual-mic", "--utterances", Path(directory, "utterances")]
        client = stack.enter_context(Client(udp=address))
        service = stack.enter_context(subprocess.Popen([*RUN_COMMAND, *arguments], env=environment))
        stack.callback(service.terminate)
        next(event for event in client if isinstance(event, Frame))
        if has_everything:
            wait_until(lambda: server.run_pactl("get-source-mute", "auricle"))
            reader = stack.enter_context(subprocess.Popen(PAREC, stdout=subprocess.DEVNULL, env=server.environment))
            stack.callback(reader.kill)
        next(event for event in client if isinstance(event, Frame) and event.time_s > WARM_UP_S)
        start_cpu_s = read_cpu_s(service.pid)
        start_s = time.monotonic()
        while time.monotonic() < start_s + duration_s:
            client.receive()
        return 1000 * (read_cpu_s(service.pid) - start_cpu_s) / (time.monotonic() - start_s)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seconds", type=float, default=24, help="for each figure (default: 24)")
    args = parser.parse_args()
    print("| Scenario | CPU, ms per second |\n|---|---|")
    for name, scenario in SCENARIOS.items():
        print(f"| {name} | {measure_cpu_ms(*scenario, args.seconds):.0f} |", flush=True)


if __name__ == "__main__":
    main()
