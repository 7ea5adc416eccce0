"""What everyday work costs in a task, under each peer, and outside any task."""

from collections.abc import Iterator
from statistics import median

from tools.bench.auditd import Auditd
from tools.bench.contenders import Bare, BesideCollector, BesideTask, Tasktrail
from tools.bench.host import bench_host
from tools.bench.peers import Bpftrace, Strace
from tools.bench.plan import Plan
from tools.bench.race import Results, race
from tools.bench.table import Row, at_most, spread
from tools.bench.workloads import Workload, everyday_work

TITLES = {
    "open": "Open and close, {:,} times",
    "build": "A C build of {:,} files",
    "python": "Python start with imports",
    "read": "Reading {:,} files",
    "exec": "{:,} execs",
}
GOALS = {"open": 1.7, "build": 1.03}
OUTSIDE_GOAL = 1.02
PEERS = Auditd, Bpftrace, Strace


def inside_rows(
    results: Results, workload: Workload, engine: str, peers: list[str]
) -> Iterator[Row]:
    work, title = workload.name, TITLES[workload.name].format(workload.count)
    ours, goal = results.against(work, "tasktrail"), GOALS.get(work)
    bare_ms = median(results.costs[work, Bare.name]) * workload.count / 1000
    yield Row(
        f"{title} (`{engine}`)",
        f"{spread(ours, 'times bare')}; bare takes {bare_ms:,.0f} ms",
        f"at most {goal}" if goal else "",
        median(ours) <= goal if goal else None,
    )
    measured = {
        name: results.against(work, name) for name in peers if name not in results.unavailable
    }
    words = [
        f"{name} {spread(each, 'times')}{results.loss(work, name)}"
        for name, each in measured.items()
    ]
    words += [f"{name} {cause}" for name, cause in results.unavailable.items()]
    ahead = all(median(ours) < median(each) for each in measured.values())
    met = None if ahead and results.unavailable else ahead
    yield Row(f"{title}: the peers", "; ".join(words), "less than every peer", met)


def measure_work(plan: Plan) -> Iterator[Row]:
    with bench_host(plan) as host:
        workloads, ours = everyday_work(host, plan), Tasktrail(host, plan.engine)
        contenders = [Bare(host), ours, *(peer(host) for peer in PEERS)]
        results = race(contenders, workloads, plan.rounds)
    for workload in workloads:
        yield from inside_rows(results, workload, ours.engine_used, [peer.name for peer in PEERS])


def measure_outside(plan: Plan) -> Iterator[Row]:
    with bench_host(plan) as host:
        workloads = everyday_work(host, plan)
        beside = [BesideCollector(host), BesideTask(host, plan.engine)]
        results = race([Bare(host), *beside], workloads, plan.rounds)
    for contender in beside:
        for workload in workloads:
            title = TITLES[workload.name].format(workload.count)
            each = results.against(workload.name, contender.name)
            yield at_most(f"{title}, beside {contender.name}", each, OUTSIDE_GOAL, "times bare")
