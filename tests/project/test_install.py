"""The base install, outside the checkout: from a wheel and from a git URL, in a read-only directory."""

import contextlib
import os
import shutil
import subprocess
import sys

import pytest

from auricle.devices.servos import DRIVERS
from support import fake_servos
from support.environment import ROOT, require_program
from support.live import HEX_ARRAY, write_dialogue
from support.sd_cards import IMPORT_EDGE, write_card

pytestmark = pytest.mark.heavy


def run_checked(*command, **options):
    result = subprocess.run(command, capture_output=True, text=True, **options)
    assert result.returncode == 0, result.stderr
    return result


def find_oldest_python():
    """A Pi has an older Python than the one that runs the tests."""
    candidates = filter(None, (shutil.which(f"python3.{minor}") for minor in range(11, sys.version_info.minor)))
    usable_paths = (
        path for path in candidates if not subprocess.run([path, "-m", "ensurepip", "--version"]).returncode
    )
    return next(usable_paths, sys.executable)


@pytest.fixture(scope="module")
def venv(tmp_path_factory):
    directory = tmp_path_factory.mktemp("install")
    run_checked(find_oldest_python(), "-m", "venv", directory / "venv")
    pip = directory / "venv/bin/pip"
    run_checked(pip, "wheel", "--no-deps", "-w", directory, ROOT)
    run_checked(pip, "install", "--no-compile", "--only-binary=:all:", *directory.glob("auricle-*.whl"))
    return directory / "venv"


@pytest.fixture(scope="module")
def run_installed(venv):
    """Runs the installed command with no way to write to the install, even as root."""
    if os.geteuid() == 0:
        require_program("setpriv")
    prefix = ["setpriv", "--bounding-set=-dac_override"] if os.geteuid() == 0 else []
    environment = {"HOME": str(venv.parent), "LANG": "C.UTF-8", "PATH": os.environ["PATH"]}

    def run_installed(*arguments):
        run_checked("chmod", "-R", "a-w", venv)
        try:
            assert subprocess.run([*prefix, "touch", venv / "x"], capture_output=True).returncode != 0
            return subprocess.run(
                [*prefix, venv / "bin/auricle", *arguments],
                capture_output=True,
                text=True,
                cwd=venv.parent,
                env=environment,
            )
        finally:
            run_checked("chmod", "-R", "u+w", venv)

    return run_installed


def test_the_wheel_runs_read_only_and_rebuilds_a_damaged_cache(venv, run_installed):
    package_list = run_checked(venv / "bin/pip", "list").stdout.lower()
    assert not any(name in package_list for name in ("scipy", "tensorflow", "matplotlib"))
    first = run_installed("demo")
    assert first.returncode == 0, first.stderr
    assert "compiling" in first.stderr
    assert "-m pip install 'auricle[host]'" in first.stdout
    second = run_installed("demo")
    assert (second.stdout, second.stderr) == (first.stdout, "")

    cache = venv.parent / ".cache/auricle"
    for pattern in ("*_whiten*.nbi", "*_compute_correlations*.nbc"):  # as a power cut leaves them
        next(cache.rglob(pattern)).write_bytes(b"")
    assert run_installed("demo").stdout == first.stdout
    assert run_installed("demo").stderr == ""


def test_every_module_of_the_edge_loads(venv):
    result = run_checked(venv / "bin/python", "-c", IMPORT_EDGE, cwd=venv.parent)
    assert "auricle.service" in result.stdout.split()


def test_a_missing_extra_is_named(run_installed):
    result = run_installed("train", "--speech", ROOT / "benchmarks/voices", "--noise", ROOT / "benchmarks/voices")
    assert result.returncode == 2
    assert "-m pip install 'auricle[train]'" in result.stderr


def test_provision_names_its_missing_extra(venv, run_installed):
    result = run_installed("provision", write_card(venv.parent / "bootfs", "trixie"), "-a", "xvf3800", "--dry-run")
    assert result.returncode == 2
    assert "-m pip install 'auricle[host]'" in result.stderr


def test_calibration_needs_no_extra(venv):
    """It runs on a provisioned Pi, which has none."""
    modules = ", ".join(f"auricle_host.calibration.{name}" for name in ("mounting", "procedure", "sessions"))
    assert run_checked(venv / "bin/python", "-c", f"import {modules}", cwd=venv.parent).returncode == 0


# An I2C adapter cannot be emulated without a kernel module, and a fake servo on a loaded machine replies late.
SITE_CUSTOMIZATION = """
import dynamixel_sdk.port_handler, fake_servos, periphery, scservo_sdk.port_handler
periphery.I2C = fake_servos.FakePca9685
dynamixel_sdk.port_handler.LATENCY_TIMER = scservo_sdk.port_handler.LATENCY_TIMER = 5000
"""


