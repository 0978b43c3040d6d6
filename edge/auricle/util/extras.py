"""Loads the optional packages through entry points, since this one must not import them."""

import contextlib
import shlex
import sys
from collections.abc import Iterator
from typing import Any

from auricle.errors import AuricleError


class MissingExtraError(AuricleError):
    """An optional dependency is not installed."""


@contextlib.contextmanager
def require_extra(extra: str) -> Iterator[None]:
    """Convert ModuleNotFoundError to a MissingExtraError with the install command."""
    try:
        yield
    except ModuleNotFoundError as error:
        # The `pip` on PATH may belong to another environment. This one has auricle, so only the extra is fetched.
        command = shlex.join([sys.executable, "-m", "pip", "install", f"auricle[{extra}]"])
        raise MissingExtraError(f"this needs {error.name}, from the `{extra}` extra; run: {command}") from None


def load_extra(group: str, name: str, extra: str) -> Any:
    from importlib.metadata import entry_points  # It takes longer to import than `--help` should take.

    with require_extra(extra):
        return entry_points(group=group)[name].load()
