"""The ways of running a workload: bare, and with tasktrail. The peers have files of their own."""

import contextlib
import json
from collections.abc import Iterator
from typing import Any

from tools.bench.host import (
    DETACH_SECONDS,
    as_task,
    as_user,
    collector,
    comes_true,
    idle_tasks,
    is_on_system_calls,
    uid_of,
)
from tools.bench.workloads import TRUE, Workload
from tools.scratch import Failure, Host, output_of


class Unavailable(Failure):
    """A peer cannot run here. The table gives the message in place of a figure."""


class Contender:
    name: str
    # A peer's losses are reported. Anyone else's fail the run.
    may_lose = False

    def __init__(self, host: Host) -> None:
        self.host = host

    @contextlib.contextmanager
    def turn(self) -> Iterator[None]:
        """Its daemon and its hooks exist only within this."""
        yield

    def command(self, workload: Workload, run: str) -> list[str]:
        """The command line for one run; `run` is a name that no other run has."""
        return as_user(self.host, workload.argv)

    def recorded(self, workload: Workload, run: str) -> int | None:
        """How many of that run's operations are on record, or None if it records nothing."""
        return None


class Bare(Contender):
    name = "bare"


class Task(Contender):
    """Enforcing the baseline and `policy`, and recording everything. A collector must be up."""

    def __init__(
        self,
        host: Host,
        engine: str,
        name: str = "tasktrail",
        policy: dict[str, Any] | str | None = None,
    ) -> None:
        super().__init__(host)
        self.name, self.engine = name, engine
        self.engine_used = "unknown"
        self.options = ["--engine", engine, f"--uid={uid_of(host)}"]
        if policy:
            file = host.work.with_name(f"{name}.json")
            file.write_text(policy if isinstance(policy, str) else json.dumps(policy))
            self.options += ["--policy", str(file)]

    def command(self, workload: Workload, run: str) -> list[str]:
        return self.host.run_command(run, self.options, workload.argv)

    def recorded(self, workload: Workload, run: str) -> int:
        events = self.host.events(run)
        self.engine_used = next(e["engine"] for e in events if e["kind"] == "task_start")
        return workload.count_in(events)


class Tasktrail(Task):
    """The same, with a collector for each turn."""

    @contextlib.contextmanager
    def turn(self) -> Iterator[None]:
        with collector(self.host):
            output_of(as_task(self.host, self.engine, [TRUE]))
            yield


class BesideCollector(Contender):
    name = "an idle collector"

    @contextlib.contextmanager
    def turn(self) -> Iterator[None]:
        with collector(self.host):
            # If the program stays, its cost is part of the result.
            comes_true(lambda: not is_on_system_calls(self.host), DETACH_SECONDS)
            yield


class BesideTask(Contender):
    name = "an idle task"

    def __init__(self, host: Host, engine: str) -> None:
        super().__init__(host)
        self.engine = engine

    @contextlib.contextmanager
    def turn(self) -> Iterator[None]:
        with collector(self.host), idle_tasks(self.host, self.engine, 1):
            yield
