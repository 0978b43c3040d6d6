"""Prepare a Pi's SD card, so that its first boot installs Auricle and starts it. Or do the same on a running Pi.

Write 64-bit Pi OS Lite with Raspberry Pi Imager first, and plug the card in again. Imager's settings are kept.
It may be run again with other options. The first boot leaves auricle-log.txt on the card.

examples:
  auricle provision /Volumes/bootfs --array respeaker-usb --serve 0.0.0.0:7710
  auricle provision /Volumes/bootfs --array xvf3800 --virtual-mic --mqtt homeassistant.local --mqtt-config mqtt.toml
  auricle provision E: --array ccma8 --pi 5 --serial /dev/ttyAMA0 --record --offline
  auricle provision --here --array respeaker-usb --udp laptop.local:7710          (on the Pi itself)
  auricle provision --here --uninstall
"""

import argparse
import logging
import os
import re
import subprocess
import sys
import tempfile
from pathlib import Path

from auricle.cli import options
from auricle.devices.boards import parse_pi_model
from auricle.errors import AuricleError
from auricle.util.options import load_settings
from auricle.util.text import escape_control_characters
from auricle_host.provision import boot_files, card
from auricle_host.provision.boot_files import BUNDLE_NAME, BootFiles
from auricle_host.provision.hardware import Hardware, plan_hardware
from auricle_host.provision.options import ProvisionSettings
from auricle_host.provision.settings import build_config_files, build_mqtt_files, check_settings, needs_key

log = logging.getLogger(__name__)

_MODEL_PATH = Path("/proc/device-tree/model")
_INSTALLED_KEY_PATH = Path("/etc/auricle/key")


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("boot", nargs="?", type=Path, metavar="BOOT_DIR", help="the card's boot partition, bootfs")
    options.add_settings(parser, ProvisionSettings)


def run(args: argparse.Namespace) -> int:
    settings = load_settings(ProvisionSettings, vars(args), args.config)
    if settings.here == bool(args.boot):
        raise AuricleError("give either the card's boot partition, or --here on the Pi itself")
    if settings.here and not boot_files.PI_BOOT_DIRECTORY.is_dir():
        raise AuricleError(
            f"--here is for Pi OS, and this machine has no {boot_files.PI_BOOT_DIRECTORY}; give a card instead"
        )
    boot_path = boot_files.PI_BOOT_DIRECTORY if settings.here else args.boot
    original_files = boot_files.read_boot_files(boot_path)
    return (_uninstall_service if settings.uninstall else _install_service)(
        settings, boot_path, original_files, boot_files.remove_managed_lines(original_files)
    )


def _install_service(
    settings: ProvisionSettings, boot_path: Path, original_files: BootFiles, edited_files: BootFiles
) -> int:
    from auricle.arrays.loader import load_array
    from auricle.devices.cards import detect_array
    from auricle_host.provision import bundle

    if not (settings.array or settings.here):
        raise AuricleError("specify which mic array the Pi has with --array (`auricle arrays` lists them)")
    if settings.here and _MODEL_PATH.exists():
        settings.pi = parse_pi_model(_MODEL_PATH.read_text()) or settings.pi
    array = load_array(settings.array or detect_array())
    check_settings(array, settings)
    overlay, overlay_files = _resolve_overlay(settings.overlay)
    hardware = plan_hardware(array, settings, overlay)
    settings.reference = hardware.audio.reference
    settings.serve = hardware.audio.serve
    overlay_path = f"overlays/{hardware.board.overlay}.dtbo"
    if not overlay_files and overlay_path in (bundled_overlays := bundle.read_bundled_overlays()):
        overlay_files = {overlay_path: bundled_overlays[overlay_path]}
    boot_files.check_image(boot_path, "" if overlay_files else hardware.board.overlay)
    release = _resolve_release(settings, boot_path, original_files)
    edited_files = boot_files.add_hardware_lines(edited_files, hardware.lines, hardware.uses_uart)
    if not settings.here:
        edited_files = boot_files.add_boot_hook(edited_files, hardware.uses_uart)
    files = bundle.build_installer_files(settings, hardware, release)
    files |= {f"etc/{name}": data for name, data in build_config_files(array, settings).items()}
    files |= build_mqtt_files(settings.mqtt_config) if settings.mqtt_config else {}
    if not settings.here:  # An install on a Pi has no YAML parser. It keeps the name that the card gave it, if any.
        files["user-name"] = boot_files.find_user_name(original_files).encode()
    key_path = _resolve_key_path(settings)
    if settings.here and not settings.dry_run:
        _reexecute_as_root(*(["--key", str(key_path)] if key_path else []))
    _print_plan(settings, hardware, files, card.list_changed_files(original_files, edited_files), key_path)
    if settings.dry_run:
        print("This was a dry run, and nothing has changed.")
        return 0

    files |= bundle.collect_packages(settings, hardware, release)
    if key_path:
        from auricle.link.keys import read_key

        files["key"] = f"{read_key(key_path).hex()}\n".encode()
    for name, data in overlay_files.items():
        if (target_path := boot_path / name).exists() and target_path.read_bytes() != data:
            card.keep_numbered_copy(target_path)
        card.write_file(target_path, data)
    if settings.here:
        return _install_here(boot_path, files, original_files, edited_files, bool(settings.before))
    card.write_card(boot_path, files, original_files, edited_files)
    print("Eject the card, and boot the Pi. If it is not listening in half an hour, read auricle-log.txt on it.")
    return 0


