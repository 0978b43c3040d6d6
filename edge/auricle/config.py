"""The settings of `run` and `listen`. Each field is a flag, and for `run` a TOML key too."""

from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING

from auricle.util.options import define_option, parse_degrees
from auricle.util.sectors import Sector, parse_sector

if TYPE_CHECKING:
    from auricle.arrays.geometry import MicArray

METHODS = ("mvdr", "paint", "pdcw")


@dataclass
class ExternalOutputSettings:
    """An option with `sink=NAME` registers auricle/sinks/NAME.py, which is opened if the option is given."""

    udp: tuple[str, ...] = define_option((), "HOST:PORT", "send to this address; may be repeated", sink="publisher")
    serve: str | None = define_option(None, "ADDRESS:PORT", "send to receivers that subscribe here", sink="publisher")
    serial: str | None = define_option(None, "PORT", "send over this serial port", sink="publisher")
    odas: str | None = define_option(
        None, "HOST[,web|,ros]", "send to odas_web or odas_ros on this host; that format is not encrypted", sink="odas"
    )
    head: str | None = define_option(
        None, "DRIVER:PORT", "turn a head: maestro, dynamixel, feetech, pca9685, pwm, sim or module.Class", sink="head"
    )
    leds: str | None = define_option(
        None, "A", "show the talker on this array's LED ring (default for run: the captured board's)", sink="leds"
    )
    virtual_mic: bool = define_option(
        False, None, "offer the voice as the source `auricle` in PipeWire or PulseAudio", sink="virtual_mic"
    )
    mqtt: str | None = define_option(
        None, "HOST[:PORT]", "publish to this MQTT broker, with Home Assistant discovery; never audio", sink="mqtt"
    )
    mqtt_name: str | None = define_option(None, "NAME", "this array's name on the broker (default: the host name)")
    mqtt_config: Path | None = define_option(None, "FILE", "the broker's credentials and TLS settings, as TOML", Path)
    mqtt_steering: bool = define_option(False, None, "obey steering and lock commands from the broker")
    auto_gain: bool = define_option(False, None, "bring the voice to -23 dBFS, with a limiter")
    head_config: Path | None = define_option(None, "FILE", "the head's limits and dynamics, as TOML", Path)
    baud: int = define_option(115200, "N", "the baud rate of --serial (default: 115200)", int)
    key: Path | None = define_option(
        None, "FILE", "the shared key (default: ~/.config/auricle/key, created on first use on loopback)", Path
    )
    no_encryption: bool = define_option(
        False, None, "plain UDP, on loopback only; any user of this machine can then listen and steer"
    )


@dataclass
class OutputSettings(ExternalOutputSettings):
    """Adds the outputs that need a terminal or a path, which an installed service does not have."""

    json: bool = define_option(False, None, "print the tracks as JSON lines", sink="console")
    audio: Path | None = define_option(
        None, "OUT", "save the voice as .wav or .flac, or - for PCM on standard output", Path, sink="audio"
    )
    utterances: Path | None = define_option(
        None, "DIR", "save each talker's utterances as WAV files here, with an index", Path, sink="utterances"
    )
    record: Path | None = define_option(None, "DIR", "make a recording in a new directory here", Path, sink="recorder")


@dataclass
class InputSettings:
    array: str | None = define_option(None, "A", "a preset (see `auricle arrays`) or a TOML file")
    device: str | None = define_option(None, "D", "an ALSA card or device (default: the array's own card)")
    rate: int | None = define_option(None, "HZ", "the device's sample rate (default: the array's)", int)
    format: str | None = define_option(
        None, None, "the device's sample format (default: the array's)", str.lower, ("s16le", "s32le")
    )
    reference: str | None = define_option(
        None,
        "SOURCE",
        "what the loudspeaker plays, to cancel its echo: `playback` for the sound server's default output, "
        "NAME.monitor, an ALSA capture device, or a file with --input",
    )
    azimuth: float | None = define_option(
        None, "DEG", "extract from this azimuth (default: follow the talker)", parse_degrees
    )
    ignore: tuple[Sector, ...] = define_option(
        (),
        "DEG[:WIDTH]",
        "never follow, look at or report an utterance from this sector (default width: 30); may be repeated",
        parse_sector,
    )
    prefer_commands: bool = define_option(
        False, None, "switch to a new talker from a source that has talked continuously, such as a television"
    )
    method: str = define_option(
        "mvdr", None, "mvdr uses all mics (default); paint and pdcw are the PAINT paper's, for two", str.lower, METHODS
    )
    speech_only: bool = define_option(False, None, "ignore claps, barks and other sounds that are not speech")
    keep_stationary: bool = define_option(False, None, "also report steady sounds that do not move, such as a fan")
    model: Path | None = define_option(
        None, "FILE", "a file or directory from `auricle train` or `tune`, or ccma8 for that array's CNN", Path
    )
    no_leds: bool = define_option(False, None, "leave the board's LEDs off")

    def get_rate_hz(self, array: "MicArray") -> int:
        return array.device.rate_hz if self.rate is None else self.rate


@dataclass
class ServiceSettings(OutputSettings, InputSettings):
    input: Path | None = define_option(None, "FILE", "play this file instead of capturing", Path)
    unpaced: bool = define_option(False, None, "play --input as fast as possible")
