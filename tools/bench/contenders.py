"""The ways of running a workload that the benchmark sets side by side."""

from typing import Protocol

from tools.bench.workloads import Workload
from tools.scratch import Host


class Contender(Protocol):
    name: str

    def command(self, workload: Workload, run: str) -> list[str]:
        """The command line for one run; `run` is a name that no other run has."""

    def recorded(self, workload: Workload, run: str) -> int | None:
        """How many of that run's operations are on record, or None if it records nothing."""


class Bare:
    name = "bare"

    def command(self, workload: Workload, run: str) -> list[str]:
        return workload.argv

    def recorded(self, workload: Workload, run: str) -> None:
        return None


class Tasktrail:
    """Enforcing the baseline policy, and recording everything."""

    name = "tasktrail"

    def __init__(self, host: Host, engine: str) -> None:
        self.host = host
        self.engine = engine
        self.engine_used = "unknown"

    def command(self, workload: Workload, run: str) -> list[str]:
        return self.host.run_command(run, ["--engine", self.engine], workload.argv)

    def recorded(self, workload: Workload, run: str) -> int:
        total = 0
        for event in self.host.events(run):
            if event["kind"] == "task_start":
                self.engine_used = event["engine"]
            if event["kind"] == workload.kind and event["path"] == workload.path:
                total += event.get("count", 1)
        return total
