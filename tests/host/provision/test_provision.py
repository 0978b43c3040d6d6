"""`auricle provision` on cards like Imager's. test_first_boot.py runs what it writes."""

import dataclasses
import hashlib
import lzma
import os
import shutil
import subprocess
import sys
import tomllib
import types
import zipfile
from pathlib import Path

import numpy as np
import pytest
import yaml

from auricle.arrays.loader import format_array_toml, load_array, preset_names
from auricle.arrays.response import HARMONIC_ORDERS, KNOT_FREQUENCIES_HZ, MicResponse
from auricle.config import ServiceSettings
from auricle.devices.boards import parse_pi_model
from auricle.errors import AuricleError
from auricle.runtime.model import MODEL_DIRECTORY, compute_model_digests
from auricle.util.options import load_settings
from auricle_host.provision import boot_files, bundle, wheels
from auricle_host.provision.debs import download_debs
from support.environment import ROOT
from support.sd_cards import CMDLINE, CONFIG, FIRSTRUN, USER_DATA, build_small_wheel, run_early_boot, write_card

USB = ("--array", "respeaker-usb")
CARDS = [(release, customised) for release in ("bookworm", "trixie") for customised in (True, False)]


@pytest.fixture(autouse=True)
def isolated_home(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CONFIG_HOME", str(tmp_path / "home"))
    monkeypatch.setattr(
        bundle, "build_project_wheel", lambda: build_small_wheel("auricle")
    )  # The real one has a test of its own.


@pytest.fixture
def card(tmp_path):
    return write_card(tmp_path / "boot 'fs\"", "trixie")


def read_files(directory):
    return {
        path.relative_to(directory).as_posix(): path.read_bytes() for path in directory.rglob("*") if path.is_file()
    }


def read_config_lines(card, section):
    """config.txt as the firmware of one model reads it."""
    lines = []
    applies = True
    for line in (card / "config.txt").read_text().splitlines():
        if line.startswith("["):
            applies = line in ("[all]", f"[{section}]")
        elif applies and line and not line.startswith("#") and line != "dtoverlay=":
            lines.append(line)
    return lines[3:]


def load_service_settings(card):
    return load_settings(ServiceSettings, {}, card / "auricle-setup/etc/auricle.toml")


@pytest.mark.parametrize(("release", "customised"), CARDS)
def test_provisioning_is_idempotent_and_reversible(cli, tmp_path, release, customised):
    original = read_files(card := write_card(tmp_path / "boot", release, customised))
    arguments = ("provision", card, "-a", "ccma8", "--serial", "/dev/ttyAMA0", "--udp", "laptop.local:7710", "--record")
    assert cli(*arguments, "--dry-run").returncode == 0
    assert (read_files(card), (tmp_path / "home").exists()) == (original, False)
    assert cli(*arguments).returncode == 0
    first_run_files = read_files(card)
    for name in original:
        assert (
            first_run_files[name] == original[name] or first_run_files[f"auricle-setup/backup/{name}"] == original[name]
        )
    assert cli(*arguments).returncode == 0
    assert read_files(card) == first_run_files
    assert (first_run_files["cmdline.txt"].count(b"\n"), b"serial0" in first_run_files["cmdline.txt"]) == (1, False)
    assert (b"systemd.run=" in first_run_files["cmdline.txt"]) == (release == "bookworm")
    assert boot_files.detect_release(card, boot_files.read_boot_files(card)) == release
    assert cli("provision", card, "--uninstall").returncode == 0
    assert read_files(card) == original
    assert "nothing of Auricle's" in cli("provision", card, "--uninstall").stdout


def test_new_options_replace_the_old_and_keep_the_users_edits(cli, card):
    cli("provision", card, "-a", "ccma8", "--serial", "/dev/ttyAMA0", "--serve", "0.0.0.0:7710")
    with (card / "config.txt").open("a") as file:
        file.write("gpu_mem=16\n")
    assert cli("provision", card, *USB).returncode == 0
    assert (card / "config.txt").read_text() == CONFIG + "gpu_mem=16\n"
    assert (card / "cmdline.txt").read_text().startswith(CMDLINE)
    assert (card / "auricle-setup/backup/config.txt").read_text() == CONFIG
    assert not (card / "auricle-setup/key").exists()


@pytest.mark.parametrize(
    "extra_yaml",
    ["", "bootcmd:\n  - [echo, 'a: b']\n", "bootcmd:\n", "...\n", "write_files:\n- path: /x\n  content: |\n    a\n"],
)
@pytest.mark.parametrize("encode", [str.encode, lambda text: text.replace("\n", "\r\n").encode("utf-8-sig")])
def test_user_data_settings_are_preserved(cli, card, extra_yaml, encode):
    (card / "user-data").write_bytes(encode(USER_DATA + extra_yaml))
    for _ in range(2):
        assert cli("provision", card, *USB).returncode == 0
    text = (card / "user-data").read_text()
    original_config = yaml.safe_load(USER_DATA + extra_yaml)
    *commands, hook_command = (merged := yaml.safe_load(text))["bootcmd"]
    assert text.startswith("#cloud-config\n")
    assert (commands, "hook.sh" in hook_command) == (original_config.get("bootcmd") or [], True)
    assert merged | {"bootcmd": 0} == original_config | {"bootcmd": 0}


def test_serial_link_disables_imagers_serial_console(cli, card):
    (card / "user-data").write_text(USER_DATA + "rpi:\n  interfaces:\n    spi: true\n    serial: true\n")
    cli("provision", card, *USB, "--serial", "/dev/serial0")
    interfaces = yaml.safe_load((card / "user-data").read_text())["rpi"]["interfaces"]
    assert interfaces == {"spi": True, "serial": {"console": False, "hardware": True}}


def test_booted_card_uses_firstrun_instead_of_cloud_init(cli, card):
    run_early_boot(card)
    cli("provision", card, *USB)
    assert "systemd.run=/boot/firmware/firstrun.sh" in (card / "cmdline.txt").read_text()
    assert "hook.sh" in (card / "firstrun.sh").read_text()


def test_config_lines_for_each_pi_model(cli, card):
    result = cli("provision", card, "-a", "respeaker-4mic", "--serial", "/dev/serial0", "--head", "pwm")
    assert all(
        arguments in result.stdout for arguments in ("neither ships nor builds", "HinTak/seeed-voicecard", "--before")
    )
    shared = ["dtparam=spi=on", "dtparam=i2c_arm=on", "dtparam=audio=off"]
    shared += ["dtoverlay=pwm-2chan,pin=12,func=4,pin2=13,func2=4"]
    for section in ("pi02", "pi3", "pi4"):
        assert read_config_lines(card, section) == [*shared, "enable_uart=1", "dtoverlay=disable-bt"]
    assert load_service_settings(card).serial == "/dev/ttyAMA0"
    cli("provision", card, "-a", "ccma8", "--pi", "Pi 5", "--head", "maestro:/dev/ttyAMA0")
    assert read_config_lines(card, "pi5") == ["dtoverlay=hifiberry-adc8x", "dtoverlay=uart0-pi5"]
    cli("provision", card, "-a", "ccma8", "--pi", "4B", "--device", "MCHStreamer")
    assert read_config_lines(card, "pi4") == []
    (overlay := card.parent / "mine-v2_0.dtbo").write_bytes(b"\xd0\x0d\xfe\xed")
    cli("provision", card, "-a", "respeaker-2mic", "--overlay", overlay)
    assert read_config_lines(card, "pi4") == ["dtoverlay=mine-v2_0"]
    assert (card / "overlays" / overlay.name).read_bytes() == overlay.read_bytes()


def test_overlay_option_keeps_the_mixer_settings(cli, card):
    assert cli("provision", card, "-a", "respeaker-2mic", "--overlay", "wm8960-soundcard,mclk=24000000").returncode == 0
    assert "Left Input Mixer Boost Switch=on" in (card / "auricle-setup/plan.sh").read_text()


def test_uninstall_keeps_backups_of_user_files(cli, card, tmp_path):
    (card / "user-data").write_text(user_data := USER_DATA + "bootcmd: [date]\n")
    (card / "overlays/custom.dtbo").write_text("first")
    (card / "auricle-setup/backup/overlays").mkdir(parents=True)
    (card / "auricle-setup/backup/overlays/custom.dtbo").write_text("backed up by 0.1.0")
    for content in ("second", "third"):
        (tmp_path / "custom.dtbo").write_text(content)
        assert cli("provision", card, *USB, "--overlay", tmp_path / "custom.dtbo").returncode == 0
    assert cli("provision", card, "--uninstall").returncode == 0
    expected = {b"backed up by 0.1.0", b"first", b"second", b"third", user_data.encode()}
    assert expected <= set(read_files(card).values())


@pytest.mark.parametrize(
    ("user_data", "expected_name"),
    [(USER_DATA, "pat"), ("#cloud-config\nusers: [default, {name: $(id)}]\n", "$(id)"), ("#cloud-config\n", "")],
)
def test_loopback_service_puts_a_user_name_and_no_key_on_the_card(cli, card, tmp_path, user_data, expected_name):
    (card / "user-data").write_text(user_data)
    assert cli("provision", card, *USB, "--serve", "7710").returncode == 0
    assert (card / "auricle-setup/user-name").read_text() == expected_name
    assert not (card / "auricle-setup/key").exists()
    assert not (tmp_path / "home").exists()


def test_documented_board_compatibility_matches(cli, card):
    page = (ROOT / "docs/pi.md").read_text().partition("## Boards")[2].partition("\n## ")[0]
    rows = [line.split(" | ") for line in page.splitlines() if line.startswith("| `")]
    cells = {name: row[1:5] for row in rows for name in row[0].split("`")[1::2]}
    assert set(cells) == set(preset_names())
    for name, row in cells.items():
        codes = [cli("provision", card, "-a", name, "--pi", pi, "--dry-run").returncode for pi in ("zero2", 3, 4, 5)]
        assert codes == [2 * (cell == "no") for cell in row], name


def test_device_tree_model_strings_are_parsed():
    names = (
        "5 Model B Rev 1.0",
        "500 Rev 1.0",
        "Compute Module 4 Rev 1.1",
        "3 Model B Plus Rev 1.4",
        "Zero 2 W Rev 1.0",
    )
    assert [parse_pi_model(f"Raspberry Pi {name}\0") for name in names] == ["5", "5", "4", "3", "zero2"]


def test_the_service_gets_the_settings_and_their_files_as_text(cli, card, tmp_path):
    special_characters = 'Pat\'s "ears" $(reboot) %h \\ é'
    (array := tmp_path / "my array.toml").write_text(format_array_toml(load_array("uma8")).replace('"uma8"', '"a\\nb"'))
    (head := tmp_path / "the head's.toml").write_text("lag_s = 0.2\n")
    (config := tmp_path / "mine.toml").write_text('speech_only = true\nazimuth = "-90°"\nmethod = "paint"\n')
    arguments = (
        "--device",
        special_characters,
        "--head",
        "sim",
        "--head-config",
        head,
        "--model",
        MODEL_DIRECTORY,
        "--config",
        config,
    )
    assert cli("provision", card, "-a", array, "--udp", "a.local:1", "--udp", "[::1]:2", *arguments).returncode == 0
    settings = load_service_settings(card)
    assert (settings.device, settings.udp) == (special_characters, ("a.local:1", "[::1]:2"))
    assert (settings.speech_only, settings.azimuth, settings.method) == (True, 270, "paint")
    assert load_array(settings.array) == load_array(array)
    assert (settings.head_config.read_text(), compute_model_digests(settings.model)) == (
        head.read_text(),
        compute_model_digests(),
    )
    assert str(tmp_path) not in (card / "auricle-setup/etc/auricle.toml").read_text()


def test_a_calibrated_preset_and_ignored_sectors_are_carried_whole(cli, card, tmp_path):
    array = load_array("respeaker-usb")
    coefficients = np.random.default_rng(0).normal(0, 0.1, (4, len(HARMONIC_ORDERS), len(KNOT_FREQUENCIES_HZ), 2))
    responses = map(MicResponse.from_coefficients, coefficients @ [1, 1j])
    mics = tuple(dataclasses.replace(mic, response=next(responses)) for mic in array.mics)
    (path := tmp_path / "calibrated.toml").write_text(format_array_toml(dataclasses.replace(array, mics=mics)))
    assert cli("provision", card, "-a", path, "--ignore", "90:40", "--ignore", "200").returncode == 0
    settings = load_service_settings(card)
    assert [mic.response for mic in load_array(settings.array).mics] == [mic.response for mic in mics]
    assert settings.ignore == ((90, 40), (200, 30))


def test_virtual_mic_adds_a_loopback_link_on_a_free_port(cli, card):
    assert cli("provision", card, *USB, "--virtual-mic", "--udp", "127.0.0.1:7710").returncode == 0
    assert load_service_settings(card).serve == "127.0.0.1:7711"
    assert "mic_arguments=(--subscribe=127.0.0.1:7711)" in (card / "auricle-setup/plan.sh").read_text()


def test_single_model_file_is_installed(cli, card, tmp_path):
    (tuned := tmp_path / "kitchen.tflite").write_bytes((MODEL_DIRECTORY / "direction.tflite").read_bytes() + bytes(16))
    assert cli("provision", card, *USB, "--model", tuned).returncode == 0
    assert (
        compute_model_digests(load_service_settings(card).model)
        == compute_model_digests(tuned)
        != compute_model_digests()
    )


def test_the_key_is_on_the_card_once_and_an_old_one_is_overwritten(cli, card, tmp_path):
    result = cli("provision", card, *USB, "--serve", "0.0.0.0:7710")
    key = (tmp_path / "home/auricle/key").read_bytes()
    assert [name for name, data in read_files(card).items() if key.strip() in data] == ["auricle-setup/key"]
    assert key.decode().strip() not in result.stdout + result.stderr
    os.link(card / "auricle-setup/key", clusters := tmp_path / "clusters")
    cli("key", tmp_path / "other")
    cli("provision", card, *USB, "--serve", "0.0.0.0:7710", "--key", tmp_path / "other")
    assert clusters.read_bytes() == bytes(len(key))
    assert tomllib.loads((card / "auricle-setup/etc/auricle.toml").read_text())["key"] == "key"


@pytest.mark.parametrize(
    ("arguments", "files", "cause"),
    [
        ("-a respeaker-6mic --pi 5", {}, "TDM"),
        ("-a respeaker-4mic --pi pi5 --device hw:1", {}, "TDM"),
        ("-a ccma8 --pi Zero2W", {}, "only the Pi 5"),
        ("-a uma8 --pi zero2 --serial /dev/ttyGS0", {}, "only USB port"),
        ("-a uma8 --serial /dev/serial0 --head feetech:/dev/ttyAMA0", {}, "cannot share"),
        ("-a uma8 --serial COM3", {}, "not a serial port"),
        ("-a uma8 --head maestro", {}, "not a serial port"),
        ("-a uma8 --head servo", {}, "no head driver"),
        ("-a uma8 --serve 0.0.0.0:7710 --no-encryption", {}, "loopback only"),
        ("-a uma8 --udp a:b", {}, "not an address"),
        ("-a uma8 --mqtt a:b", {}, "not an address"),
        ("-a uma8 --mqtt a --mqtt-config absent", {}, "absent"),
        ("-a uma8 --mqtt-name hall", {}, "need a broker"),
        ("-a uma8 --model absent.tflite", {}, "absent.tflite"),
        ("-a uma8 --key absent", {}, "auricle key"),
        ("-a uma8 --before absent", {}, "--before"),
        ("-a uma8 --overlay a;b", {}, "config.txt"),
        ("-a uma8 --overlay ,audio=off", {}, "config.txt"),
        ("-a uma8 --overlay absent", {}, "lacks the overlay"),
        ("-a uma8 --overlay absent.dtbo", {}, "give a .dtbo file"),
        ("-a uma8 --here", {}, "either"),
        ("-a coprime-3-4", {}, "--device"),
        ("", {}, "--array"),
        ("-a uma8", {"config.txt": None}, "not a Pi's boot partition"),
        ("-a uma8", {"cmdline.txt": "DO NOT EDIT THIS FILE\n"}, "not a Pi's boot partition"),
        ("-a uma8", {"kernel7l.img": ""}, "32-bit"),
        ("-a uma8", {"issue.txt": "Raspberry Pi reference 2023-05-03"}, "before Bookworm"),
        ("-a uma8", {"user-data": "#cloud-config\na: [\n"}, "user-data"),
        ("-a uma8", {"user-data": None, "firstrun.sh": FIRSTRUN}, "firstrun.sh"),
        ("-a uma8 --offline", {"user-data": None, "cmdline.txt": CMDLINE}, "--os"),
        ("-a uma8 --offline --mirror file:///absent", {}, "--mirror"),
    ],
)
def test_rejected_options_do_not_modify_the_card(cli, card, arguments, files, cause):
    for name, text in files.items():
        (card / name).unlink() if text is None else (card / name).write_text(text)
    original = read_files(card)
    result = cli("provision", card, *arguments.split())
    assert (result.returncode, read_files(card)) == (2, original)
    assert cause in result.stderr.splitlines()[-1]


def test_a_full_card_is_refused(cli, card, monkeypatch):
    monkeypatch.setattr(shutil, "disk_usage", lambda _: types.SimpleNamespace(free=2**20))
    original = read_files(card)
    result = cli("provision", card, *USB)
    assert (result.returncode, "1 MB free" in result.stderr, read_files(card)) == (2, True, original)


def test_wheel_is_reproducible_without_a_source_tree(tmp_path):
    name, wheel = wheels.build_project_wheel()
    (tmp_path / name).write_bytes(wheel)
    pip = [sys.executable, "-m", "pip", "install", "-q", "--no-deps", "--no-index", "--no-compile"]
    subprocess.run([*pip, "--target", tmp_path / "site", tmp_path / name], check=True)
    names = zipfile.ZipFile(tmp_path / name).namelist()
    assert {"auricle/models/mask.tflite", "auricle_host/provision/pi/install.sh"} <= set(names)
    code = "import sys, auricle_host.provision.wheels as w; sys.stdout.buffer.write(w.build_project_wheel()[1])"
    # -S leaves this environment, with its editable install, out of reach.
    rebuilt = subprocess.run([sys.executable, "-S", "-c", code], env={"PYTHONPATH": tmp_path / "site"}, stdout=-1)
    assert rebuilt.stdout == wheel


def test_wheel_markers_are_evaluated_for_the_pi(tmp_path, monkeypatch):
    index = [
        build_small_wheel(
            "native", tag="cp313-cp313-manylinux_2_39_aarch64", requirements=['arm; platform_machine == "aarch64"']
        ),
        build_small_wheel("native", tag="cp313-cp313-manylinux_2_17_x86_64"),
        build_small_wheel("arm", requirements=['exact; python_full_version == "3.13.5"']),
        *map(build_small_wheel, ("exact", "servo", "plots", "laptop")),
    ]
    for name, data in index:
        (tmp_path / name).write_bytes(data)
    monkeypatch.setenv("PIP_NO_INDEX", "1")
    monkeypatch.setenv("PIP_FIND_LINKS", str(tmp_path))
    requirements = [
        "native",
        'servo; extra == "servos"',
        'plots; extra == "host"',
        'laptop; platform_machine != "aarch64"',
    ]
    project_wheel = build_small_wheel("auricle", requirements=requirements)
    downloaded = wheels.download_wheels(project_wheel, ["servos"], wheels.RELEASES["trixie"])
    assert downloaded == dict([project_wheel, index[0], *index[2:5]])
    with pytest.raises(AuricleError, match="native"):
        wheels.download_wheels(project_wheel, [], wheels.RELEASES["bookworm"])


def test_deb_dependencies_are_resolved_and_verified(tmp_path):
    depends = {"audio": "Depends: c (>= 2), virtual | jack:any | other", "c": "", "other": ""}
    depends |= {"jack": "Pre-Depends: c, default-bus | other", "bus": "Provides: any-bus (= 1), default-bus"}
    (tmp_path / "pool").mkdir()
    stanzas = []
    for name, line in depends.items():
        (tmp_path / f"pool/{name}_1+b~1.deb").write_text(name)
        digest = hashlib.sha256(name.encode()).hexdigest()
        stanzas.append(f"Package: {name}\nFilename: pool/{name}_1+b~1.deb\nSHA256: {digest}\n{line}".strip())
    (index := tmp_path / "dists/trixie/main/binary-arm64/Packages.xz").parent.mkdir(parents=True)
    index.write_bytes(data := lzma.compress("\n\n".join(stanzas).encode()))
    (index.parents[2] / "InRelease").write_text(
        f" {hashlib.sha256(data).hexdigest()} 9 main/binary-arm64/Packages.xz\n"
    )
    names = [Path(name).name.partition("_")[0] for name in download_debs(tmp_path.as_uri(), "trixie", ["audio"])]
    assert names == ["InRelease", "Packages.xz", "audio", "c", "jack", "bus"]
    (tmp_path / "pool/c_1+b~1.deb").write_text("damaged")
    with pytest.raises(AuricleError, match="does not match"):
        download_debs(tmp_path.as_uri(), "trixie", ["audio"])


def test_the_serial_link_loads_with_the_only_cobs_that_has_a_wheel_for_a_pi():
    code = "from cobs import cobs; vars(cobs).pop('max_encoded_length', 0); import auricle.link.serial_line"
    assert subprocess.run([sys.executable, "-c", code]).returncode == 0


@pytest.mark.parametrize(
    ("tls_line", "expected"), [("", "broker.invalid:8883, with TLS"), ("tls = false", "broker.invalid:1883, without")]
)
def test_the_plan_names_the_port_and_transport_of_the_broker(cli, card, tmp_path, tls_line, expected):
    (config_path := tmp_path / "mqtt.toml").write_text(f'username = "a"\npassword = "b"\n{tls_line}')
    result = cli("provision", card, *USB, "--mqtt", "broker.invalid", "--mqtt-config", config_path, "--dry-run")
    assert expected in result.stdout
