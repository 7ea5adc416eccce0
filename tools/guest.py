#!/usr/bin/python3
"""Runs a command as root on another kernel, in QEMU, with this machine's files.

The host's files are read-only at their own paths. /tmp and /var/tmp are empty ext4 disks; the
checkout, the current folder and each --share show through them. There is no network but loopback.
Exits with the command's code, or 125 if the guest crashed, hung or gave no result.

examples:
  tools/guest.py 6.1 -- build/tasktrail --dir /tmp/state doctor
  tools/guest.py 6.12-nobpf -- sh -c 'uname -r; cat /sys/kernel/security/lsm'
  tools/guest.py fetch
"""

import argparse
import contextlib
import lzma
import os
import platform
import re
import shlex
import shutil
import signal
import subprocess
import sys
import tempfile
import time
from dataclasses import dataclass
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
KERNELS = ROOT / ".deps/kernels"
PACKAGES = {"6.1": "linux-image-amd64", "6.12": "linux-image-6.12-amd64"}
SYSTEM_PATH = "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin"
GUEST_FAILED = 125

# The rest load on demand.
BOOT_MODULES = "virtio_pci virtio_blk virtio_console 9pnet_virtio 9p ext4 overlay".split()
# The guest's own mounts, which hide the host's files beneath them.
COVERED = [Path("/tmp"), Path("/var/tmp"), Path("/run"), Path("/dev/shm")]

# QEMU 7.2 now and then corrupts the flags in cmpxchg16b, which panics the guest.
CPU = "Nehalem,+rdrand,-cx16"
KERNEL_OPTIONS = [
    "console=ttyS0 loglevel=5",
    # Any fault in the kernel ends the guest, and so fails the run.
    "panic=-1 oops=panic",
    # An emulator on a busy host stalls, which is no fault of the kernel or its clock.
    "nowatchdog no_timer_check tsc=reliable rcupdate.rcu_cpu_stall_suppress=1",
    "mitigations=off init_on_alloc=0 cryptomgr.notests norandmaps",
]


@dataclass(frozen=True)
class Profile:
    kernel: str
    lsm: str
    engine: str  # the one that tasktrail is expected to choose


PROFILES = {
    "6.1": Profile("6.1", "landlock,lockdown,yama,apparmor,bpf", "lsm"),
    "6.12": Profile("6.12", "landlock,lockdown,yama,apparmor,bpf", "lsm"),
    "6.12-nobpf": Profile("6.12", "landlock,lockdown,yama,apparmor", "landlock"),
}


class GuestError(Exception):
    """The guest, not the command in it, failed."""


def run(*command: str | Path, cwd: Path | None = None, stdin: str = "") -> str:
    environment = {**os.environ, "PATH": f"{os.environ['PATH']}:{SYSTEM_PATH}", "LC_ALL": "C"}
    result = subprocess.run(
        command, cwd=cwd, env=environment, input=stdin, capture_output=True, text=True
    )
    if result.returncode:
        raise GuestError(f"{shlex.join(map(str, command))} failed:\n{result.stderr.strip()}")
    return result.stdout


def fetch_kernel(series: str) -> Path:
    """Returns the folder of an unpacked kernel: vmlinuz, release, and lib/modules."""
    folder = KERNELS / series
    if folder.exists():
        return folder.resolve()
    depends = run("apt-cache", "depends", PACKAGES[series])
    if not (match := re.search(r"Depends: linux-image-(\S+)", depends)):
        raise GuestError(f"apt knows no kernel behind {PACKAGES[series]}: run apt-get update")
    release = match[1]
    print(f"guest: fetching Linux {release}", file=sys.stderr)
    KERNELS.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=KERNELS) as name:
        scratch, tree = Path(name), Path(name, "tree")
        run("apt-get", "download", f"linux-image-{release}", cwd=scratch)
        run("dpkg-deb", "--extract", next(scratch.glob("*.deb")), tree)
        modules = next(tree.glob(f"**/modules/{release}"))
        kept = scratch / "kept"
        for file in [file for file in modules.rglob("*") if is_kept(file.relative_to(modules))]:
            os.renames(file, kept / "lib/modules" / release / file.relative_to(modules))
        (tree / f"boot/vmlinuz-{release}").rename(kept / "vmlinuz")
        (kept / "release").write_text(release)
        run("depmod", "--basedir", kept, release)
        if not folder.exists():  # another run may have been quicker
            kept.rename(folder)
    return folder.resolve()


