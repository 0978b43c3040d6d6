"""Installs a provisioned card on emulated arm64 Debian, with no network, and compares its results with this machine's.

    sudo python benchmarks/arm.py [--models] [bookworm] [trixie]

It needs x86 Debian 12 on Linux 6.7 or later, with qemu-user-static, mmdebstrap and iproute2.
The systems are kept in ~/.cache/auricle-arm, so a second run installs and compiles again only if Auricle has changed.
"""

import argparse
import contextlib
import json
import os
import re
import shutil
import subprocess
import sys
import time
import tty
from pathlib import Path

import numpy as np
import soundfile as sf

from arm_roots import CACHE_DIRECTORY, CPU, CPUS, build_base_root, copy_root, run_in_root
from auricle.cli.demo import DEMO_LABELS
from auricle.constants import DEMO_CLIP
from auricle.link.serial_line import Deframer
from auricle.runtime.model import MODEL_DIRECTORY
from auricle.util.angles import subtract_angles_deg

BENCHMARK_DIRECTORY = Path(__file__).parent
sys.path.append(str(BENCHMARK_DIRECTORY.parent / "tests"))
from support.sd_cards import IMPORT_EDGE, run_early_boot, write_card  # noqa: E402

ARRAY = json.loads(DEMO_LABELS.read_text())["array"]
AURICLE = [sys.executable, "-m", "auricle"]
AS_SERVICE = ["setpriv", "--reuid=auricle", "--regid=auricle", "--init-groups", "env"]
AS_SERVICE += ["XDG_CACHE_HOME=/var/cache", "XDG_CONFIG_HOME=/scratch"]
PYTHON = [*AS_SERVICE, "/opt/auricle/bin/python"]
# A Pi takes wheels only, so it may get older libraries than this machine has.
_IMPORT_ALL = f"import dynamixel_sdk, scservo_sdk, sounddevice\n{IMPORT_EDGE}"
failures = []


def report_check(check_name, has_passed, detail=""):
    print(f"  {'ok    ' if has_passed else 'FAILED'} {check_name}{': ' if detail else ''}{detail}", flush=True)
    if not has_passed:
        failures.append(check_name)


def run_natively(*command):
    result = subprocess.run(list(map(str, command)), capture_output=True, text=True)
    if result.returncode:
        raise SystemExit(f"{result.stdout}{result.stderr}\nfailed: {command}")
    return result.stdout


def install_card(root, release, mirror):
    shutil.rmtree(boot := root / "boot/firmware", ignore_errors=True)
    write_card(boot, release)
    if not (CACHE_DIRECTORY / "key").exists():
        run_natively(*AURICLE, "key", CACHE_DIRECTORY / "key")
    service_options = [
        "--array",
        ARRAY,
        "--serve",
        "0.0.0.0:7710",
        "--key",
        CACHE_DIRECTORY / "key",
        "--head",
        "feetech:/dev/ttyUSB0",
    ]
    run_natively(*AURICLE, "provision", boot, "--offline", "--mirror", mirror, "--record", *service_options)
    run_early_boot(boot)
    size_mb = sum(path.stat().st_size for path in boot.rglob("*")) / 1e6
    if release == "trixie":
        schema = run_in_root(root, "cloud-init", "schema", "-c", "/boot/firmware/user-data")
        report_check("cloud-init schema", "Valid schema" in schema)
    run_in_root(root, "bash", "/boot/firmware/" + ("firstrun.sh" if release == "bookworm" else "auricle-setup/hook.sh"))
    started_s = time.monotonic()
    log = run_in_root(root, "bash", "/boot/firmware/auricle-setup/install.sh", "--first-boot")
    report_check(
        "installs offline", "DONE" in log, f"{size_mb:.0f} MB on the card, {time.monotonic() - started_s:.0f} s"
    )
    units = [f"/etc/systemd/system/auricle{name}.service" for name in ("", "-drive", "-setup")]
    report_check(
        "systemd-analyze verify", not run_in_root(root, "systemd-analyze", "verify", "--recursive-errors=no", *units)
    )


def run_commands(run_auricle, clip, directory):
    """Extract by two methods into `directory`, and return the azimuths that `locate` finds."""
    locate_output = run_auricle("locate", "--array", ARRAY, "--json", clip)
    for method in ("mvdr", "paint"):
        run_auricle("extract", "--array", ARRAY, "--method", method, clip, "-o", f"{directory}/{method}.wav")
    return [source["azimuth_deg"] for source in json.loads(locate_output)["sources"]]


def compare_arrays(check_name, native_path, emulated_path, mean_steps=0):
    """Integers may differ by `mean_steps` on average, and floats in their last bits."""
    with np.load(native_path) as expected, np.load(emulated_path) as actual:
        for name in expected:
            differences = np.abs(expected[name].astype(float) - actual[name])
            has_passed = (
                differences.mean() <= mean_steps if expected[name].dtype.kind in "iu" else differences.max() < 1e-12
            )
            detail = f"{np.count_nonzero(differences)} of {differences.size} differ"
            detail += f"; mean {differences.mean():.2g}, maximum {differences.max():g}"
            report_check(
                f"{check_name}, {name}",
                has_passed,
                detail if differences.any() else f"{differences.size} values identical",
            )


def copy_scripts(root):
    shutil.rmtree(scratch := root / "scratch", ignore_errors=True)
    shutil.copytree(MODEL_DIRECTORY, scratch / "models")
    for path in (DEMO_CLIP, BENCHMARK_DIRECTORY / "arm_stages.py", BENCHMARK_DIRECTORY / "arm_models.py"):
        shutil.copy(path, scratch)
    scratch.chmod(0o777)


