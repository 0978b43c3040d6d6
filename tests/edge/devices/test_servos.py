"""The drivers, on pseudo-terminals and fake buses that refuse what the devices refuse."""

import contextlib
import threading
import time

import periphery
import pytest

from auricle import AuricleError, Frame, Track
from auricle.constants import FRAME_S
from auricle.devices import pwm_chips, servo_worker
from auricle.devices.servo_worker import open_driver, open_head
from auricle.head.following import FollowingMonitor
from auricle.head.settings import Axis, HeadSettings
from support.fake_servos import (
    PI_5_LINUX_6_6_CHIPS,
    FakeDynamixel,
    FakeFeetech,
    FakeMaestro,
    FakePca9685,
    create_pwm_class_directory,
    open_serial_device,
)
from support.live import HEX_ARRAY, find_free_address, start_command, write_dialogue

PAN_TILT = HeadSettings(tilt=Axis(-10, 30, per_degree=-5))


@pytest.mark.parametrize("where", ["run", "listen"])
def test_a_maestro_with_no_settings_turns_counter_clockwise_with_longer_pulses(tmp_path, where):
    clip = write_dialogue(tmp_path / "x.wav", 2.4)
    address = find_free_address()
    with open_serial_device(maestro := FakeMaestro("USB Dual Port", (496, 2496))) as (port, requests):
        head = {where: ("--head", f"maestro:{port}")}
        with start_command("listen", "--udp", address, *head.get("listen", ())) as listener:
            listener.stdout.readline()
            with start_command(
                "run", "-a", HEX_ARRAY, "--input", clip, "--udp", address, *head.get("run", ())
            ) as service:
                assert service.wait() == 0
            time.sleep(0.3)
            command_count = b"".join(requests).count(0x84)
            time.sleep(0.5)
            listener.terminate()
            assert listener.wait() == 0
    assert (requests[0][:4], b"".join(requests).count(0x84)) == (bytes.fromhex("84 00 70 2E"), command_count)
    assert maestro.pulses_us[0] == pytest.approx(2100, abs=60)


@pytest.fixture(autouse=True)
def extend_sdk_timeouts(monkeypatch):
    """The SDKs busy-wait, which starves a fake servo's thread."""
    for sdk in ("dynamixel_sdk", "scservo_sdk"):
        monkeypatch.setattr(f"{sdk}.port_handler.LATENCY_TIMER", 200)


def test_dynamixel():
    with (
        open_serial_device(servo := FakeDynamixel(position=2560)) as (port, requests),
        contextlib.closing(open_driver(f"dynamixel:{port}", HeadSettings())) as driver,
    ):
        assert driver.start_deg == [45]
        driver.move([0])
        assert requests[-1] == bytes.fromhex("FF FF FD 00 01 09 00 03 74 00 00 08 00 00 42 89")
        driver.move([-90])
    assert (int.from_bytes(servo.table[116:120], "little"), servo.table[64]) == (1024, 1)
    for fake, settings, cause in (
        (FakeDynamixel(mode=1), HeadSettings(), "position mode"),
        (FakeDynamixel(), PAN_TILT, "servo 2"),
    ):
        with open_serial_device(fake) as (port, _), pytest.raises(AuricleError, match=cause):
            open_driver(f"dynamixel:{port}", settings)


def test_feetech():
    settings = HeadSettings(Axis(speed_deg_per_s=87.88))
    with (
        open_serial_device(FakeFeetech(1536)) as (port, requests),
        contextlib.closing(open_driver(f"feetech:{port}", settings)) as driver,
    ):
        assert driver.start_deg == [-45]
        driver.move([0])
    assert requests[-1] == bytes.fromhex("FF FF 01 0A 03 29 00 00 08 00 00 E8 03 D5")  # position 2048, speed 1000


def test_pca9685(monkeypatch):
    chip = FakePca9685()
    registers = chip.registers
    registers[0] = 0x01  # left awake by another program
    monkeypatch.setattr(periphery, "I2C", lambda path: chip)
    driver = open_driver("pca9685", PAN_TILT)
    driver.move([30, 20])
    assert driver.read_angles_deg() == pytest.approx([30, 20], abs=0.5)
    count_us = (registers[0xFE] + 1) / 25
    assert (registers[0xFE], registers[0] & 0x10) == (121, 0)
    assert [int.from_bytes(registers[n : n + 2], "little") * count_us for n in (8, 12)] == pytest.approx(
        [1800, 1400], abs=3
    )


