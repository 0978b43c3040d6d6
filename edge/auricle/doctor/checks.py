"""Runs the checks in the order in which one fault causes the next."""

import dataclasses
import logging
import os
from collections.abc import Generator, Iterator
from pathlib import Path
from typing import NamedTuple

from auricle.arrays.geometry import MicArray
from auricle.arrays.loader import load_array
from auricle.config import METHODS, ServiceSettings
from auricle.constants import RATE_HZ
from auricle.devices import cards
from auricle.devices.capture_errors import CaptureError, ProblemCode
from auricle.doctor import drivers, machine, snapshots, system
from auricle.doctor.echo import check_echo
from auricle.doctor.findings import Finding
from auricle.doctor.load import check_live_load, measure_load
from auricle.doctor.mics import check_mics
from auricle.doctor.stream import check_stream, get_capture_remedy
from auricle.dsp.pcm import check_format
from auricle.errors import AudioError, AuricleError
from auricle.formats.audio_reader import prefix_errors
from auricle.formats.reference import open_audio_file, open_reference
from auricle.processor import ProcessorConfig
from auricle.sinks import snapshot_socket
from auricle.sinks.snapshot_socket import SnapshotFields
from auricle.sources.capture import Capture
from auricle.sources.file import FileSource
from auricle.sources.reference_stream import CHANNEL_COUNT, check_reference_name
from auricle.sources.referenced_capture import ReferencedCapture
from auricle.util.options import load_settings
from auricle.warm_up import compile_kernels

log = logging.getLogger(__name__)

CONFIG_PATH = "/etc/auricle/auricle.toml"
UNIT_PATH = "/etc/systemd/system/auricle.service"
_SHARED_FLAGS = ("array", "device", "rate", "format", "reference", "serial", "baud")  # those that `run` has too
_FALLBACK_ARRAY = "respeaker-usb"  # for the load, where the board is not known
_JOURNAL_HINT = "`journalctl -u auricle -e` says why"
_ACCESS_DENIED = Finding("service", "skipped", "one is running, but you may not ask it", "run the doctor with sudo")


_FORMAT_PROBLEMS = (ProblemCode.TOO_FEW_CHANNELS, ProblemCode.UNSUPPORTED_FORMAT)


class DoctorOptions(NamedTuple):
    """The flags of `auricle doctor`. Those that `run` has too are None unless given."""

    array: str | None
    device: str | None
    rate: int | None
    format: str | None
    reference: str | None
    serial: str | None
    baud: int | None
    run_config: Path | None
    seconds: float
    azimuth: float | None
    load: bool


class _RunningService(NamedTuple):
    socket_path: Path
    first_snapshot: SnapshotFields


def check_file(
    path: Path, array: MicArray, seconds: float, expected_deg: float | None, reference_path: str | None = None
) -> Iterator[Finding]:
    if reference_path:
        with open_reference(reference_path, RATE_HZ):  # An invalid reference is bad input, not a fault of the array.
            pass
    check = "channels"
    remedy = "give the --array that recorded it, or record all its channels as WAV or FLAC"
    try:
        with prefix_errors(path), open_audio_file(path, array, None, reference_path) as file:
            check = "capture"  # The header is valid, so any further error is in the samples.
            remedy = "if the card opened but gave no audio, run `auricle doctor` on that machine, to check its driver"
            compile_kernels(ProcessorConfig(array, file.rate_hz, reference_count=file.reference_count))
            collected_snapshots = snapshots.collect_from_source(array, FileSource(file, is_paced=False), seconds)
    except AudioError as error:
        if not os.path.isfile(path):  # noqa: PTH113 (Path.is_file raises PermissionError before 3.14)
            raise
        yield Finding(check, "fault", str(error), remedy)
        return
    yield from check_stream(array, collected_snapshots)
    yield from check_mics(array, collected_snapshots, expected_deg)
    yield from check_echo(collected_snapshots, has_reference_file=bool(reference_path))


