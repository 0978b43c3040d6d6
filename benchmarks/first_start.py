"""Measures the CPU time and peak memory of `auricle run` with an empty kernel cache, and again with a full one.

    python benchmarks/first_start.py [ARRAY ...]

numba imports SciPy if it is installed, which a Pi's install lacks. That adds about 15 MB to the first start.
"""

import argparse
import os
import socket
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np
import soundfile as sf

from auricle.arrays.loader import load_array
from auricle.constants import RATE_HZ
from auricle.doctor.load import create_test_source

_MAXRSS_UNIT_BYTES = 1 if sys.platform == "darwin" else 1024


def measure_command(command, cache_directory):
    """Returns the CPU time in seconds and the peak resident memory in MiB."""
    environment = os.environ | {"XDG_CACHE_HOME": cache_directory}
    with subprocess.Popen(command, env=environment, stdout=subprocess.DEVNULL) as process:
        _, status, usage = os.wait4(process.pid, 0)
    if status:
        raise SystemExit(f"wait status {status}: {' '.join(command)}")
    return usage.ru_utime + usage.ru_stime, usage.ru_maxrss * _MAXRSS_UNIT_BYTES / 2**20


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("arrays", nargs="*", default=["respeaker-4mic", "respeaker-6mic"])
    args = parser.parse_args()
    print("| Array | Start | CPU time, s | Peak memory, MiB |\n|---|---|---|---|")
    for name in args.arrays:
        with tempfile.TemporaryDirectory() as directory, socket.socket(type=socket.SOCK_DGRAM) as receiver_socket:
            receiver_socket.bind(("127.0.0.1", 0))
            input_path = Path(directory, "input.wav")
            sf.write(input_path, np.concatenate(create_test_source(load_array(name), RATE_HZ)), RATE_HZ)
            command = [sys.executable, "-m", "auricle", "run", "--input", str(input_path), "--array", name, "--unpaced"]
            command += ["--udp", f"127.0.0.1:{receiver_socket.getsockname()[1]}", "--no-encryption"]
            for start in ("first", "later"):
                cpu_s, peak_mib = measure_command(command, directory)
                print(f"| `{name}` | {start} | {cpu_s:.1f} | {peak_mib:.0f} |", flush=True)


if __name__ == "__main__":
    main()
