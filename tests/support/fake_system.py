"""Fixtures for the doctor: temporary Raspberry Pi OS file trees, and simulated board audio."""

import functools
import json
import tempfile
from pathlib import Path

import numpy as np
import pytest

from auricle import load_array
from auricle.devices import cards
from auricle.doctor import checks, load, machine
from auricle.sources import capture
from edge.sources.test_capture import FakePortAudio
from support.simulation import RATE_HZ, load_voice, simulate_recording, simulate_room

LINEAR_ARRAY, SQUARE_ARRAY = "respeaker-linear", "respeaker-4mic"
OLD, KERNEL, NEW = (f"{version}+rpt-rpi-v8" for version in ("6.6.74", "6.12.9", "6.12.47"))
STOCK = "kernel/sound/soc/codecs/snd-soc-wm8960.ko.xz: kernel/sound/soc/snd-soc-core.ko.xz\n"
AC108 = STOCK + "updates/dkms/snd-soc-seeed-voicecard.ko.xz: kernel/sound/soc/snd-soc-core.ko.xz\n"
CONFIG, CMDLINE, MODEL = "boot/firmware/config.txt", "proc/cmdline", "proc/device-tree/model"
STATUS = "proc/asound/card3/pcm0c/sub0/status"
PI_5 = {MODEL: "Raspberry Pi 5 Model B Rev 1.0\0", "dev/serial0": Path("ttyAMA10"), "dev/ttyAMA10": ""}
NO_CARD = {"proc/asound/card3/id": None}
# A Pi 4 on Bookworm, with the 6-Mic HAT working. None removes a file, and a Path is a link.
PI = {
    MODEL: "Raspberry Pi 4 Model B Rev 1.4\0",
    "etc/os-release": 'PRETTY_NAME="Debian GNU/Linux 12 (bookworm)"\nVERSION_ID="12"\nVERSION_CODENAME=bookworm\n',
    "proc/sys/kernel/osrelease": KERNEL + "\n",
    f"lib/modules/{KERNEL}/modules.dep": AC108,
    "lib/modules/6.12.47+rpt-rpi-2712/modules.dep": STOCK,  # for a Pi 5, and so never booted here
    "proc/modules": "snd_soc_seeed_voicecard 16384 1 - Live 0x0000000000000000 (O)\n",
    CMDLINE: "coherent_pool=1M 8250.nr_uarts=1 console=ttyS0,115200 console=tty1 root=PARTUUID=8a438930-02\n",
    CONFIG: "#dtparam=i2s=on\ndtoverlay=vc4-kms-v3d\n\n[cm4]\notg_mode=1\n\n[all]\n",
    "boot/firmware/overlays/hifiberry-adc8x.dtbo": "",
    "dev/serial0": Path("ttyS0"),
    "dev/ttyS0": "",
    "proc/asound/card0/id": "vc4hdmi0\n",
    "proc/asound/card3/id": "seeed8micvoicec\n",
    STATUS: "closed\n",
    "sys/class/hwmon/hwmon1/name": "rpi_volt\n",
    "sys/class/hwmon/hwmon1/in0_lcrit_alarm": "0\n",
    "sys/class/thermal/thermal_zone0/temp": "48686\n",
    "run/systemd/timesync/synchronized": "",
    "var/lib/dpkg/status": "",
}


@functools.cache
def create_scene(name, azimuth_deg=70):
    audio = simulate_recording(simulate_room(name, np.resize(load_voice("ljspeech-3"), 7 * RATE_HZ), azimuth_deg))
    audio[:, sorted(set(range(audio.shape[1])) - {mic.channel for mic in load_array(name).mics})] *= 0.02
    audio.flags.writeable = False
    return audio


def split_frames(audio):
    return list((audio[: len(audio) // 512 * 512] * 2**31).astype(np.int32).reshape(-1, 512, audio.shape[1]))


def create_noise(shape, level):
    return level * np.random.default_rng(5).standard_normal(shape)


@pytest.fixture
def pi(monkeypatch):
    """Creates a Pi's file tree, with overrides. Its path is short, as a socket's must be."""
    with tempfile.TemporaryDirectory() as directory:
        root = Path(directory)
        monkeypatch.setattr(machine, "ROOT", root)
        monkeypatch.setattr(cards, "CARDS_DIRECTORY", root / "proc/asound")
        monkeypatch.setattr(capture, "STALL_TIMEOUT_S", 0.3)
        monkeypatch.setattr(capture, "RETRY_INTERVAL_S", 0.1)
        monkeypatch.setattr(load, "_CLIP_S", 1)
        for name in ("XDG_RUNTIME_DIR", "RUNTIME_DIRECTORY"):
            monkeypatch.delenv(name, raising=False)

        def create_tree(changes=None):
            for name, content in (PI | (changes or {})).items():
                (root / name).parent.mkdir(parents=True, exist_ok=True)
                if isinstance(content, Path):
                    (root / name).symlink_to(content)
                elif content is not None:
                    (root / name).write_text(content)
            return root

        yield create_tree


class Report(list):
    def get_messages(self, verdict, check=None):
        return [
            f"{finding['message']} -> {finding['remedy']}"
            for finding in self
            if finding["verdict"] == verdict and check in (None, finding["check"])
        ]

    def get_figure(self, name):
        return next(finding["figures"][name] for finding in self if name in finding["figures"])


@pytest.fixture
def doctor(cli):
    def run_doctor(*arguments):
        result = cli("doctor", "--json", *arguments)
        report = Report(map(json.loads, result.stdout.splitlines()))
        report.code = result.returncode
        assert (report.code == 1) == bool(report.get_messages("fault")), result.stderr
        assert all(finding["remedy"] for finding in report if finding["verdict"] in ("fault", "warning"))
        return report

    return run_doctor


@pytest.fixture
def stub_capture(monkeypatch):
    """Stubs out capture and the load measurement, which are slow."""
    monkeypatch.setattr(checks, "measure_load", lambda *unused: [])
    monkeypatch.setattr(capture, "portaudio", lambda: FakePortAudio([[]], 1))
