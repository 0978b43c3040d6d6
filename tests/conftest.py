import logging
import signal
import subprocess

import pytest
from hypothesis import HealthCheck, settings

from auricle.cli.main import LOGGED_PACKAGES, main

settings.register_profile(
    "seeded", derandomize=True, deadline=None, max_examples=40, database=None, suppress_health_check=list(HealthCheck)
)
settings.load_profile("seeded")

# A shell starts a background job with SIGINT ignored, and the commands under test would inherit that.
signal.signal(signal.SIGINT, signal.default_int_handler)

pytest_plugins = ["support.fake_system"]


@pytest.fixture(scope="session", autouse=True)
def isolate_config_directory(tmp_path_factory):
    """Keeps the keys and mic signatures of every test and subprocess out of the user's directories."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("XDG_CONFIG_HOME", str(tmp_path_factory.mktemp("config")))
        patch.setenv("STATE_DIRECTORY", str(tmp_path_factory.mktemp("state")))
        yield


@pytest.fixture(autouse=True)
def reset_loggers():
    """`main` binds the loggers to the sys.stderr of the test that called it, which pytest has since closed."""
    for package in LOGGED_PACKAGES:
        logger = logging.getLogger(package)
        logger.handlers = []
        logger.propagate = True
        logger.setLevel(logging.NOTSET)


@pytest.fixture
def cli(capsys):
    """Runs a command in this process, and returns it as a finished subprocess."""

    def run_command(*arguments):
        try:
            exit_code = main([str(argument) for argument in arguments])
        except SystemExit as exit_request:
            exit_code = exit_request.code
        return subprocess.CompletedProcess(arguments, exit_code, *capsys.readouterr())

    return run_command
