"""Many tasks at once, and many rules."""

import contextlib
from collections.abc import Iterator
from dataclasses import replace

from tools.bench.contenders import Task
from tools.bench.gauges import family, memory
from tools.bench.host import bench_host, collector, idle_tasks
from tools.bench.plan import Plan
from tools.bench.race import race
from tools.bench.table import MIB, Row, at_most
from tools.bench.workloads import open_loop
from tools.scratch import Host

GOAL = 1.1


class Crowded(Task):
    """One of `tasks` tasks, of which the others are idle. Each turn has a new collector."""

    def __init__(self, host: Host, engine: str, tasks: int) -> None:
        super().__init__(host, engine, f"among {tasks}")
        self.others = tasks - 1
        self.mib_per_task: list[float] = []

    @contextlib.contextmanager
    def turn(self) -> Iterator[None]:
        with collector(self.host) as pid:
            before = memory(pid, "Rss")
            with idle_tasks(self.host, self.engine, self.others) as runs:
                if runs:
                    own = sum(memory(each, "Pss") for run in runs for each in family(run))
                    self.mib_per_task.append((own + memory(pid, "Rss") - before) / len(runs) / MIB)
                yield


def measure_crowd(plan: Plan) -> Iterator[Row]:
    tasks = plan.size(500, 10)
    with bench_host(plan) as host:
        alone, crowded = (Crowded(host, plan.engine, count) for count in (1, tasks))
        work = replace(open_loop(host, plan.size(50_000, 2000)), runs_per_turn=3)
        # Fewer rounds, since each starts and ends the whole crowd.
        results = race([alone, crowded], [work], max(2, plan.rounds // 2))
    times = results.against(work.name, crowded.name, alone.name)
    yield at_most(f"An open with {tasks} tasks at once, against one", times, GOAL, "times")
    yield at_most("Memory per idle task, without the kernel's", crowded.mib_per_task, 2, "MiB")


def measure_rules(plan: Plan) -> Iterator[Row]:
    with bench_host(plan) as host, collector(host):
        folders = [host.work.with_name(f"work-{number}") for number in range(1000)]
        for folder in folders:
            folder.mkdir()
        paths = list(map(str, folders))
        one = Task(host, plan.engine, "one", {"files": {"read": paths[:1]}})
        many = Task(host, plan.engine, "many", {"files": {"read": paths}})
        results = race([one, many], [open_loop(host, plan.size(50_000, 2000))], plan.rounds)
    times = results.against("open", many.name, one.name)
    yield at_most(f"An open under {len(paths):,} file rules, against one", times, GOAL, "times")
