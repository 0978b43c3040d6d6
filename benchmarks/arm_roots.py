"""arm64 Debian systems that substitute for Pi OS Lite, and a way to run programs in them under qemu.

The emulator is registered inside a user namespace (Linux 6.7 or later), so nothing on this machine is changed.
"""

import shutil
import subprocess
from pathlib import Path

import platformdirs

CACHE_DIRECTORY = platformdirs.user_cache_path("auricle-arm")
CPU = "cortex-a53"
# Those of the Zero 2 W and Pi 3, the Pi 4 and the Pi 5, with their part numbers and further features.
CPUS = {CPU: ("0xd03", ""), "cortex-a72": ("0xd08", ""), "cortex-a76": ("0xd0b", " fphp asimdhp asimdrdm asimddp")}
# What Pi OS Lite has and the installer relies on. PortAudio is not among it.
_PACKAGES = "systemd,python3-venv"
_EXTRA_PACKAGES = {"bookworm": "", "trixie": ",cloud-init"}
_ELF_MAGIC = r"\x7fELF\x02\x01\x01" + r"\x00" * 9 + r"\x02\x00\xb7\x00"
_ELF_MASK = r"\xff" * 7 + r"\x00" + r"\xff" * 8 + r"\xfe\xff\xff\xff"
_REGISTER_SCRIPT = """mount -t binfmt_misc none /proc/sys/fs/binfmt_misc
printf %s "$1" >/proc/sys/fs/binfmt_misc/register
shift
exec "$@"
"""
# LiteRT crashes on an x86 cpuinfo, and numba picks its target from this one.
_CPUINFO = (
    "processor\t: {0}\nBogoMIPS\t: 38.40\nFeatures\t: fp asimd evtstrm crc32 cpuid{2}\nCPU implementer\t: 0x41\n"
    "CPU architecture: 8\nCPU variant\t: 0x0\nCPU part\t: {1}\nCPU revision\t: 4\n\n"
)
# Without /sys, XNNPACK does not start, and LiteRT falls back on kernels that round differently.
_CHROOT_SCRIPT = """mount -t proc proc "$1/proc"
mount --bind "$1/etc/cpuinfo" "$1/proc/cpuinfo"
mount --rbind /dev "$1/dev"
mount --rbind /sys "$1/sys"
ip link set lo up
exec chroot "$@"
"""


def format_cpuinfo(cpu):
    return "".join(_CPUINFO.format(core, *CPUS[cpu]) for core in range(4))


def run_with_emulator(*command, **options):
    """Run a command of this machine's, for which arm64 programs are executable."""
    rule = f":aarch64:M::{_ELF_MAGIC}:{_ELF_MASK}:{Path(shutil.which('qemu-aarch64-static')).resolve()}:F"
    inner_command = [
        "unshare",
        "--mount",
        "--pid",
        "--kill-child",
        "--mount-proc",
        "sh",
        "-ec",
        _REGISTER_SCRIPT,
        "-",
        rule,
    ]
    outer_command = ["unshare", "--user", "sh", "-c", 'read -r _; exec "$@"', "-", *inner_command, *map(str, command)]
    with subprocess.Popen(outer_command, stdin=subprocess.PIPE, text=True, **options) as child:
        proc_directory = Path(f"/proc/{child.pid}")
        while (proc_directory / "uid_map").read_text():  # It is empty once the namespace exists.
            pass
        for name in ("uid_map", "gid_map"):
            (proc_directory / name).write_text("0 0 65536")
        output = child.communicate("\n")[0]
    if child.returncode:
        raise SystemExit(f"{output or ''}\nfailed with {child.returncode}: {' '.join(map(str, command))}")
    return output


def run_in_root(root, *command, cpu=CPU):
    """Run a program of the root's, with no network. Returns what it printed."""
    environment = {"PATH": "/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin", "HOME": "/root", "LANG": "C.UTF-8"}
    (root / "etc/cpuinfo").write_text(format_cpuinfo(cpu))
    return run_with_emulator(
        *("unshare", "--net", "sh", "-ec", _CHROOT_SCRIPT, "-", root, *command),
        env=environment | {"QEMU_CPU": cpu, "OPENBLAS_NUM_THREADS": "1"},
        stdout=subprocess.PIPE,
    )


def build_base_root(release, mirror):
    """The system before its first boot. It is made once."""
    root = CACHE_DIRECTORY / f"{release}-base"
    if not root.exists():
        temporary_root = root.with_suffix(".part")
        shutil.rmtree(temporary_root, ignore_errors=True)
        CACHE_DIRECTORY.mkdir(parents=True, exist_ok=True)
        run_with_emulator(
            *("env", f"QEMU_CPU={CPU}", "mmdebstrap", "--mode=unshare", "--variant=apt", "--architectures=arm64"),
            *("--skip=check/qemu", f"--include={_PACKAGES}{_EXTRA_PACKAGES[release]}", release, temporary_root, mirror),
        )
        temporary_root.rename(root)
    return root


def copy_root(root, name):
    shutil.rmtree(CACHE_DIRECTORY / name, ignore_errors=True)
    subprocess.run(["cp", "-a", root, CACHE_DIRECTORY / name], check=True)
    return CACHE_DIRECTORY / name
