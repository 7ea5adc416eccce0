"""The work that every contender is given."""

import os
from dataclasses import dataclass
from pathlib import Path

from tools.bench.network import ADDRESS, NAME
from tools.scratch import Event

MIB = 1 << 20


@dataclass(frozen=True)
class Workload:
    """One run of `argv` does the operation `kind` on `target`, `count` times."""

    name: str
    argv: list[str]
    kind: str
    target: str
    count: int
    # It prints its own nanoseconds. Otherwise the whole command is timed, sandbox and all.
    self_timed: bool
    runs_per_round: int = 1
    # Where each operation is one MiB: the field of `flow` events that counts the bytes.
    bytes_field: str | None = None

    @property
    def uses_network(self) -> bool:
        return self.target in (ADDRESS, NAME)

    def count_in(self, events: list[Event]) -> int:
        """How many of its operations a history holds."""
        field = {"dns": "name", "connect": "address", "flow": "address"}.get(self.kind, "path")
        own = [e for e in events if e["kind"] == self.kind and e.get(field) == self.target]
        if self.bytes_field:
            return sum(int(event[self.bytes_field]) for event in own) // MIB
        return sum(event.get("count", 1) for event in own)


def make_workloads(program: Path) -> list[Workload]:
    """`program` is workload.c's executable, in a folder that tasks may use."""
    data = program.with_name("data")
    data.touch()
    true = os.path.realpath("/bin/true")

    def loop(name: str, kind: str, target: str, count: int, field: str | None = None) -> Workload:
        argv = [str(program), name, target, str(count)]
        return Workload(name, argv, kind, target, count, self_timed=True, bytes_field=field)

    return [
        loop("open", "open", str(data), 100_000),
        loop("exec", "exec", true, 500),
        Workload("start", [true], "exec", true, 1, self_timed=False, runs_per_round=5),
        loop("connect", "connect", ADDRESS, 500),
        loop("lookup", "dns", NAME, 500),
        loop("upload", "flow", ADDRESS, 512, "bytes_out"),
        loop("download", "flow", ADDRESS, 512, "bytes_in"),
    ]
