"""Runs the live service, and calls getppid between frames, at which arm_counter.py prints its totals.

A line of JSON follows each run. With --warm-up, it only compiles the kernels.
"""

import json
import os
import socket
import sys
import tempfile
from pathlib import Path

import numpy as np

from auricle.arrays.loader import load_array
from auricle.config import OutputSettings
from auricle.devices import virtual_source
from auricle.doctor.load import create_test_source
from auricle.link.addresses import parse_address
from auricle.link.keys import KEY_BYTES
from auricle.link.server_transport import UdpServerTransport
from auricle.processor import ProcessorConfig
from auricle.service import Service
from auricle.sinks import virtual_mic
from auricle.sinks.dispatcher import Dispatcher
from auricle.sinks.publisher import Publisher
from auricle.sources.base import AudioSource
from auricle.warm_up import compile_kernels

SETTLING_FRAMES = 62
DIRECTION, EXTRACTION, EVERYTHING = "direction alone", "live, with extraction", "everything on"
RUNS = [
    *(
        (name, rate_hz, job)
        for name, rate_hz in (("respeaker-4mic", 16000), ("ccma8", 16000), ("ccma8", 48000))
        for job in (DIRECTION, EXTRACTION)
    ),
    ("respeaker-6mic", 16000, EVERYTHING),
]


class MarkedSource(AudioSource):
    def __init__(self, frames, rate_hz):
        self.frames = frames
        self.rate_hz = rate_hz

    def __iter__(self):
        yield from self.frames[:SETTLING_FRAMES]
        for frame in self.frames[SETTLING_FRAMES:]:
            os.getppid()
            yield frame
        os.getppid()


class FakeVirtualSource:
    """Replaces the sound server, whose own work is not counted."""

    has_own_clock = False

    def get_backlog_samples(self):
        return 0

    def discard_samples(self, sample_count):
        pass

    def write_samples(self, pcm):
        pass

    def close(self):
        pass


def add_playback(frames, array):
    """Continuous noise on the loopback channels, and its echo at the mics."""
    pcm = np.concatenate(frames)
    noise = np.random.default_rng(0).normal(0, 0.003 * np.iinfo(pcm.dtype).max, len(pcm))
    playback = np.convolve(noise, np.ones(8), "same")
    mic_channels = [mic.channel for mic in array.mics]
    for channel in range(array.channels):
        signal = 0.3 * np.roll(playback, 40 + channel) if channel in mic_channels else playback
        pcm[:, channel] += signal.astype(pcm.dtype)
    return np.split(pcm, len(frames))


def run_service(config, job, address, output_directory):
    array = config.array
    frames = create_test_source(array, config.rate_hz)[:-1]  # The last frame is partial.
    settings = OutputSettings(utterances=output_directory, virtual_mic=True) if job == EVERYTHING else OutputSettings()
    with Dispatcher(settings, array) as dispatcher:
        if job == EVERYTHING:
            frames = add_playback(frames, array)
        service = Service(config, MarkedSource(frames, config.rate_hz), dispatcher)
        if job != DIRECTION:
            dispatcher.add_sink(Publisher(dispatcher, [UdpServerTransport(address, os.urandom(KEY_BYTES), False)]))
        dispatcher.open_sinks()
        service.run()


def main():
    virtual_source.VirtualSource = FakeVirtualSource
    virtual_mic._VOICE_TIMEOUT_S = 60  # Emulation is slower than real time, so the writer would insert silence.
    with socket.socket(type=socket.SOCK_DGRAM) as receiver_socket, tempfile.TemporaryDirectory() as directory:
        receiver_socket.bind(("127.0.0.1", 0))
        address = parse_address(f"127.0.0.1:{receiver_socket.getsockname()[1]}")
        for name, rate_hz, job in RUNS:
            config = ProcessorConfig(load_array(name), rate_hz, method=None if job == DIRECTION else "mvdr")
            if "--warm-up" in sys.argv:
                compile_kernels(config)
            else:
                run_service(config, job, address, Path(directory))
                print(json.dumps([len(config.array.mics), rate_hz, job]), flush=True)


if __name__ == "__main__":
    main()
