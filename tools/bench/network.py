"""A network with no way out, and the servers that the benchmark reaches in it."""

import contextlib
import ctypes
import os
import socket
import subprocess
import time
from collections.abc import Iterator
from pathlib import Path

from tools.scratch import Failure, output_of

CLONE_NEWNET = 0x40000000
NAME = "bench.example.com"
# workload.c has the same ports, and the same DNS server.
ADDRESS, PORT = "192.0.2.1", 8080
DNS_SERVER = "127.0.0.1"
SETTINGS = {"dns": {"upstream": [DNS_SERVER]}}
POLICY = {"network": {"allow": [f"{ADDRESS}:{PORT}", f"{NAME}:443"]}}
DNSMASQ = [
    *("dnsmasq", "--keep-in-foreground", "--conf-file=/dev/null", "--pid-file=", "--no-resolv"),
    *("--no-hosts", "--bind-interfaces", f"--listen-address={DNS_SERVER}"),
    f"--host-record={NAME},{ADDRESS}",
]


@contextlib.contextmanager
def server(command: list[str], endpoint: tuple[str, int]) -> Iterator[None]:
    with subprocess.Popen(command) as process:
        try:
            deadline = time.monotonic() + 30
            while not is_listening(endpoint):
                if process.poll() is not None or time.monotonic() > deadline:
                    raise Failure(f"{command[0]} did not start")
                time.sleep(0.02)
            yield
        finally:
            process.terminate()


def is_listening(endpoint: tuple[str, int]) -> bool:
    with socket.socket() as probe:
        return probe.connect_ex(endpoint) == 0


@contextlib.contextmanager
def own_network(workload: Path) -> Iterator[None]:
    """Moves this process there for good. `workload` is workload.c's executable."""
    if ctypes.CDLL(None, use_errno=True).unshare(CLONE_NEWNET):
        cause = os.strerror(ctypes.get_errno())
        raise Failure(f"cannot make a network namespace, which needs root: {cause}")
    output_of(["ip", "link", "set", "lo", "up"])
    output_of(["ip", "address", "add", f"{ADDRESS}/32", "dev", "lo"])
    with (
        server(DNSMASQ, (DNS_SERVER, 53)),
        server([str(workload.resolve()), "serve", ADDRESS], (ADDRESS, PORT)),
    ):
        yield