def check_machine(args: DoctorOptions) -> Iterator[Finding]:
    requested_array = load_array(args.array) if args.array else None
    if args.reference:
        check_reference_name(args.reference)
    settings, config_findings = _resolve_settings(args)
    methods = [None, *(METHODS if args.load else [settings.method])]
    yield from system.check_os()
    yield from system.check_power()
    yield from system.check_time()
    yield from config_findings
    head_port = (settings.head or "").partition(":")[2]
    ports = [port for port in (settings.serial, head_port if head_port.startswith("/dev/") else None) if port]
    yield from system.check_serial(ports, settings.baud if settings.serial else None)

    service = yield from _find_service(requested_array, args.device)
    if service:
        array = snapshots.parse_snapshot_array(service.first_snapshot)
        device = service.first_snapshot["feed"].get("device")
    else:
        try:
            array, device = _apply_capture_settings(
                requested_array or load_array(settings.array or cards.detect_array()), settings
            )
        except AuricleError as error:
            if requested_array:
                raise
            yield from drivers.check_driver(None, None)
            yield _describe_unknown_board(error, is_configured=bool(settings.array))
            yield from measure_load(load_array(_FALLBACK_ARRAY), methods, settings.method, settings.model)
            return
    yield from drivers.check_driver(array, device)

    if service:
        yield from _check_running_service(service, array, args)
    else:
        yield from _check_device(array, device, settings, args)
    if args.load or not service:
        yield from measure_load(array, methods, settings.method, settings.model)


def _resolve_settings(args: DoctorOptions) -> tuple[ServiceSettings, list[Finding]]:
    """What `auricle run` would use: the doctor's flags, over the service's config."""
    path = args.run_config or machine.resolve_path(CONFIG_PATH)
    settings = ServiceSettings()
    findings = []
    if args.run_config or os.access(path, os.R_OK):
        try:
            settings = load_settings(ServiceSettings, {}, path)
            findings = [Finding("config", "ok", f"{path} is sound")]
        except AuricleError as error:
            if not os.path.isfile(path):  # noqa: PTH113 (Path.is_file raises PermissionError before 3.14)
                raise
            findings = [Finding("config", "fault", str(error), f"correct {path}")]
    elif os.access(path.parent, os.F_OK) and (os.access(path, os.F_OK) or not os.access(path.parent, os.X_OK)):
        findings = [Finding("config", "skipped", f"you may not read {path}", "run the doctor with sudo")]
    if (
        args.array and settings.array and args.array != settings.array
    ):  # The config's device settings are for another array.
        settings.device = settings.rate = settings.format = None
    vars(settings).update({name: value for name in _SHARED_FLAGS if (value := getattr(args, name)) is not None})
    return settings, findings


def _apply_capture_settings(array: MicArray, settings: ServiceSettings) -> tuple[MicArray, str | None]:
    rate_hz = settings.get_rate_hz(array)
    check_format(array, rate_hz, array.channels)
    device = dataclasses.replace(array.device, rate_hz=rate_hz, format=settings.format or array.device.format)
    return dataclasses.replace(array, device=device), settings.device


def _describe_unknown_board(error: AuricleError, is_configured: bool) -> Finding:
    if is_configured:
        return Finding("config", "fault", str(error), "correct the config file, or override it with flags")
    if cards.list_present_arrays():
        return Finding("card", "skipped", str(error), "run the doctor with --array")
    return drivers.describe_missing_card(
        "no known mic board was found", "say which it is with --array, to have its driver checked"
    )


