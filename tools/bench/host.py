"""The benchmark's scratch host: its user, its collector, and tasks that do nothing."""

import contextlib
import json
import os
import pwd
import shutil
import subprocess
import time
import uuid
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

from tools.bench.plan import Plan
from tools.scratch import Failure, Host, output_of, scratch_host

# The collector takes its program off system calls 10 s after its last task.
DETACH_SECONDS = 15
CALL_PROGRAM = "on_call_exit"


def unused_uid() -> int:
    """One without an account or a process, so that a peer's filter matches nobody else."""
    taken = {account.pw_uid for account in pwd.getpwall()}
    for status in Path("/proc").glob("[0-9]*/status"):
        with contextlib.suppress(OSError):
            taken.update(map(int, status.read_bytes().split(b"\nUid:")[1].split()[:4]))
    return next(uid for uid in range(64100, 65000) if uid not in taken)


@contextlib.contextmanager
def bench_host(plan: Plan, settings: dict[str, Any] | None = None) -> Iterator[Host]:
    """Its working folder belongs to the benchmark's user, and holds `workload`."""
    with scratch_host(plan.tasktrail, settings or {}) as host:
        uid = unused_uid()
        os.chown(host.work, uid, uid)
        shutil.copy(plan.workload, host.work / "workload")
        yield host


def uid_of(host: Host) -> int:
    return host.work.stat().st_uid


def as_user(host: Host, argv: list[str]) -> list[str]:
    uid = uid_of(host)
    return ["setpriv", f"--reuid={uid}", f"--regid={uid}", "--clear-groups", *argv]


def as_task(host: Host, engine: str, argv: list[str]) -> list[str]:
    return host.run_command(uuid.uuid4().hex, ["--engine", engine, f"--uid={uid_of(host)}"], argv)


def comes_true(condition: Callable[[], object], seconds: float) -> bool:
    deadline = time.monotonic() + seconds
    while not condition():
        if time.monotonic() > deadline:
            return False
        time.sleep(0.05)
    return True


def status(host: Host) -> Any:
    return json.loads(output_of(host.command("status", "--format", "json")))


def is_on_system_calls(host: Host) -> bool:
    return (host.state / "bpf" / CALL_PROGRAM).exists()


@contextlib.contextmanager
def collector(host: Host) -> Iterator[int]:
    """Yields a new collector's process ID. Afterwards none of its programs is loaded."""

    def answers() -> bool:
        return not subprocess.run(host.command("status"), capture_output=True).returncode

    log = host.work.with_name("collector.log")
    with log.open("w") as file:
        process = subprocess.Popen(host.command("collector"), stderr=file, start_new_session=True)
    try:
        if not comes_true(lambda: process.poll() is not None or answers(), 120) or not answers():
            raise Failure(f"the collector did not start: {log.read_text()}")
        yield process.pid
    finally:
        try:
            output_of(host.command("kill", "--all"))
            output_of(host.command("stop"))
        finally:
            process.terminate()
            process.wait()


@contextlib.contextmanager
def idle_tasks(host: Host, engine: str, count: int) -> Iterator[list[int]]:
    """Yields the process ID of each one's `run`."""
    runs: list[subprocess.Popen[bytes]] = []
    try:
        for _ in range(count):
            command, pipe = as_task(host, engine, ["cat"]), subprocess.PIPE
            run = subprocess.Popen(command, stdin=pipe, stdout=pipe, bufsize=0)
            runs.append(run)
            assert run.stdin and run.stdout
            run.stdin.write(b"\n")
            if not run.stdout.read(1):
                raise Failure(f"idle task {len(runs)} of {count} did not start")
        yield [run.pid for run in runs]
    finally:
        for run in runs:
            run.communicate()