def is_kept(file: Path) -> bool:
    """Leaves out the drivers for real hardware, which are most of a kernel package."""
    wanted = r"(arch|crypto|fs|lib|net|drivers/(block|char|virtio))/.*|drivers/net/[^/]*"
    return bool(re.fullmatch(rf"modules\..*|kernel/({wanted})\.ko(\.xz)?", str(file)))


def hidden_paths(shares: list[Path]) -> list[Path]:
    """The outermost of the paths that the command needs and that the guest's mounts would hide."""
    needed = [ROOT, ROOT / ".deps", ROOT / "build", Path.cwd(), *shares]
    hidden: list[Path] = []
    for path in sorted({path.resolve() for path in needed if path.exists()}):
        if set(path.parents) & set(COVERED) and not set(path.parents) & set(hidden):
            hidden.append(path)
    return hidden


def command_script(options: argparse.Namespace) -> str:
    environment = [
        f"PATH={SYSTEM_PATH}",
        "HOME=/root",
        "LANG=C.UTF-8",
        f"TASKTRAIL_TEST_GUEST={options.profile}",
        f"TASKTRAIL_TEST_ENGINE={PROFILES[options.profile].engine}",
    ]
    command = shlex.join(["/usr/bin/env", "-i", *environment, *options.command])
    return f"cd {shlex.quote(os.getcwd())} && exec {command}\n"


def modprobe_command(kernel: Path) -> list[str]:
    releases = [folder.name for folder in (kernel / "lib/modules").iterdir()]
    if len(releases) != 1:
        raise GuestError(f"{kernel}/lib/modules must hold one release, not {len(releases)}")
    return ["/sbin/modprobe", "-C", "/dev/null", "-d", str(kernel), "-S", releases[0]]


def copy_modules(kernel: Path, names: list[str], folder: Path) -> None:
    """Unpacks those modules and what they need, numbered in the order in which to load them."""
    folder.mkdir(parents=True)
    plan = run(*modprobe_command(kernel), "--show-depends", "--all", *names)
    in_order = dict.fromkeys(re.findall(r"^insmod (.*\.ko(?:\.xz)?)", plan, re.MULTILINE))
    for number, module in enumerate(map(Path, in_order)):
        code = module.read_bytes()
        target = folder / f"{number:02}-{module.name.removesuffix('.xz')}"
        target.write_bytes(lzma.decompress(code) if module.suffix == ".xz" else code)


def build_initramfs(scratch: Path, kernel: Path, options: argparse.Namespace) -> Path:
    guest = scratch / "initramfs/guest"
    copy_modules(kernel, BOOT_MODULES, guest / "modules")
    shutil.copy("/bin/busybox", guest)
    shutil.copy(ROOT / "tools/guest-init.sh", guest.parent / "init")
    (guest / "command").write_text(command_script(options))
    (guest / "hostname").write_text(platform.node())
    (guest / "shares").write_text("".join(f"{path}\n" for path in hidden_paths(options.share)))

    modprobe = modprobe_command(kernel)
    (guest / "modprobe").write_text(f'#!/bin/sh\nexec {shlex.join(modprobe)} "$@"\n')
    (guest / "modprobe").chmod(0o755)

    names = "".join(f"{path.relative_to(guest.parent)}\n" for path in guest.parent.rglob("*"))
    archive = scratch / "initramfs.cpio"
    run("cpio", "-o", "-H", "newc", "-R", "0:0", "-O", archive, cwd=guest.parent, stdin=names)
    return archive


def qemu_command(scratch: Path, options: argparse.Namespace) -> list[str]:
    """Makes what the guest boots from in `scratch`, where the command must run."""
    profile = PROFILES[options.profile]
    kernel = fetch_kernel(profile.kernel)
    arguments = [
        "-nodefaults -no-user-config -no-reboot -display none -nic none -serial file:console",
        f"-accel tcg -cpu {CPU} -smp {options.cpus} -m {options.memory} -rtc base=utc",
        "-virtfs local,path=/,mount_tag=host,security_model=none,readonly=on,multidevs=remap",
        "-device virtio-serial-pci",
    ]
    for port in ("stdout", "stderr", "status"):
        (scratch / port).touch()
        arguments += [f"-chardev file,id={port},path={port}"]
        arguments += [f"-device virtserialport,chardev={port},name={port}"]
    for disk in ("tmp.ext4", "var-tmp.ext4"):
        run("mkfs.ext4", "-q", "-O", "^has_journal", "-E", "root_owner=0:0", scratch / disk, "8G")
        arguments += [f"-drive file={disk},format=raw,if=virtio,cache=unsafe"]
    return [
        "qemu-system-x86_64",
        *" ".join(arguments).split(),
        *("-kernel", str(kernel / "vmlinuz")),
        *("-initrd", str(build_initramfs(scratch, kernel, options))),
        *("-append", " ".join([*KERNEL_OPTIONS, f"lsm={profile.lsm}"])),
    ]


