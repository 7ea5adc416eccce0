"""A network with no way out, and the servers that the benchmark reaches in it."""

import contextlib
import ctypes
import os
import socket
import subprocess
import time
from collections.abc import Iterator
from dataclasses import replace
from statistics import median

from tools.bench.contenders import Bare, Tasktrail
from tools.bench.host import bench_host
from tools.bench.plan import Plan
from tools.bench.race import race
from tools.bench.table import Row, ratios, spread
from tools.bench.workloads import loop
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
def own_network() -> Iterator[None]:
    """Moves this process there, and back afterwards."""
    libc = ctypes.CDLL(None, use_errno=True)
    with open("/proc/self/ns/net") as home:
        if libc.unshare(CLONE_NEWNET):
            cause = os.strerror(ctypes.get_errno())
            raise Failure(f"cannot make a network namespace, which needs root: {cause}")
        try:
            output_of(["ip", "link", "set", "lo", "up"])
            output_of(["ip", "address", "add", f"{ADDRESS}/32", "dev", "lo"])
            yield
        finally:
            libc.setns(home.fileno(), CLONE_NEWNET)


def measure_network(plan: Plan) -> Iterator[Row]:
    with (
        own_network(),
        server(DNSMASQ, (DNS_SERVER, 53)),
        server([str(plan.workload), "serve", ADDRESS], (ADDRESS, PORT)),
        bench_host(plan, SETTINGS) as host,
    ):
        count, mib = plan.size(500, 20), plan.size(512, 8)
        workloads = [
            loop(host, "connect", "connect", ADDRESS, count),
            loop(host, "lookup", "dns", NAME, count),
            replace(loop(host, "upload", "flow", ADDRESS, mib), bytes_field="bytes_out"),
            replace(loop(host, "download", "flow", ADDRESS, mib), bytes_field="bytes_in"),
        ]
        contenders = [Bare(host), Tasktrail(host, plan.engine, policy=POLICY)]
        results = race(contenders, workloads, plan.rounds)
    for workload in workloads:
        bare, ours = (results.costs[workload.name, each.name] for each in contenders)
        if workload.bytes_field:
            share = ratios(bare, ours)
            speeds = " against ".join(f"{1e6 / median(each):,.0f} MiB/s" for each in (ours, bare))
            result = f"{spread(share, 'of direct')}; {speeds}"
            yield Row(f"The relay: {workload.name}", result, "at least 0.5", median(share) >= 0.5)
        else:
            added = [cost - direct for cost, direct in zip(ours, bare, strict=True)]
            result = f"{spread(added, 'µs more')}; {median(ratios(ours, bare)):.1f} times bare"
            yield Row(f"A {workload.name}", result)