def _find_service(
    requested_array: MicArray | None, device: str | None
) -> Generator[Finding, None, _RunningService | None]:
    """The running service that uses the requested array or device, if any."""
    is_service_detected = False
    for socket_path in snapshots.find_service_sockets():
        try:
            first_snapshot = snapshot_socket.query_snapshot(socket_path)
        except PermissionError:
            is_service_detected = True
            yield _ACCESS_DENIED
            continue
        except TimeoutError:
            is_service_detected = True
            message = f"one is running, but has not answered for {snapshot_socket.QUERY_TIMEOUT_S:g} s"
            yield Finding("service", "fault", message, f"sudo systemctl restart auricle; {_JOURNAL_HINT}")
            continue
        except OSError:  # a stale socket
            continue
        is_service_detected = True
        service_array = snapshots.parse_snapshot_array(first_snapshot)
        requested_card = cards.get_card_name(requested_array or service_array, device)
        service_card = cards.get_card_name(service_array, first_snapshot["feed"].get("device"))
        is_same_card = requested_card == service_card or set(cards.find_card_numbers(requested_card)) & set(
            cards.find_card_numbers(service_card)
        )
        if is_same_card or (not device and (requested_array or service_array).name == service_array.name):
            if requested_array and (requested_array.channels, requested_array.mics) != (
                service_array.channels,
                service_array.mics,
            ):
                message = (
                    f"it holds the card as {service_array.name}, so that is checked instead of {requested_array.name}"
                )
                yield Finding("service", "warning", message, "stop it to try another array, or correct its config")
            yield Finding(
                "service", "ok", f"it is running with {service_array.name}, and is asked in place of the card"
            )
            return _RunningService(socket_path, first_snapshot)
    directory = machine.resolve_path(snapshots.SERVICE_DIRECTORY)
    if (
        not is_service_detected
        and machine.path_exists(snapshots.SERVICE_DIRECTORY)
        and not os.access(directory, os.R_OK)
    ):
        yield _ACCESS_DENIED
    elif not is_service_detected and machine.path_exists(UNIT_PATH):
        message = "auricle.service is installed but not listening: it is stopped, starting or failing"
        yield Finding(
            "service", "warning", message, f"sudo systemctl start auricle; if it does not stay up, {_JOURNAL_HINT}"
        )
    return None


def _prompt_for_speech(args: DoctorOptions) -> None:
    position = "about a metre away" if args.azimuth is None else f"{args.azimuth:.0f}°"
    log.info("listening for %g s: talk from %s. No audio is kept", args.seconds, position)


def _check_running_service(service: _RunningService, array: MicArray, args: DoctorOptions) -> Iterator[Finding]:
    if args.reference:
        message = "its own reference is checked instead of --reference"
        yield Finding("service", "warning", message, "stop it to try another reference, or correct its config")
    card = drivers.check_card(array, service.first_snapshot["feed"].get("device"))
    if not service.first_snapshot["feed"]["problem"]:
        yield Finding("card", "ok", "the service has it open")
        _prompt_for_speech(args)
    elif card and card.verdict == "fault":
        yield card
        return
    try:
        collected_snapshots = snapshots.collect_from_service(service.socket_path, service.first_snapshot, args.seconds)
    except OSError:
        yield Finding("service", "fault", "it stopped answering during the examination", _JOURNAL_HINT)
        return
    for problem in collected_snapshots[-1]["stopped"]:
        yield Finding("service", "fault", problem, "put that right, and then: sudo systemctl restart auricle")
    yield from check_stream(array, collected_snapshots)
    yield from check_mics(array, collected_snapshots, args.azimuth)
    yield from check_echo(collected_snapshots)
    yield from check_live_load("the running service", collected_snapshots)


def _check_device(
    array: MicArray, device: str | None, settings: ServiceSettings, args: DoctorOptions
) -> Iterator[Finding]:
    if card := drivers.check_card(array, device):
        yield card
        if card.verdict != "ok":
            return
    reference_count = CHANNEL_COUNT if settings.reference else 0
    compile_kernels(
        ProcessorConfig(
            array, array.device.rate_hz, method=settings.method, model=settings.model, reference_count=reference_count
        )
    )
    try:
        capture = Capture(array, device, array.device.rate_hz, array.device.format)
        source = ReferencedCapture(capture, settings.reference) if settings.reference else capture
        _prompt_for_speech(args)
        collected_snapshots = snapshots.collect_from_source(
            array, source, args.seconds, settings.method, settings.model
        )
    except AuricleError as error:
        code = error.code if isinstance(error, CaptureError) else None
        check = "channels" if code in _FORMAT_PROBLEMS else "capture"
        yield Finding(check, "fault", str(error), get_capture_remedy(code))
        return
    yield from check_stream(array, collected_snapshots)
    yield from check_mics(array, collected_snapshots, args.azimuth)
    yield from check_echo(collected_snapshots)
    yield from check_live_load(f"listening live, with direction and {settings.method},", collected_snapshots)