def relay_output(qemu: subprocess.Popen[bytes], scratch: Path, timeout: float) -> None:
    """Follows the command's output until QEMU ends. Files, unlike pipes, never hold it up."""
    deadline = time.monotonic() + timeout
    with (scratch / "stdout").open("rb") as stdout, (scratch / "stderr").open("rb") as stderr:
        while True:
            with contextlib.suppress(subprocess.TimeoutExpired):
                qemu.wait(0.1)
            for source, target in ((stdout, sys.stdout.buffer), (stderr, sys.stderr.buffer)):
                shutil.copyfileobj(source, target)
                target.flush()
            if qemu.returncode is not None:
                return
            if time.monotonic() > deadline:
                raise GuestError(f"no result within {timeout:g} s (see --timeout)")


def run_guest(scratch: Path, options: argparse.Namespace) -> int:
    command = qemu_command(scratch, options)
    with (scratch / "qemu").open("wb") as log:
        qemu = subprocess.Popen(
            command, cwd=scratch, stdin=subprocess.DEVNULL, stdout=log, stderr=log
        )
    try:
        relay_output(qemu, scratch, options.timeout)
    finally:
        qemu.kill()
        qemu.wait()
    if qemu.returncode:
        raise GuestError(f"QEMU ended with status {qemu.returncode}")
    status = (scratch / "status").read_text().strip()
    if not status.isdigit():
        raise GuestError("the guest crashed or shut down before the command ended")
    return int(status)


def print_logs(scratch: Path, lines: int) -> None:
    for log in (scratch / "qemu", scratch / "console"):
        if log.exists():
            for line in log.read_text(errors="replace").splitlines()[-lines:]:
                print(f"{log.name}: {line}", file=sys.stderr)


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(
        usage="%(prog)s [OPTION]... PROFILE -- COMMAND...",
        description=__doc__,
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    parser.add_argument("profile", choices=[*PROFILES, "fetch"])
    parser.add_argument("--cpus", type=int, default=2, metavar="N", help="default: 2")
    parser.add_argument("--memory", default="2G", metavar="SIZE", help="default: 2G")
    parser.add_argument("--timeout", type=float, default=3000, metavar="S", help="default: 3000")
    parser.add_argument("--console", action="store_true", help="print the kernel's console too")
    parser.add_argument(
        "--share",
        type=Path,
        action="append",
        default=[],
        metavar="PATH",
        help="keep a path beneath /tmp or /var/tmp in sight",
    )
    words = sys.argv[1:]
    split = words.index("--") if "--" in words else len(words)
    options = parser.parse_args(words[:split])
    options.command = words[split + 1 :]
    if options.profile != "fetch" and not options.command:
        parser.error("give the command after --")
    for path in options.share:
        if not path.exists() or path.resolve() in COVERED:
            parser.error(f"--share {path}: name an existing path beneath /tmp or /var/tmp")
    return options


def check_host() -> None:
    if platform.machine() != "x86_64":
        raise GuestError("the guests run this machine's programs, so it must be x86-64")
    for program in ("qemu-system-x86_64", "/bin/busybox", "cpio", "/sbin/modprobe", "mkfs.ext4"):
        if not shutil.which(program, path=f"{os.environ['PATH']}:{SYSTEM_PATH}"):
            raise GuestError(f"{program} is missing: run tools/setup.sh test")


def main() -> int:
    options = parse_arguments()
    for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
        signal.signal(number, lambda number, _: sys.exit(128 + number))  # and so clean up
    with tempfile.TemporaryDirectory(prefix="tasktrail-guest-") as name:
        scratch = Path(name)
        try:
            check_host()
            if options.profile == "fetch":
                for series in PACKAGES:
                    fetch_kernel(series)
                return 0
            status = run_guest(scratch, options)
        except (GuestError, OSError) as error:
            print_logs(scratch, 80)
            print(f"guest: {error}\nguest: to repeat: {shlex.join(sys.argv)}", file=sys.stderr)
            return GUEST_FAILED
        if options.console:
            print_logs(scratch, sys.maxsize)
        return status


if __name__ == "__main__":
    sys.exit(main())