def test_hardware_pwm_keeps_off_the_i2s_pins(monkeypatch, tmp_path):
    outputs = {}

    class Output:
        period_ns = 0

        def __init__(self, chip, channel):
            outputs[chip, channel] = self

        def enable(self):
            assert 0 < self.duty_cycle_ns <= self.period_ns
            self.pulse_us = self.duty_cycle_ns / 1000

    monkeypatch.setattr(periphery, "PWM", Output)
    chips = create_pwm_class_directory(tmp_path / "pwm", PI_5_LINUX_6_6_CHIPS)
    monkeypatch.setattr(pwm_chips, "PWM_CLASS_DIRECTORY", chips)
    monkeypatch.setattr(pwm_chips, "BOOT_CONFIG", config := tmp_path / "config.txt")
    for overlay in ("pwm-2chan", "pwm", "pwm-2chan,pin=12,func=4"):
        config.write_text(f"dtparam=i2s=on\ndtoverlay={overlay}\n")
        with pytest.raises(AuricleError, match="GPIO18"):
            open_driver("pwm", PAN_TILT)
    config.write_text("#dtoverlay=pwm\ndtoverlay=pwm-2chan,pin=12,func=4,pin2=13,func2=4\n")
    open_driver("pwm:2", PAN_TILT).move([-30, 0])
    assert {name: output.pulse_us for name, output in outputs.items()} == {(2, 0): 1200, (2, 1): 1500}
    with pytest.raises(AuricleError, match="under 2"):
        open_driver("pwm", HeadSettings(Axis(channel=2)))


@pytest.mark.parametrize(
    ("devices", "requested_number", "expected_number"),
    [
        (PI_5_LINUX_6_6_CHIPS, "", 2),
        ({0: "1f0009c000.pwm", 1: "1f00098000.pwm"}, "", 1),
        ({0: "fe20c000.pwm"}, "", 0),
        ({0: "fd8b0010.pwm"}, "", 0),
        (PI_5_LINUX_6_6_CHIPS, "6", 6),
        (PI_5_LINUX_6_6_CHIPS, "1", None),
        (PI_5_LINUX_6_6_CHIPS, "x", None),
        ({0: "1f0009c000.pwm"}, "", None),
        ({}, "", None),
    ],
)
def test_pwm_chip_selection(monkeypatch, tmp_path, devices, requested_number, expected_number):
    monkeypatch.setattr(pwm_chips, "PWM_CLASS_DIRECTORY", create_pwm_class_directory(tmp_path / "pwm", devices))
    if expected_number is None:
        with pytest.raises(AuricleError, match=r"no PWM chip.*dtoverlay"):
            pwm_chips.find_pwm_chip(requested_number)
    else:
        assert pwm_chips.find_pwm_chip(requested_number) == expected_number


class HeadRig:
    """A head on a real driver thread. `yaw_deg` is the pose that would be applied to the tracks."""

    def __init__(self, stack, directory, spec, array_on_head=True):
        (config := directory / "head.toml").write_text(f"array_on_head = {str(array_on_head).lower()}")
        self.head = stack.enter_context(open_head(spec, config, self.set_pose))
        self.time_s = 0
        self.yaw_deg = None

    def set_pose(self, time_s, yaw_deg, pitch_deg):
        self.yaw_deg = yaw_deg

    def follow_until(self, azimuth_deg, condition):
        deadline_s = time.monotonic() + 30
        while True:
            self.time_s += FRAME_S
            self.head.process_frame(Frame(self.time_s, (Track(1, azimuth_deg, 0, 0.9, 0.95),), sounding=True))
            if condition():
                return
            assert time.monotonic() < deadline_s, (self.yaw_deg, self.head.get_problem())
            time.sleep(FRAME_S / 4)

    def is_at(self, yaw_deg):
        return abs(self.yaw_deg - yaw_deg) < 0.3 and not self.head.is_moving


@pytest.fixture
def stack():
    with contextlib.ExitStack() as exit_stack:
        yield exit_stack


@pytest.mark.parametrize("driver", ["maestro", "dynamixel", "feetech"])
def test_limited_travel_is_reported_and_the_pose_is_the_measured_one(stack, tmp_path, driver):
    servo = {"maestro": FakeMaestro("USB Dual Port"), "dynamixel": FakeDynamixel(), "feetech": FakeFeetech()}[driver]
    servo.travel = (0, 2048 + round(50 * 4096 / 360))  # The Maestro's factory limit is also at 50°.
    rig = HeadRig(stack, tmp_path, f"{driver}:{stack.enter_context(open_serial_device(servo))[0]}")
    rig.follow_until(
        85, lambda: "pan servo is at 50°, not the commanded 85°" in rig.head.get_problem() and rig.is_at(50)
    )
    rig.follow_until(20, lambda: not rig.head.get_problem() and rig.is_at(20))