def _install_here(
    boot_path: Path, files: card.Files, original_files: BootFiles, edited_files: BootFiles, has_script: bool
) -> int:
    (boot_path / BUNDLE_NAME / "pending").unlink(
        missing_ok=True
    )  # Otherwise the next boot would restore the card's settings
    card.write_edits(boot_path, original_files, edited_files)
    card.remove_secrets(boot_path)
    with tempfile.TemporaryDirectory() as directory:
        for name, data in files.items():
            card.write_file(Path(directory, name), data)
        sys.stdout.flush()
        if subprocess.run(["bash", Path(directory, "install.sh")], cwd="/").returncode:
            return 1
    if original_files != edited_files or has_script:
        print("Reboot, for the boot settings and any new driver: sudo reboot")
    return 0


def _uninstall_service(
    settings: ProvisionSettings, boot_path: Path, original_files: BootFiles, edited_files: BootFiles
) -> int:
    from auricle_host.provision.bundle import read_bundled_overlays, read_script

    if not settings.here and original_files == edited_files and not (boot_path / BUNDLE_NAME).exists():
        print(f"{escape_control_characters(str(boot_path))} has nothing of Auricle's on it.")
        return 0
    if settings.here and not settings.dry_run:
        _reexecute_as_root()
        if subprocess.run(["bash", "-c", read_script("backup.sh") + read_script("uninstall.sh")], cwd="/").returncode:
            return 1
    if not settings.dry_run:
        card.write_edits(boot_path, original_files, edited_files, back_up=False)
        card.remove_bundle(boot_path)
        for name, data in read_bundled_overlays().items():
            if (boot_path / name).is_file() and (boot_path / name).read_bytes() == data:
                (boot_path / name).unlink()
    removed_items = [
        f"{BUNDLE_NAME}/",
        *(f"our lines in {name}" for name in card.list_changed_files(original_files, edited_files)),
    ]
    if settings.here:
        removed_items += ["the service", "its user", "/opt/auricle"]
    print(f"{'Would remove' if settings.dry_run else 'Removed'} {', '.join(removed_items)}.")
    if settings.here:
        print("Recordings, system packages, users' keys, /etc/auricle and /var/lib/auricle are kept.")
    return 0


def _reexecute_as_root(*extra_arguments: str) -> None:
    if os.geteuid():
        os.execvp("sudo", ["sudo", sys.executable, "-Bm", "auricle", *sys.argv[1:], *extra_arguments])


