"""Paths and programs that tests use."""

import os
import shutil
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]
AURICLE = [sys.executable, "-m", "auricle"]
RELEASED_DIRECTION_MODEL = ROOT / "tests/fixtures/0.1.0/direction.tflite"


def require_program(program):
    """Skips without a system program, but never in CI."""
    if not shutil.which(program):
        (pytest.fail if os.environ.get("CI") else pytest.skip)(f"{program} is not installed")
