"""Other monitors, which log the opens, execs and connects of the benchmark's user alone."""

import contextlib
import os
import re
import shutil
import subprocess
import uuid
from collections.abc import Iterator

from tools.bench.contenders import Contender, Unavailable
from tools.bench.host import as_user, comes_true, uid_of
from tools.bench.plan import ROOT
from tools.bench.workloads import TRUE, Workload, program
from tools.scratch import Failure, Host, output_of

CALLS = "openat,execve,connect"
CALL_OF_KIND = {"open": "openat", "exec": "execve"}


def installed(name: str) -> str:
    path = f"{os.environ['PATH']}:/usr/sbin:{ROOT}/.deps/auditd/sbin"
    if found := shutil.which(name, path=path):
        return found
    raise Unavailable(f"{name} is not installed")


def attempt(command: list[str]) -> str:
    try:
        return output_of(command)
    except Failure as failure:
        raise Unavailable(str(failure)) from None


class Peer(Contender):
    may_lose = True
    # What its log has before the path of a system call, as a regular expression.
    before_path: str

    def __init__(self, host: Host) -> None:
        super().__init__(host)
        self.folder = host.work.with_name(self.name)
        self.folder.mkdir(mode=0o700)
        self.log = self.folder / "log"
        self.start = 0  # where the last run begins in the log

    def read_log(self, start: int) -> bytes:
        with self.log.open("rb") as file:
            file.seek(start)
            return file.read()

    def recorded(self, workload: Workload, run: str) -> int:
        before = self.before_path.format(call=CALL_OF_KIND[workload.kind])
        pattern = before + re.escape(workload.target)
        return len(re.findall(pattern.encode(), self.read_log(self.start)))


class Strace(Peer):
    name = "strace"
    before_path = r' {call}\((?:AT_FDCWD, )?"'

    @contextlib.contextmanager
    def turn(self) -> Iterator[None]:
        attempt(self.traced([TRUE]))
        yield

    def traced(self, argv: list[str]) -> list[str]:
        options = ["-f", "--seccomp-bpf", f"--trace={CALLS}", "-o", str(self.log)]
        return [installed("strace"), *options, *as_user(self.host, argv)]

    def command(self, workload: Workload, run: str) -> list[str]:
        return self.traced(workload.argv)


class Daemon(Peer):
    """A peer that runs beside the work, and writes its log a little later."""

    process: subprocess.Popen[bytes]

    @contextlib.contextmanager
    def running(self, command: list[str]) -> Iterator[None]:
        self.log.write_bytes(b"")
        self.log.chmod(0o600)
        with (self.folder / "errors").open("w") as errors:
            self.process = subprocess.Popen(
                command, stdin=subprocess.DEVNULL, stdout=errors, stderr=errors
            )
        try:
            yield
        finally:
            self.process.terminate()
            self.process.wait()

    def give_up(self, what: str) -> Unavailable:
        errors = (self.folder / "errors").read_text(errors="replace")
        return Unavailable(f"{self.name} {what}. {errors[-300:]}")

    def catch_up(self) -> None:
        """Opens a new file until that shows in the log, behind all that came before."""
        mark = self.host.work / uuid.uuid4().hex[:12]
        mark.touch()
        start = self.log.stat().st_size

        def shows() -> bool:
            if self.process.poll() is not None:
                raise self.give_up(f"exited {self.process.returncode}")
            output_of(as_user(self.host, program(self.host, "open", 1, str(mark))))
            return bytes(mark) in self.read_log(start)

        if not comes_true(shows, 30):
            raise self.give_up("records nothing")

    def command(self, workload: Workload, run: str) -> list[str]:
        self.start = self.log.stat().st_size
        return super().command(workload, run)

    def recorded(self, workload: Workload, run: str) -> int:
        self.catch_up()
        return super().recorded(workload, run)


class Bpftrace(Daemon):
    name = "bpftrace"
    before_path = r" {call} "
    WITH_TRACEFS = (
        "mountpoint -q /sys/kernel/tracing || mount -t tracefs none /sys/kernel/tracing"
        ' && exec "$@"'
    )

    def probe(self, call: str, form: str, value: str) -> str:
        return (
            f"tracepoint:syscalls:sys_enter_{call} /uid == {uid_of(self.host)}/ "
            f'{{ printf("%llu %d %s {call} {form}\\n", nsecs, pid, comm, {value}); }}'
        )

    @contextlib.contextmanager
    def turn(self) -> Iterator[None]:
        probes = [self.probe(call, "%s", "str(args->filename)") for call in CALL_OF_KIND.values()]
        probes.append(self.probe("connect", "%d", "args->fd"))
        private = ["unshare", "--mount", "--propagation=private", "sh", "-c", self.WITH_TRACEFS]
        tracer = [installed("bpftrace"), "-o", str(self.log), "-e", "\n".join(probes)]
        with self.running([*private, "sh", *tracer]):
            self.catch_up()
            yield
