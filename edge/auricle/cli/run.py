"""Listen live: find directions, extract the voice, and send both. It runs until it is stopped.

Nothing is sent or saved, and no port is opened, unless you ask. With no other output, it prints the tracks.
UDP is encrypted. On loopback the key is created on first use; beyond this machine, run `auricle key` first.
While it captures, it answers `auricle doctor` on a local socket that only its user and root can use.

examples:
  auricle run --array respeaker-4mic --serve 0.0.0.0:7710       (receivers subscribe by this machine's name)
  auricle run --array respeaker-usb --serial /dev/ttyAMA0 --record /media/usb
  auricle run --array respeaker-usb --input meeting.wav --udp 127.0.0.1:7710
"""

import argparse
import contextlib
import dataclasses
import logging
import os
from typing import TYPE_CHECKING

from auricle.cli import options
from auricle.config import ServiceSettings
from auricle.errors import AuricleError
from auricle.util.options import load_settings

if TYPE_CHECKING:
    from auricle.arrays.geometry import MicArray
    from auricle.sources.base import AudioSource

log = logging.getLogger(__name__)


def add_arguments(parser: argparse.ArgumentParser) -> None:
    options.add_settings(parser, ServiceSettings)


def run(args: argparse.Namespace) -> int:
    for name in ("SOXR_MIN_DFT_SIZE", "SOXR_LARGE_DFT_SIZE"):  # The resampler's latency is then 15 ms instead of 36.
        os.environ.setdefault(name, "8")
    from auricle.cli import inputs
    from auricle.devices.cards import detect_array
    from auricle.events import SetIgnoredSectors, SetSteering
    from auricle.processor import ProcessorConfig
    from auricle.runtime.model import compute_model_digests
    from auricle.service import Service
    from auricle.sinks.clipping import ClippingMonitor
    from auricle.sinks.dispatcher import Dispatcher
    from auricle.sinks.snapshot_socket import SnapshotSocket
    from auricle.sinks.systemd import SystemdNotifier
    from auricle.util.sectors import create_sectors
    from auricle.util.signals import handle_stop_signals
    from auricle.warm_up import compile_kernels

    settings = load_settings(ServiceSettings, vars(args), args.config)
    if settings.input and (settings.device or settings.rate or settings.format or not settings.array):
        raise AuricleError("--input needs --array, and replaces --device, --rate and --format")
    if settings.unpaced and not settings.input:
        raise AuricleError("--unpaced is for --input; a device sets its own pace")
    sectors = create_sectors(settings.ignore)
    # The signal handlers stay installed until the outputs have closed, which may wait for a reader.
    with contextlib.ExitStack() as stack, Dispatcher(settings, is_blocking=settings.unpaced) as dispatcher:
        dispatcher.queue_log()
        dispatcher.array = array = inputs.load_chosen_array(settings.array or detect_array())
        source = _open_source(settings, array, stack)
        if not dispatcher.sink_names - {"head", "leds"}:
            dispatcher.sink_names.add("console")
        if array.leds and source.is_live and not settings.no_leds:
            dispatcher.sink_names.add("leds")
        needs_voice = dispatcher.sink_names - {"console", "head", "leds", "recorder", "utterances"}
        method = settings.method if needs_voice else None
        config = ProcessorConfig(
            array,
            source.rate_hz,
            settings.speech_only,
            method,
            model=settings.model,
            keep_stationary=settings.keep_stationary,
            reference_count=source.reference_count,
            utterance_method=settings.method,
            prefers_commands=settings.prefer_commands,
            has_voice_gain=settings.auto_gain,
        )
        compile_kernels(dataclasses.replace(config, method=settings.method) if settings.utterances else config)
        service = Service(config, source, dispatcher)
        if settings.record:
            dispatcher.recording_metadata = {
                "made_by": "run",
                "settings": {
                    "method": settings.method,
                    "speech_only": settings.speech_only,
                    "keep_stationary": settings.keep_stationary,
                    "input_rate_hz": source.rate_hz,
                    "reference_channels": source.reference_count,
                },
                "models": compute_model_digests(settings.model, has_echo=service.processor.echo is not None),
            }
        service.apply_control(SetSteering(settings.azimuth))
        service.apply_control(SetIgnoredSectors(sectors))
        dispatcher.open_sinks()
        dispatcher.add_sink(ClippingMonitor())
        dispatcher.add_sink(SystemdNotifier())
        if source.is_live:
            dispatcher.add_sink(SnapshotSocket(dispatcher))
        stack.enter_context(handle_stop_signals(service.request_stop))
        service.run()
    return options.EXIT_BAD_INPUT if dispatcher.has_failed_output else 0


def _open_source(settings: ServiceSettings, array: "MicArray", stack: contextlib.ExitStack) -> "AudioSource":
    from auricle.cli import inputs
    from auricle.devices.signature_store import load_signature
    from auricle.health.rotation import has_undetectable_rotation
    from auricle.sources.capture import Capture
    from auricle.sources.file import FileSource
    from auricle.sources.referenced_capture import ReferencedCapture

    if settings.input:
        file = stack.enter_context(inputs.open_input(str(settings.input), array, reference=settings.reference))
        return FileSource(file, is_paced=not settings.unpaced and not file.is_pipe)
    if has_undetectable_rotation(array) and not load_signature(array):
        log.info(
            "%s can start with its directions 180° off; to correct that, run `auricle doctor --azimuth DEG` once",
            array.name,
        )
    capture = Capture(array, settings.device, settings.get_rate_hz(array), settings.format or array.device.format)
    return ReferencedCapture(capture, settings.reference) if settings.reference else capture
