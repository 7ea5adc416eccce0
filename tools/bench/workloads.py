"""The work that every contender is given."""

import os
from dataclasses import dataclass
from pathlib import Path


@dataclass(frozen=True)
class Workload:
    """One run of `argv` does the operation `kind` on `path`, `count` times."""

    name: str
    argv: list[str]
    kind: str
    path: str
    count: int
    # It prints its own nanoseconds. Otherwise the whole command is timed, sandbox and all.
    self_timed: bool
    runs_per_round: int = 1


def make_workloads(program: Path) -> list[Workload]:
    """`program` is workload.c's executable, in a folder that tasks may use."""
    data = program.with_name("data")
    data.touch()
    true = os.path.realpath("/bin/true")

    def loop(kind: str, path: str, count: int) -> Workload:
        return Workload(kind, [str(program), kind, path, str(count)], kind, path, count, True)

    return [
        loop("open", str(data), 100_000),
        loop("exec", true, 500),
        Workload("start", [true], "exec", true, 1, self_timed=False, runs_per_round=5),
    ]
