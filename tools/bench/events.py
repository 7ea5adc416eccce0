"""What each distinct event costs the collector and the disk, and whether it keeps up."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from statistics import median

from tools.bench.auditd import Auditd
from tools.bench.contenders import Unavailable
from tools.bench.gauges import cpu_ns
from tools.bench.host import as_task, bench_host, collector, comes_true, status
from tools.bench.network import own_network
from tools.bench.plan import Plan
from tools.bench.table import Row, at_most, ratios, spread
from tools.bench.workloads import TRUE, Workload, loop, make_files, program
from tools.kafka import Kafka
from tools.scratch import Failure, Host, output_of


@dataclass
class Costs:
    """For each event; one figure a round."""

    microseconds: list[float] = field(default_factory=list)
    disk_bytes: list[float] = field(default_factory=list)
    lost: int = 0

    def add(self, events: int, nanoseconds: int, disk_bytes: int) -> None:
        self.microseconds.append(nanoseconds / events / 1000)
        self.disk_bytes.append(disk_bytes / events)


def wait_until_shipped(host: Host) -> None:
    if not comes_true(lambda: not status(host).get("backlog"), 120):
        raise Failure(f"Kafka did not take the backlog: {status(host)}")


def tasktrail_turn(host: Host, engine: str, work: Workload, costs: Costs) -> None:
    with collector(host) as pid:
        output_of(as_task(host, engine, [TRUE]))
        wait_until_shipped(host)
        before, began = status(host), cpu_ns(pid)
        output_of(as_task(host, engine, work.argv))
        wait_until_shipped(host)
        used, after = cpu_ns(pid) - began, status(host)
    if (stored := after["events"] - before["events"]) < work.count or after["lost"]:
        raise Failure(f"tasktrail stored {stored} of {work.count} events, and lost {after['lost']}")
    costs.add(work.count, used, after["journal_bytes"] - before["journal_bytes"])


def auditd_turn(auditd: Auditd, work: Workload, costs: Costs) -> None:
    with auditd.turn():
        began = cpu_ns(auditd.process.pid)
        output_of(auditd.command(work, work.name))
        if not (recorded := auditd.recorded(work, work.name)):
            raise Unavailable("auditd recorded nothing")
        used = cpu_ns(auditd.process.pid) - began
        costs.add(recorded, used, auditd.log.stat().st_size - auditd.start)
        costs.lost += work.count - recorded


def race_collectors(plan: Plan, kafka: Kafka, local: Host, remote: Host) -> Iterator[Row]:
    count = plan.size(200_000, 8000)
    work, shipped_work = (
        loop(h, "distinct", "open", make_files(h), count) for h in (local, remote)
    )
    fewer = loop(local, "distinct", "open", work.target, count // 10)
    auditd, problem = Auditd(local), ""
    journal, shipped, audit = Costs(), Costs(), Costs()
    for _ in range(plan.rounds):
        tasktrail_turn(local, plan.engine, work, journal)
        tasktrail_turn(remote, plan.engine, shipped_work, shipped)
        try:
            if not problem:
                auditd_turn(auditd, fewer, audit)
        except Unavailable as cause:
            problem = f"not measured: {cause}"
    offsets = kafka.tool("get-offsets", "--topic", "tasktrail.sandbox").split()
    if (held := sum(int(line.split(":")[-1]) for line in offsets)) < count * plan.rounds:
        raise Failure(f"Kafka holds {held} of {count * plan.rounds} events")
    yield from event_rows(journal, shipped, audit, problem)


def event_rows(journal: Costs, shipped: Costs, audit: Costs, problem: str) -> Iterator[Row]:
    yield at_most("Collector CPU per distinct event", journal.microseconds, 1.5, "µs")
    yield at_most("The same with Kafka", shipped.microseconds, 3, "µs")
    title, goal = "auditd's CPU per event", "at least 10 times the journal's"
    if problem:
        yield Row(title, problem, goal)
    else:
        times = ratios(audit.microseconds, journal.microseconds)
        result = f"{spread(audit.microseconds, 'µs')}; {spread(times, 'times')}"
        result += f"; it lost {audit.lost:,} events" if audit.lost else ""
        yield Row(title, result, goal, median(times) >= 10)
    yield at_most("Disk per event", journal.disk_bytes, 32, "bytes")
    yield Row("auditd's disk per event", problem or spread(audit.disk_bytes, "bytes"))


def measure_events(plan: Plan) -> Iterator[Row]:
    with (
        own_network(),
        bench_host(plan) as local,
        Kafka(local.work.with_name("kafka")) as kafka,
        bench_host(plan, {"kafka": {"brokers": kafka.bootstrap}}) as remote,
    ):
        output_of([str(plan.tasktrail), "kafka", "init", "--dir", str(remote.state)])
        yield from race_collectors(plan, kafka, local, remote)


def measure_flood(plan: Plan) -> Iterator[Row]:
    seconds = plan.size(30, 1)
    with bench_host(plan) as host, collector(host):
        flood = program(host, "flood", seconds, make_files(host))
        opens, after = int(output_of(as_task(host, plan.engine, flood))), status(host)
    if after["events"] + after["lost"] < opens:
        raise Failure(f"of {opens} opens, some are neither stored nor counted as lost: {after}")
    yield Row(
        f"One core opening distinct files for {seconds} s, once",
        f"{opens:,} opens, {after['lost']:,} lost, {after['pauses']:,} pauses",
        "nothing lost, never paused",
        not after["lost"] and not after["pauses"],
    )