@pytest.mark.parametrize("array_on_head", [True, False])
def test_a_maestro_in_uart_mode_is_reported(stack, tmp_path, array_on_head):
    port, requests = stack.enter_context(open_serial_device(FakeMaestro()))
    rig = HeadRig(stack, tmp_path, f"maestro:{port}", array_on_head)
    rig.follow_until(70, lambda: "USB Dual Port" in rig.head.get_problem())
    assert (0x84 in b"".join(requests)) != array_on_head
    if array_on_head:
        rig.follow_until(70, lambda: rig.is_at(0))


@pytest.mark.parametrize(("driver", "servo_class"), [("dynamixel", FakeDynamixel), ("feetech", FakeFeetech)])
def test_power_loss_at_rest_is_reported_and_the_pose_is_held(stack, tmp_path, driver, servo_class):
    servo = servo_class()
    rig = HeadRig(stack, tmp_path, f"{driver}:{stack.enter_context(open_serial_device(servo))[0]}")
    rig.follow_until(30, lambda: rig.is_at(30) and servo.position == 2389)
    servo.is_powered = False
    rig.follow_until(30, lambda: "last known pose: servo 1" in rig.head.get_problem())
    end_s = rig.time_s + 2
    rig.follow_until(80, lambda: rig.time_s > end_s)
    assert rig.yaw_deg == pytest.approx(30, abs=0.5)


def test_a_pca9685_is_configured_again_after_a_reset(stack, tmp_path, monkeypatch):
    chip = FakePca9685()
    monkeypatch.setattr(periphery, "I2C", lambda path: chip)
    rig = HeadRig(stack, tmp_path, "pca9685")
    rig.follow_until(30, lambda: rig.is_at(30))
    expected_registers = bytes(chip.registers)
    chip.reset_registers()
    rig.follow_until(30, lambda: chip.registers == expected_registers and not rig.head.get_problem())


class UnreliableDriver:
    """A custom driver without read-back. Its first attempt at 30° fails, and moves past 60° block."""

    def __init__(self, port, settings):
        UnreliableDriver.instance = self
        self.angle_deg = 0
        self.has_failed = False
        self.unblocked = threading.Event()

    def move(self, angles_deg):
        if angles_deg[0] == pytest.approx(30) and not self.has_failed:
            self.has_failed = True
            raise OSError("timeout")
        if angles_deg[0] > 60:
            self.unblocked.wait(30)
        self.angle_deg = angles_deg[0]

    def close(self):
        pass


def test_a_failed_move_is_retried_and_a_blocked_call_is_reported(stack, tmp_path, monkeypatch):
    monkeypatch.setattr(servo_worker, "_CALL_TIMEOUT_S", 0.2)
    rig = HeadRig(stack, tmp_path, f"{__name__}.UnreliableDriver")
    driver = UnreliableDriver.instance
    rig.follow_until(30, lambda: driver.angle_deg == pytest.approx(30))
    rig.follow_until(85, lambda: "has not returned" in rig.head.get_problem() and rig.is_at(driver.angle_deg))
    driver.unblocked.set()
    rig.follow_until(85, lambda: not rig.head.get_problem() and rig.is_at(85))


@pytest.mark.parametrize(("delay_frames", "is_reported"), [(0, False), (8, False), (20, True)])
def test_only_an_abnormal_delay_is_a_following_error(delay_frames, is_reported):
    monitor = FollowingMonitor(HeadSettings())
    commands_deg = [0] * 30 + [*range(0, 90, 6), *range(90, -90, -6)] + [-90] * 30
    problems = []
    for index, command_deg in enumerate(commands_deg):
        monitor.add_command(index * FRAME_S, [command_deg])
        monitor.check_measurement(index * FRAME_S, [commands_deg[max(index - delay_frames, 0)] + 2])
        problems.append(monitor.problem)
    assert (any(problems), problems[-1]) == (is_reported, "")


@pytest.mark.parametrize(
    ("spec", "settings", "cause"),
    [
        ("mastro:x", HeadSettings(), "no head driver"),
        ("maestro", HeadSettings(), "needs its serial port"),
        ("maestro:/no/such/port", HeadSettings(), "No such file"),
        ("maestro:x", HeadSettings(Axis(-170, 170)), "outside 400 to 2600"),
    ],
)
def test_a_wrong_driver_is_named(spec, settings, cause):
    with pytest.raises(AuricleError, match=cause):
        open_driver(spec, settings)


@pytest.mark.parametrize("driver", ["maestro", "dynamixel", "feetech", "pca9685"])
def test_a_missing_device_is_reported_with_a_remedy(tmp_path, driver):
    with pytest.raises(AuricleError, match="No such file or directory; connect"):
        open_driver(f"{driver}:{tmp_path / 'absent'}", HeadSettings())
