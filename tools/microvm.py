"""Makes a folder and an initramfs of what `make microvm` linked: see docs/reference/microvm.md."""

import argparse
import re
import shutil
import sys
from pathlib import Path

from tools.guest import ROOT, GuestError, copy_modules, run

HOME = "usr/lib/tasktrail"
BUSYBOX = Path("/bin/busybox")
MODULES = "virtio_pci virtio_mmio virtio_net virtio_blk virtio_rng".split()
FOLDERS = "bin dev etc/tasktrail proc run sys tmp var/lib/tasktrail var/tmp".split()
# A task's own files are mounted over these.
ETC = {
    "passwd": "root:x:0:0::/:/bin/sh\n",
    "group": "root:x:0:\n",
    "hosts": "127.0.0.1 localhost\n",
    "nsswitch.conf": "hosts: files dns\n",
    "resolv.conf": "",
    "os-release": 'ID=tasktrail\nPRETTY_NAME="tasktrail minimal guest"\n',
}


def copy_libraries(programs: list[Path], target: Path) -> None:
    """This machine's loader lists them, since the programs' own is not in place here."""
    loader = re.search(r"^\s(/\S+) \(", run("ldd", sys.executable), re.MULTILINE)
    if not loader:
        raise GuestError("cannot find this machine's dynamic loader")
    target.mkdir()
    shutil.copy(loader[1], target / "ld.so")
    listing = "".join(run(loader[1], "--list", program.resolve()) for program in programs)
    for name, path in set(re.findall(r"^\s([^/\s]+) => (/\S+)", listing, re.MULTILINE)):
        shutil.copy(path, target / name)
    # The C library loads this one by itself, to end a thread.
    shutil.copy(run("cc", "-print-file-name=libgcc_s.so.1").strip(), target)


def make_home(out: Path, home: Path, kernel: Path | None) -> None:
    programs = sorted((out / "obj").iterdir())
    home.mkdir(parents=True)
    for program in [*programs, BUSYBOX]:
        shutil.copy(program, home)
    shutil.copy(ROOT / "tools/microvm-init.sh", home / "init")
    copy_libraries(programs, home / "lib")
    if kernel:
        copy_modules(kernel.resolve(), MODULES, home / "modules")


def make_root(root: Path) -> None:
    """The least that a guest and its tasks need around that folder."""
    for folder in FOLDERS:
        (root / folder).mkdir(parents=True)
    for name, text in ETC.items():
        (root / "etc" / name).write_text(text)
    for applet in run(BUSYBOX, "--list").split():
        (root / "bin" / applet).symlink_to(f"/{HOME}/busybox")
    (root / "usr/bin").symlink_to("../bin")
    (root / "bin/tasktrail").symlink_to(f"/{HOME}/tasktrail")
    (root / "init").symlink_to(f"{HOME}/init")


def pack(root: Path, archive: Path) -> None:
    names = "".join(f"{path.relative_to(root)}\n" for path in sorted(root.rglob("*")))
    run("cpio", "-o", "-H", "newc", "-R", "0:0", "-O", archive.resolve(), cwd=root, stdin=names)


def build(out: Path, kernel: Path | None) -> None:
    if not BUSYBOX.exists() or b"/ld-" in BUSYBOX.read_bytes()[:4096] or not shutil.which("cpio"):
        raise GuestError("a guest needs the packages busybox-static and cpio")
    root = out / "root"
    shutil.rmtree(root, ignore_errors=True)
    make_home(out, root / HOME, kernel)
    make_root(root)
    run("chmod", "-R", "a+rX,go-w", root)
    pack(root, out / "initramfs.cpio")


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("out", type=Path, help="holds obj/, and gets root/ and initramfs.cpio")
    parser.add_argument("--kernel", type=Path, help="holds lib/modules/RELEASE")
    options = parser.parse_args()
    try:
        build(options.out, options.kernel)
    except (GuestError, OSError) as error:
        print(f"microvm: {error}", file=sys.stderr)
        return 1
    return 0


if __name__ == "__main__":
    sys.exit(main())