def _resolve_overlay(text: str | None) -> tuple[str | None, card.Files]:
    """The dtoverlay value for config.txt, and the file to copy if `text` is a .dtbo path."""
    is_file = text is not None and text.lower().endswith(".dtbo")
    overlay = Path(text).stem if text and is_file else text
    pattern = r"\w[\w.-]{0,79}" if is_file else r"\w[\w,=.-]{0,79}"
    if overlay is not None and not re.fullmatch(pattern, overlay, re.ASCII):
        raise AuricleError(
            f"the overlay {overlay!r} cannot go in config.txt; use up to 80 letters, digits and - _ . for NAME, "
            "in NAME.dtbo or NAME,PARAMETER=VALUE"
        )
    if not (text and is_file):
        return overlay, {}
    try:
        return overlay, {f"overlays/{overlay}.dtbo": Path(text).read_bytes()}
    except OSError as error:
        raise AuricleError(f"--overlay {text}: {error.strerror}; give a .dtbo file on this machine") from None


def _resolve_release(settings: ProvisionSettings, boot_path: Path, texts: BootFiles) -> str | None:
    """The Debian release for --offline, or None without that option."""
    if not settings.offline:
        return None
    if settings.here:
        raise AuricleError("--offline is for a card; to install with no network, provision the Pi's card on a laptop")
    if release := settings.os or boot_files.detect_release(boot_path, texts):
        return str(release)
    raise AuricleError(f"{boot_path} does not show which release it holds; give --os bookworm or --os trixie")


def _resolve_key_path(settings: ProvisionSettings) -> Path | None:
    """The path of the key to install, generated if missing. None if no key is needed, or the Pi already has one."""
    from auricle.link.keys import create_key, get_default_key_path, read_key

    if not needs_key(settings) or (settings.here and not settings.key and _INSTALLED_KEY_PATH.exists()):
        return None
    path: Path = settings.key or get_default_key_path()
    if settings.key or path.exists():
        read_key(path)
    elif not settings.dry_run:
        create_key(path)
        log.info("made a key in %s, where listen and view look for it", path)
    return path


def _describe_broker(settings: ProvisionSettings) -> str:
    """A password enables TLS by default, and a broker without TLS would otherwise show only in the Pi's log."""
    from auricle.link.addresses import Address
    from auricle.sinks.mqtt.settings import load_mqtt_settings

    broker = load_mqtt_settings(settings)
    description = f"The MQTT broker is {Address(broker.host, broker.port)}"
    if not broker.tls:
        return f"{description}, without TLS."
    return f"{description}, with TLS. If it has no certificate, set `tls = false` in the file of --mqtt-config."


def _print_plan(
    settings: ProvisionSettings, hardware: Hardware, files: card.Files, edited_names: list[str], key_path: Path | None
) -> None:
    lines = [
        "/etc/auricle/auricle.toml:",
        *(f"  {line}" for line in files["etc/auricle.toml"].decode().split("\n")[1:-1]),
    ]
    if hardware.lines:
        lines += ["config.txt:", *(f"  {line}" for line in hardware.lines)]
    if edited_names:
        lines.append(f"Changes {', '.join(edited_names)}, with backups in {BUNDLE_NAME}/backup.")
    if not settings.here:
        package_note = (
            "with every package that it needs" if settings.offline else "and the Pi fetches the rest from the network"
        )
        lines.append(f"{BUNDLE_NAME}/ carries Auricle, {package_note}.")
    if key_path:
        key_note = "Receivers need a copy." if settings.here else "The first boot takes it off the boot partition."
        lines.append(f"The key is {key_path}. {key_note}")
    if (settings.udp or settings.serve) and not settings.no_encryption:
        lines.append("On the Pi, only the service and the user that Imager created can read the key.")
    if settings.mqtt:
        lines.append(_describe_broker(settings))
    if settings.mqtt_config and not settings.here:
        lines.append("The first boot takes the MQTT credentials off the boot partition.")
    if settings.record:
        lines.append("It records while a USB drive named AURICLE, formatted as exFAT or FAT32, is plugged in.")
    elif not (settings.udp or settings.serve or settings.serial or settings.odas or settings.head or settings.mqtt):
        lines.append("It will send and save nothing; for that, add --virtual-mic, --serve, --serial or --record.")
    print("\n".join(map(escape_control_characters, lines + hardware.notes)))