@pytest.fixture(scope="module")
def run_in_unit_sandbox(venv):
    """Runs the service with the systemd unit's view of the file system, as a user without capabilities."""
    require_program("bwrap")
    unit = (ROOT / "host/auricle_host/provision/pi/auricle.service").read_text().splitlines()
    assert {"ProtectSystem=strict", "ProtectHome=yes", "PrivateTmp=yes", "CapabilityBoundingSet="} <= set(unit)
    # The sandbox leaves /dev and /sys writable, which is only faithful without these directives.
    assert not any(line.startswith(("Device", "PrivateDevices", "ProtectKernelTunables")) for line in unit)
    interpreter = (venv / "bin/python").resolve()  # pyenv installs it in a home directory.
    inaccessible_paths = [path for path in ("/home", "/root", "/run/user") if not interpreter.is_relative_to(path)]
    for line in unit:
        if line.startswith("InaccessiblePaths="):
            inaccessible_paths += [path.lstrip("-") for path in line.partition("=")[2].split()]
    extras_directory = venv.parent / "extras"
    run_checked(
        venv / "bin/pip", "install", "--no-deps", "--target", extras_directory, "dynamixel-sdk", "ftservo-python-sdk"
    )
    shutil.copy(fake_servos.__file__, extras_directory)
    (extras_directory / "sitecustomize.py").write_text(SITE_CUSTOMIZATION)
    (cache_directory := venv.parent / ".cache/auricle").mkdir(parents=True, exist_ok=True)
    clip = write_dialogue(venv.parent / "dialogue.wav", 2)

    def run_service(head, pwm_class_directory):
        command = ["bwrap", "--unshare-user", "--uid", "999", "--gid", "999", "--cap-drop", "ALL", "--die-with-parent"]
        command += ["--ro-bind", "/", "/", "--dev-bind", "/dev", "/dev", "--tmpfs", "/tmp", "--chdir", "/"]
        for path in filter(os.path.isdir, inaccessible_paths):
            command += ["--perms", "0000", "--tmpfs", path]
        command += ["--ro-bind", venv.parent, venv.parent]
        command += ["--tmpfs", "/var/cache", "--bind", cache_directory, "/var/cache/auricle"]
        command += ["--tmpfs", "/sys/class", "--bind", pwm_class_directory, "/sys/class/pwm"]
        command += [venv / "bin/auricle", "run", "-a", HEX_ARRAY, "--input", clip, "--unpaced", "--head", head]
        environment = {"PATH": os.environ["PATH"], "XDG_CACHE_HOME": "/var/cache", "PYTHONPATH": str(extras_directory)}
        return subprocess.run(command, capture_output=True, text=True, env=environment)

    return run_service


@pytest.mark.parametrize("driver", DRIVERS)
def test_every_head_driver_starts_under_the_units_restrictions(run_in_unit_sandbox, tmp_path, driver):
    chips = fake_servos.create_pwm_class_directory(tmp_path / "pwm", fake_servos.PI_5_LINUX_6_6_CHIPS)
    servo = {
        "maestro": fake_servos.FakeMaestro("USB Dual Port"),
        "dynamixel": fake_servos.FakeDynamixel(),
        "feetech": fake_servos.FakeFeetech(),
    }.get(driver)
    with contextlib.ExitStack() as stack:
        port = stack.enter_context(fake_servos.open_serial_device(servo))[0] if servo else ""
        result = run_in_unit_sandbox(f"{driver}:{port}", chips)
    assert result.returncode == 0, result.stderr
    assert "Traceback" not in result.stderr
    assert "has stopped" not in result.stderr
    if driver == "pwm":
        assert int((chips / "pwmchip2/pwm0/duty_cycle").read_text()) == pytest.approx(2_100_000, abs=60_000)
    elif driver == "maestro":
        assert servo.pulses_us[0] == 2000
    elif servo:
        assert servo.position == pytest.approx(2048 + 60 * 4096 / 360, abs=70)


def test_a_missing_pwm_chip_is_named_under_the_units_restrictions(run_in_unit_sandbox, tmp_path):
    result = run_in_unit_sandbox("pwm", fake_servos.create_pwm_class_directory(tmp_path / "pwm", {}))
    assert result.returncode == 2, result.stderr
    assert "no PWM chip" in result.stderr


def test_a_git_url_installs_the_models(venv, tmp_path):
    require_program("git")
    run_checked(venv / "bin/pip", "install", "--no-deps", "--target", tmp_path, f"git+{ROOT.as_uri()}")
    assert {path.stem for path in (tmp_path / "auricle/models").iterdir()} == {
        "direction",
        "mask",
        "direction-echo",
        "mask-echo",
        "ccma8",
    }
    listing = run_checked(venv / "bin/python", "-m", "auricle", "arrays", cwd=tmp_path).stdout
    assert "respeaker-6mic" in listing
