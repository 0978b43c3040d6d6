"""The Python calls and NumPy array allocations of an average live frame, by function: python benchmarks/calls.py

The service runs in this process with 6 mics, mvdr and --udp, to `auricle listen` in another. A call is a "call" event
of sys.setprofile on the service's thread. An allocation is a data buffer from NumPy's allocator, so a view is not one.
"""

import argparse
import contextlib
import ctypes
import subprocess
import sys
import tempfile
import time
from collections import Counter
from pathlib import Path

import numpy as np

from auricle.arrays.loader import load_array
from auricle.config import OutputSettings
from auricle.constants import FRAME_S, RATE_HZ
from auricle.doctor.load import create_test_source
from auricle.processor import ProcessorConfig
from auricle.service import Service
from auricle.sinks.dispatcher import Dispatcher
from auricle.sources.base import AudioSource
from auricle.warm_up import compile_kernels
from live import find_free_address

AURICLE = [sys.executable, "-m", "auricle"]
_SET_HANDLER_INDEX = 304  # of PyDataMem_SetHandler in NumPy's C API table
_GET_HANDLER_INDEX = 305
_HANDLER_CAPSULE_NAME = b"mem_handler"
_POINTER = ctypes.c_void_p
_SIZE = ctypes.c_size_t
_Malloc = ctypes.PYFUNCTYPE(_POINTER, _POINTER, _SIZE)
_Calloc = ctypes.PYFUNCTYPE(_POINTER, _POINTER, _SIZE, _SIZE)


class DataMemoryHandler(ctypes.Structure):
    """NumPy's PyDataMem_Handler (NEP 49)."""

    _fields_ = (
        ("name", ctypes.c_char * 127),
        ("version", ctypes.c_uint8),
        ("context", _POINTER),
        ("malloc", _Malloc),
        ("calloc", _Calloc),
        ("realloc", _POINTER),
        ("free", _POINTER),
    )


class Profiler:
    """Counts calls and allocations by code object."""

    def __init__(self):
        self.calls = Counter()
        self.allocations = Counter()
        get_pointer = ctypes.PYFUNCTYPE(_POINTER, ctypes.py_object, ctypes.c_char_p)(
            ("PyCapsule_GetPointer", ctypes.pythonapi)
        )
        create_capsule = ctypes.PYFUNCTYPE(ctypes.py_object, _POINTER, ctypes.c_char_p, _POINTER)(
            ("PyCapsule_New", ctypes.pythonapi)
        )
        api_table = ctypes.cast(get_pointer(np._core.multiarray._ARRAY_API, None), ctypes.POINTER(_POINTER))
        self._set_handler = ctypes.PYFUNCTYPE(ctypes.py_object, ctypes.py_object)(api_table[_SET_HANDLER_INDEX])
        default_capsule = ctypes.PYFUNCTYPE(ctypes.py_object)(api_table[_GET_HANDLER_INDEX])()
        default = DataMemoryHandler.from_address(get_pointer(default_capsule, _HANDLER_CAPSULE_NAME))
        self._handler = DataMemoryHandler.from_buffer_copy(default)
        self._handler.malloc = _Malloc(self._wrap_allocator(default.malloc))
        self._handler.calloc = _Calloc(self._wrap_allocator(default.calloc))
        self._capsule = create_capsule(ctypes.addressof(self._handler), _HANDLER_CAPSULE_NAME, None)
        ctypes.pythonapi.Py_IncRef(ctypes.py_object(self._handler))  # Arrays call its `free` until the process exits.

    def _wrap_allocator(self, allocate):
        def count_allocation(*arguments):
            self.allocations[sys._getframe(1).f_code] += 1
            return allocate(*arguments)

        return count_allocation

    def _count_call(self, frame, event, argument):
        if event == "call" and frame.f_code.co_filename != __file__:
            self.calls[frame.f_code] += 1

    @contextlib.contextmanager
    def count_events(self):
        previous_capsule = self._set_handler(self._capsule)
        sys.setprofile(self._count_call)
        try:
            yield
        finally:
            sys.setprofile(None)
            self._set_handler(previous_capsule)


class ProfiledSource(AudioSource):
    """Plays `frames` unpaced until the health checks have settled, and then profiles them in real time."""

    rate_hz = RATE_HZ

    def __init__(self, frames, repeat_count, profiler):
        self._frames = frames
        self._repeat_count = repeat_count
        self._profiler = profiler

    def __iter__(self):
        yield from self._frames * 6
        with self._profiler.count_events():
            for frame in self._frames * self._repeat_count:
                time.sleep(FRAME_S)  # so that the receiver's commands arrive at their true rate
                yield frame


def report_counts(key_path, no_encryption, repeat_count):
    array = load_array("respeaker-6mic")
    config = ProcessorConfig(array, method="mvdr")
    compile_kernels(config)
    frames = create_test_source(array, RATE_HZ)
    address = find_free_address()
    profiler = Profiler()
    settings = OutputSettings(udp=(address,), key=None if no_encryption else key_path, no_encryption=no_encryption)
    listen = [*AURICLE, "listen", "--udp", address, "--audio", "-"]
    listen += ["--no-encryption"] if no_encryption else ["--key", key_path]
    with subprocess.Popen(listen, stdout=subprocess.DEVNULL, stderr=subprocess.PIPE) as listener:
        try:
            listener.stderr.readline()
            with Dispatcher(settings, array) as dispatcher:
                service = Service(config, ProfiledSource(frames, repeat_count, profiler), dispatcher)
                dispatcher.open_sinks()
                service.run()
                assert dispatcher.get_status_fields()["receivers"] == 1
        finally:
            listener.kill()

    frame_count = repeat_count * len(frames)
    rows = [("all", profiler.calls.total(), profiler.allocations.total())] + [
        (f"{Path(code.co_filename).name}: {code.co_qualname}", profiler.calls[code], profiler.allocations[code])
        for code, count in (profiler.calls + profiler.allocations).most_common()
        if count / frame_count >= 0.05
    ]
    print(f"\n| {'Plain' if no_encryption else 'Encrypted'} UDP | Calls | Allocations |\n|---|---|---|")
    for name, call_count, allocation_count in rows:
        print(f"| {name} | {call_count / frame_count:.2f} | {allocation_count / frame_count:.2f} |")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--repeats", type=int, default=3, help="of a 6 s clip (default: 3)")
    args = parser.parse_args()
    with tempfile.TemporaryDirectory() as directory:
        key_path = Path(directory, "key")
        subprocess.run([*AURICLE, "key", key_path], check=True, capture_output=True)
        for no_encryption in (True, False):
            report_counts(key_path, no_encryption, args.repeats)


if __name__ == "__main__":
    main()
