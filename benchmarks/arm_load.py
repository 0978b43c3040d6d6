"""Counts the aarch64 instructions and the memory that the live service of this source tree uses for each frame.

    sudo python benchmarks/arm_load.py

It needs what arm.py needs, and qemu-user and binutils. The system, the libraries and the compiled kernels are kept
in ~/.cache/auricle-arm.
"""

import argparse
import json
import subprocess
import sys
import tomllib
from pathlib import Path

import numpy as np

from arm_counter import LINE_BYTES, build_counter
from arm_roots import CACHE_DIRECTORY, CPU, build_base_root, format_cpuinfo
from auricle.constants import FRAME_S
from auricle_host.provision.wheels import RELEASES

PROJECT_DIRECTORY = Path(__file__).resolve().parents[1]
RELEASE = "bookworm"
# Assumptions about a Zero 2 W.
CLOCK_HZ = 1e9
CYCLES_PER_INSTRUCTION = np.array([1, 2.5])
CACHE_MISS_S = 150e-9


def install_libraries():
    """Returns the directory of the edge's dependencies for aarch64. Delete it to update them."""
    directory = CACHE_DIRECTORY / "libraries"
    if not directory.exists():
        release = RELEASES[RELEASE]
        requirements = tomllib.loads((PROJECT_DIRECTORY / "pyproject.toml").read_text())["project"]["dependencies"]
        options = ["--quiet", "--no-compile", "--only-binary=:all:", f"--python-version={release.python}"]
        options += [f"--platform=manylinux_2_{minor}_aarch64" for minor in range(17, release.glibc_minor + 1)]
        options += ["--platform=manylinux2014_aarch64", f"--target={directory}"]
        subprocess.run([sys.executable, "-m", "pip", "install", *options, *requirements], check=True)
    return directory


def run_frames(root, qemu_options=(), script_options=()):
    """Only the dynamically linked qemu takes plugins, so this runs outside the root, on the root's files."""
    (root / "proc/cpuinfo").write_text(format_cpuinfo(CPU))
    environment = {
        "PYTHONPATH": f"{PROJECT_DIRECTORY / 'edge'}:{install_libraries()}",
        "PYTHONPYCACHEPREFIX": str(CACHE_DIRECTORY / "bytecode"),
        "XDG_CACHE_HOME": str(CACHE_DIRECTORY / "kernels"),
        # `auricle run` sets these.
        "OPENBLAS_NUM_THREADS": "1",
        "SOXR_MIN_DFT_SIZE": "8",
        "SOXR_LARGE_DFT_SIZE": "8",
    }
    command = ["qemu-aarch64", "-cpu", CPU, *qemu_options, "-L", root, root / "usr/bin/python3"]
    command += [PROJECT_DIRECTORY / "benchmarks/arm_frames.py", *script_options]
    return subprocess.run(command, env=environment, stdout=subprocess.PIPE, text=True, check=True).stdout


def print_row(description, totals):
    mic_count, rate_hz, job = description
    instructions, vector_instructions, data_lines, code_lines = np.diff(totals, axis=0).mean(axis=0)
    low_load, high_load = instructions * CYCLES_PER_INSTRUCTION / CLOCK_HZ / FRAME_S
    miss_load = (data_lines + code_lines) * CACHE_MISS_S / FRAME_S
    print(
        f"| {mic_count} | {rate_hz // 1000} | {job} | {instructions / 1e6:.2f} "
        f"| {100 * vector_instructions / instructions:.0f} "
        f"| {data_lines * LINE_BYTES / 1024:.0f} | {code_lines * LINE_BYTES / 1024:.0f} "
        f"| {100 * low_load:.0f} to {100 * high_load:.0f} | {100 * miss_load:.0f} |"
    )


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--mirror", default="https://deb.debian.org/debian", help="of Debian (default: %(default)s)")
    root = build_base_root(RELEASE, parser.parse_args().mirror)
    run_frames(root, script_options=["--warm-up"])  # The plugin would make compilation several times slower.
    output = run_frames(root, qemu_options=["-plugin", build_counter(CACHE_DIRECTORY / "counter.so")])
    print(
        "| Mics | Rate, kHz | Job | Million instructions | On NEON or float registers, % | Data, KiB | Code, KiB "
        "| One Zero 2 W core, % | Cold cache, added % |"
    )
    print("|---" * 9 + "|")
    totals = []
    for line in output.splitlines():
        if line.startswith("["):
            print_row(json.loads(line), totals)
            totals = []
        else:
            totals.append([int(total) for total in line.split()])


if __name__ == "__main__":
    main()
