"""Boots the minimal guest on QEMU's Firecracker-like machine, with no file of the host's."""

import json
import re
import subprocess
import tarfile
from contextlib import contextmanager

from harness import wait_for

from tools import guest, microvm

# Where a guest finds the test's broker. Its network leads nowhere else.
BROKER = "192.0.2.100"
SETUP = "ip address add 192.0.2.15/24 dev eth0\nip link set eth0 up\n"
KERNEL = guest.KERNELS / "6.12"


def write_settings(folder, kafka, host, command):
    folder.mkdir(parents=True, mode=0o700)
    brokers = f"{BROKER}:{kafka.ports['GUEST'][0]}"
    (folder / "config.yaml").write_text(f"host: {host}\nkafka:\n  brokers: {brokers}\n")
    policy = {"files": {"deny": ["/etc/os-release"]}, "limits": {"pids": 64}}
    (folder / "policy.yaml").write_text(json.dumps(policy))
    (folder / "setup").write_text(SETUP)
    (folder / "command").write_text(command)
    return folder


def in_initramfs(image, overlay):
    """The kernel unpacks archives that follow each other."""
    microvm.pack(overlay, archive := overlay.with_suffix(".cpio"))
    archive.write_bytes(image.read_bytes() + archive.read_bytes())
    return ["-initrd", archive]


def on_drive(image, settings):
    with tarfile.open(archive := settings.with_suffix(".tar"), "w") as tar:
        tar.add(settings, ".")
    drive = f"id=settings,file={archive},format=raw,if=none,readonly=on"
    return ["-initrd", image, "-drive", drive, "-device", "virtio-blk-device,drive=settings"]


class Guest:
    def __init__(self, process, log):
        self.process, self.log = process, log

    @property
    def console(self):
        return self.log.read_text(errors="replace")

    def await_line(self, pattern):
        def found():
            is_over = self.process.poll() is not None
            match = re.search(f"^{pattern}\n", self.console, re.MULTILINE)
            assert match or not is_over, self.console
            return match

        return wait_for(found, f"the line {pattern}", seconds=120)

    def destroy(self):
        assert self.process.poll() is None, self.console
        self.process.kill()
        self.process.wait()


@contextmanager
def boot(place, kafka, devices, options="", cpu=guest.CPU):
    port = kafka.ports["GUEST"][0]
    forward = f"guestfwd=tcp:{BROKER}:{port}-cmd:/bin/busybox nc 127.0.0.1 {port}"
    lsm = guest.PROFILES["6.12"].lsm
    command = [
        *"qemu-system-x86_64 -M microvm,rtc=on -accel tcg -m 512 -no-reboot".split(),
        *"-nodefaults -no-user-config -display none -serial stdio".split(),
        *("-cpu", cpu, "-kernel", KERNEL / "vmlinuz", *devices),
        *("-append", " ".join([*guest.KERNEL_OPTIONS, f"lsm={lsm} reboot=t", options])),
        *("-netdev", f"user,id=net,restrict=on,ipv6=off,net=192.0.2.0/24,{forward}"),
        *("-device", "virtio-net-device,netdev=net"),
    ]
    with (log := place / "console").open("wb") as out:
        process = subprocess.Popen(command, stdin=subprocess.DEVNULL, stdout=out, stderr=out)
    try:
        yield Guest(process, log)
    finally:
        process.kill()
        process.wait()
        print(log.read_text(errors="replace"))
