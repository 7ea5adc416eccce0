"""The ways of running a workload that the benchmark sets side by side."""

import json
from typing import Protocol

from tools.bench.network import POLICY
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
    """Enforcing the baseline policy, with network rules where needed, and recording everything."""

    name = "tasktrail"

    def __init__(self, host: Host, engine: str) -> None:
        self.host = host
        self.engine = engine
        self.engine_used = "unknown"
        self.policy = host.work.with_name("policy.json")
        self.policy.write_text(json.dumps(POLICY))

    def command(self, workload: Workload, run: str) -> list[str]:
        rules = ["--policy", str(self.policy)] if workload.uses_network else []
        return self.host.run_command(run, ["--engine", self.engine, *rules], workload.argv)

    def recorded(self, workload: Workload, run: str) -> int:
        events = self.host.events(run)
        for event in events:
            if event["kind"] == "task_start":
                self.engine_used = event["engine"]
        return workload.count_in(events)
