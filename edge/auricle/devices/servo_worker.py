"""Runs a servo driver on a thread of its own, so that a slow bus never blocks audio processing."""

import contextlib
import errno
import math
import os
import pkgutil
import threading
import time
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from typing import Any

from auricle.devices.servos import DRIVERS
from auricle.errors import AuricleError
from auricle.head.controller import HeadController
from auricle.head.following import FollowingMonitor
from auricle.head.settings import HeadSettings, load_head_settings

_MAX_CONSECUTIVE_FAILURES = 3
_MOVING_READ_PERIOD_S = 0.1
_IDLE_READ_PERIOD_S = 0.5  # The bus servos' SDKs busy-wait for each reply.
_CALL_TIMEOUT_S = 2.0
_OPEN_REMEDIES = {
    errno.ENOENT: "connect or enable the controller, and check its path",
    errno.EACCES: "add this user to the device's group (dialout, i2c or gpio), and log in again",
}


def open_driver(spec: str, settings: HeadSettings) -> Any:
    """DRIVER:PORT, where DRIVER is a built-in one's name or a class as module.Class."""
    name, _, port = spec.partition(":")
    try:
        driver = DRIVERS[name.lower()] if "." not in name else pkgutil.resolve_name(name)
    except (KeyError, ImportError, AttributeError, ValueError):
        raise AuricleError(
            f"there is no head driver {name!r}; choose from {', '.join(DRIVERS)}, or give your own as module.Class"
        ) from None
    if not port and name.lower() in ("maestro", "dynamixel", "feetech"):
        raise AuricleError(f"--head {name} needs its serial port, as in {name}:/dev/ttyUSB0")
    try:
        return driver(port, settings)
    except (OSError, ValueError) as error:
        cause = str(error)
        if isinstance(error, OSError) and error.errno in _OPEN_REMEDIES and name.lower() in DRIVERS:
            cause = f"{os.strerror(error.errno)}; {_OPEN_REMEDIES[error.errno]}"
        raise AuricleError(f"--head {spec}: {cause}") from None


def _validate_angles(angles_deg: Iterable[float], settings: HeadSettings, name: str) -> list[float]:
    angles_deg = list(angles_deg)
    if len(angles_deg) != len(settings.axes) or not all(map(math.isfinite, angles_deg)):
        raise AuricleError(f"{name} must be a number for each axis")
    return angles_deg


