"""The one way in which this package compiles a function.

numba's own cache fails in a read-only install, fails on a file that a power cut emptied, and keeps
stale callers of an edited kernel. This one lives in the user's cache directory, under a hash of every
source that kernels are built from, and rebuilds whatever it cannot read.
"""

import functools
import hashlib
import logging
import tempfile
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numba
import platformdirs
from numba.extending import register_jitable

from auricle.runtime.compiler import KernelCompiler, enable_cache
from auricle.util.angles import subtract_angles_deg

log = logging.getLogger(__name__)
_njit: Any = numba.njit  # Its type stubs lack the options used here.
# A named tuple of arrays, handed to a kernel as a plain one and named again inside. numba would read every field's
# name on every call, which is 4% of the live service's time.
TupleFields = tuple[Any, ...]
_SOURCES = (
    "constants.py",
    "util/angles.py",
    "runtime/compiler.py",
    "runtime/kernel.py",
    "echo/*.py",
    "health/measurements.py",
    "dsp/*.py",
    "direction/*.py",
    "extraction/**/*.py",
)


@functools.cache
def compute_source_digest() -> str:
    """A hash of the source files in _SOURCES."""
    package = Path(__file__).parents[1]
    sources = sorted(path for pattern in _SOURCES for path in package.glob(pattern))
    return hashlib.sha256("".join(path.read_text("utf-8") for path in sources).encode()).hexdigest()[:16]


@functools.cache
def _create_cache_directory() -> Path | None:
    directory = platformdirs.user_cache_path("auricle") / f"kernels-{compute_source_digest()}"
    try:
        directory.mkdir(parents=True, exist_ok=True)
        tempfile.TemporaryFile(dir=directory).close()
    except OSError:
        log.warning(
            "%s is not writable, so every start compiles; point XDG_CACHE_HOME at a writable directory", directory
        )
        return None
    return directory


def kernel(function: Callable[..., Any]) -> Callable[..., Any]:
    """Compile `function`. Kernels never allocate, which frees their array views from reference counting."""
    compiled_function = _njit(
        function, nogil=True, error_model="numpy", _nrt=False, no_cfunc_wrapper=True, pipeline_class=KernelCompiler
    )
    if directory := _create_cache_directory():
        enable_cache(compiled_function, directory)
    return compiled_function


def inline(function: Callable[..., Any]) -> Callable[..., Any]:
    """Compile a helper that only kernels call. It is cached as part of them, and inlined unless it is large.

    A hot loop belongs in a helper of its own. Inside a nest of loops, the compiler checks for overlap across
    the whole nest, finds that interleaved rows overlap, and takes the scalar path.
    """
    return _njit(
        function,
        error_model="numpy",
        _nrt=False,
        forceinline=True,
        no_cpython_wrapper=True,
        no_cfunc_wrapper=True,
        pipeline_class=KernelCompiler,
    )


def shared(function: Callable[..., Any]) -> Callable[..., Any]:
    """Leave a formula as plain Python, and let kernels call it too."""
    return register_jitable(error_model="numpy")(function)


shared(subtract_angles_deg)