def check_commands(root, native_path, azimuths_deg):
    scratch = root / "scratch"

    def run_auricle(*arguments):
        return run_in_root(root, *AS_SERVICE, "auricle", *arguments)

    actual_deg = run_commands(run_auricle, f"/scratch/{DEMO_CLIP.name}", "/scratch")
    differences_deg = [abs(subtract_angles_deg(*pair)) for pair in zip(actual_deg, azimuths_deg, strict=True)]
    report_check(
        "locate", max(differences_deg) < 0.1, f"{actual_deg}, at most {max(differences_deg):.2f}° from this machine's"
    )
    for method in ("mvdr", "paint"):
        expected, actual = (sf.read(directory / f"{method}.wav")[0] for directory in (native_path, scratch))
        error_db = 10 * np.log10(np.sum((actual - expected) ** 2) / np.sum(expected**2) + 1e-20)
        report_check(
            f"extract, {method}", error_db < -60, f"differs by {error_db:.0f} dB" if error_db > -200 else "identical"
        )
    controller, port = os.openpty()
    tty.setraw(port)
    os.fchmod(port, 0o666)
    live_options = [
        "--input",
        f"/scratch/{DEMO_CLIP.name}",
        "--unpaced",
        "--serve",
        "127.0.0.1:7710",
        "--serial",
        os.ttyname(port),
    ]
    run_auricle("run", "--array", ARRAY, "--method", "paint", *live_options, "--record", "/scratch/recordings")
    os.set_blocking(controller, False)
    frames = []
    with contextlib.suppress(BlockingIOError):
        frames = Deframer().extract_packets(os.read(controller, 4096))
    report_check("run --serial", bool(frames) and all(frames))
    summary = run_natively(*AURICLE, "validate", scratch / "recordings")
    verdict = re.search(r"(identical|within tolerance).*", summary)
    report_check(
        "run --method paint, and its recording replayed here", bool(verdict), verdict[0] if verdict else summary
    )

    run_in_root(root, *PYTHON, "-c", _IMPORT_ALL)
    report_check("every module of the edge, PortAudio and the servo libraries load", True)
    run_in_root(root, *PYTHON, "/scratch/arm_stages.py", "/scratch/stages.npz")
    compare_arrays("stage", native_path / "stages.npz", scratch / "stages.npz")


def compute_model_outputs(root, python, kernels, cpu=CPU):
    run_in_root(root, *python, "/scratch/arm_models.py", "/scratch/models", kernels, "/scratch/models.npz", cpu=cpu)
    return root / "scratch/models.npz"


def check_models(root, native_path):
    for cpu in CPUS:
        compare_arrays(f"LiteRT on {cpu}", native_path / "AUTO.npz", compute_model_outputs(root, PYTHON, "AUTO", cpu))


def check_old_runtime(root, native_path):
    """tflite-runtime stops at Python 3.11 and NumPy 1, so it has a directory of its own."""
    if not (site := root / "opt/tflite").exists():
        target = ["--target", site, "--only-binary=:all:", "--python-version=3.11"]
        target += [f"--platform=manylinux_2_{minor}_aarch64" for minor in (17, 34)]
        run_natively(sys.executable, "-m", "pip", "install", *target, "tflite-runtime==2.14.0", "numpy<2")
    python = ["env", "PYTHONPATH=/opt/tflite", "python3"]
    reference = compute_model_outputs(root, python, "BUILTIN_REF")
    # The two versions round a dense layer differently, now and then by a step. Only the CNN has those.
    compare_arrays("tflite-runtime 2.14, reference kernels", native_path / "BUILTIN_REF.npz", reference, 0.1)
    # By default it leaves int8 to its own kernels, which round each layer differently from XNNPACK.
    compare_arrays(
        "tflite-runtime 2.14, default kernels", native_path / "AUTO.npz", compute_model_outputs(root, python, "AUTO"), 2
    )


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("releases", nargs="*", default=["bookworm", "trixie"])
    parser.add_argument("--mirror", default="https://deb.debian.org/debian", help="of Debian (default: %(default)s)")
    parser.add_argument("--models", action="store_true", help="check only the models, on the systems of an earlier run")
    args = parser.parse_args()
    (native_path := CACHE_DIRECTORY / "native").mkdir(parents=True, exist_ok=True)
    azimuths_deg = run_commands(lambda *arguments: run_natively(*AURICLE, *arguments), DEMO_CLIP, native_path)
    run_natively(sys.executable, BENCHMARK_DIRECTORY / "arm_stages.py", native_path / "stages.npz")
    for kernels in ("AUTO", "BUILTIN_REF"):
        run_natively(
            sys.executable,
            BENCHMARK_DIRECTORY / "arm_models.py",
            MODEL_DIRECTORY,
            kernels,
            native_path / f"{kernels}.npz",
        )
    for release in args.releases:
        print(release, flush=True)
        root = CACHE_DIRECTORY / release
        if not root.exists():
            copy_root(build_base_root(release, args.mirror), release)
        copy_scripts(root)
        if not (args.models and (root / "opt/auricle/installed").exists()):
            install_card(root, release, args.mirror)
            check_commands(root, native_path, azimuths_deg)
        check_models(root, native_path)
        if release == "bookworm":
            check_old_runtime(root, native_path)
    sys.exit(f"failed: {', '.join(failures)}" if failures else 0)


if __name__ == "__main__":
    main()