class ServoWorker:
    """Sends the newest command, retries it after a failure, and polls the driver's optional `read_angles_deg`.

    Three consecutive failed moves stop the head. So do three failed reads if the array is on the head, because
    the pose of a head that kept moving would be unknown.
    """

    def __init__(self, driver: Any, settings: HeadSettings, start_deg: list[float]) -> None:
        self._driver = driver
        self._settings = settings
        self._has_read_back = hasattr(driver, "read_angles_deg")
        self._monitor = FollowingMonitor(settings)
        self._changed = threading.Condition()
        self._is_closing = False
        self._target_deg: list[float] = []
        self._sent_deg: list[float] = []
        self._last_known_deg = start_deg
        self._next_read_s = math.inf
        self._call_start_s = math.inf
        self._move_failure_count = 0
        self._read_failure_count = 0
        self._driver_problem = ""
        self._is_stopped = False
        self._thread = threading.Thread(target=self._run_driver, name="head", daemon=True)
        self._thread.start()

    def move(self, angles_deg: list[float]) -> None:
        with self._changed:
            self._target_deg = angles_deg
            self._changed.notify()

    def _is_call_overdue(self) -> bool:
        return time.monotonic() - self._call_start_s > _CALL_TIMEOUT_S

    def get_problem(self) -> str:
        if self._is_call_overdue():
            return f"the head's driver has not returned for over {_CALL_TIMEOUT_S:g} s; check its connection"
        return self._driver_problem or self._monitor.problem

    def get_actual_deg(self) -> list[float] | None:
        """The last known angles if the servos are at rest or do not follow; None during a normal move."""
        is_at_rest = self._monitor.is_settled and self._target_deg == self._sent_deg
        has_failed = self._is_stopped or self._move_failure_count or self._is_call_overdue()
        is_measured = not self._read_failure_count and (is_at_rest or self._monitor.problem)
        return self._last_known_deg if has_failed or is_measured else None

    def _run_driver(self) -> None:
        while not self._is_stopped:
            with self._changed:
                self._changed.wait_for(
                    lambda: self._is_closing or (self._target_deg != self._sent_deg and not self._move_failure_count),
                    _MOVING_READ_PERIOD_S,
                )
                target_deg = self._target_deg
                is_closing = self._is_closing
            self._call_start_s = time.monotonic()
            is_read_due = self._call_start_s >= self._next_read_s and not is_closing
            # A controller that was reset fails the read, and needs its command again.
            if target_deg != self._sent_deg or self._move_failure_count or (is_read_due and self._read_failure_count):
                self._send_command(target_deg)
            if is_read_due and not self._move_failure_count:
                self._read_angles()
            self._call_start_s = math.inf
            if is_closing:
                return

    def _send_command(self, angles_deg: list[float]) -> None:
        try:
            self._driver.move(angles_deg)
        except Exception as error:  # A user's driver may raise anything, and audio processing must continue.
            self._move_failure_count += 1
            if self._move_failure_count >= _MAX_CONSECUTIVE_FAILURES:
                self._stop_head(error)
            return
        now_s = time.monotonic()
        self._monitor.add_command(now_s, angles_deg)
        self._sent_deg = angles_deg
        self._move_failure_count = 0
        if not self._monitor.problem:
            self._last_known_deg = angles_deg
        if self._has_read_back and not self._driver_problem:
            self._next_read_s = min(self._next_read_s, now_s + _MOVING_READ_PERIOD_S)

    def _read_angles(self) -> None:
        start_s = time.monotonic()
        try:
            measured_deg = _validate_angles(self._driver.read_angles_deg(), self._settings, "read_angles_deg()")
        except Exception as error:
            self._read_failure_count += 1
            if self._read_failure_count >= _MAX_CONSECUTIVE_FAILURES:
                if self._settings.array_on_head:
                    self._stop_head(error)
                else:
                    self._driver_problem = f"the head's position is unknown: {error}"
            is_idle = bool(self._driver_problem)
        else:
            self._last_known_deg = measured_deg
            self._monitor.check_measurement(start_s, measured_deg)
            self._read_failure_count = 0
            self._driver_problem = ""
            is_idle = self._monitor.is_settled and not self._monitor.problem
        self._next_read_s = time.monotonic() + (_IDLE_READ_PERIOD_S if is_idle else _MOVING_READ_PERIOD_S)

    def _stop_head(self, error: Exception) -> None:
        self._is_stopped = True
        consequence = ", and directions assume its last known pose" if self._settings.array_on_head else ""
        self._driver_problem = f"the head has stopped{consequence}: {error}"

    def close(self) -> None:
        with self._changed:
            self._is_closing = True
            self._changed.notify()
        self._thread.join(2)
        with contextlib.suppress(OSError):
            self._driver.close()


@contextlib.contextmanager
def open_head(
    spec: str, config: Path | None, report_pose: Callable[[float, float, float], object]
) -> Iterator[HeadController]:
    settings = load_head_settings(config)
    driver = open_driver(spec, settings)
    start_deg = getattr(driver, "start_deg", None)
    if start_deg is None:
        start_deg = [axis.home_deg for axis in settings.axes]
    with contextlib.closing(ServoWorker(driver, settings, list(start_deg))) as worker:
        start_deg = _validate_angles(start_deg, settings, f"--head {spec}: start_deg")
        yield HeadController(settings, worker.move, report_pose, start_deg, worker.get_problem, worker.get_actual_deg)
