"""Measures what tasktrail costs, beside its peers, and ends with a table in Markdown.

Contenders take turns within each round, and each ratio compares runs of one round, so a machine
that speeds up or slows down affects all alike. docs/benchmarks.md has the method.
Exits 1 if a part failed, as when tasktrail lost an event; a missed goal is no failure.

example: make bench BENCH_ARGS='--rounds 21 --only work --only start'
"""

import argparse
import os
import platform
import resource
import signal
import sys
import time
from collections.abc import Callable, Iterator
from pathlib import Path

from tools.bench.alerts import measure_alerts
from tools.bench.coding import measure_coding
from tools.bench.engines import measure_engines
from tools.bench.events import measure_events, measure_flood
from tools.bench.footprint import measure_churn, measure_idle
from tools.bench.gauges import bpftool
from tools.bench.host import CALL_PROGRAM
from tools.bench.network import measure_network
from tools.bench.plan import Plan
from tools.bench.reads import measure_reads
from tools.bench.scale import measure_crowd, measure_rules
from tools.bench.start import measure_start
from tools.bench.switch import measure_switch
from tools.bench.table import Row, markdown
from tools.bench.work import measure_outside, measure_work
from tools.kafka import KafkaError
from tools.scratch import Failure

PARTS: dict[str, Callable[[Plan], Iterator[Row]]] = {
    "work": measure_work,
    "coding": measure_coding,
    "guest": measure_engines,
    "outside": measure_outside,
    "events": measure_events,
    "flood": measure_flood,
    "start": measure_start,
    "crowd": measure_crowd,
    "rules": measure_rules,
    "idle": measure_idle,
    "churn": measure_churn,
    "network": measure_network,
    "alert": measure_alerts,
    "kill": measure_switch,
    "reads": measure_reads,
}


def parse_arguments() -> tuple[Plan, list[str]]:
    parser = argparse.ArgumentParser(
        prog="python3 -m tools.bench",
        description=__doc__,
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    parser.add_argument("tasktrail", type=Path)
    parser.add_argument("workload", type=Path, help="workload.c's executable")
    parser.add_argument("--rounds", type=int, metavar="N", help="default: 7")
    parser.add_argument(
        "--only", action="append", choices=PARTS, metavar="PART", help=", ".join(PARTS)
    )
    parser.add_argument("--quick", action="store_true", help="tiny sizes, to try the benchmark")
    parser.add_argument("--engine", default="auto", choices=["auto", "lsm", "landlock"])
    parser.add_argument("--events", type=int, metavar="N", help="for reads; default: 10000000")
    given = parser.parse_args()
    rounds = (2 if given.quick else 7) if given.rounds is None else given.rounds
    if rounds < 2:
        parser.error("a spread needs --rounds 2 or more")
    programs = given.tasktrail.resolve(), given.workload.resolve()
    plan = Plan(*programs, given.engine, rounds, given.quick, given.events)
    return plan, given.only or list(PARTS)


def run_part(name: str, plan: Plan, rows: list[Row]) -> bool:
    """Adds its rows. A failure becomes one too, so that the other parts' figures are kept."""
    print(f"bench: {name}", file=sys.stderr)
    began = time.monotonic()
    try:
        for row in PARTS[name](plan):
            print(f"  {row}", file=sys.stderr)
            rows.append(row)
    except (Failure, KafkaError, OSError) as failure:
        print(f"bench: {name} failed: {failure}", file=sys.stderr)
        rows.append(Row(f"The part `{name}`", f"**failed**: {failure}"))
        return False
    print(f"  {time.monotonic() - began:.0f} s", file=sys.stderr)
    return True


def other_collectors() -> int:
    return sum(each.get("name") == CALL_PROGRAM for each in bpftool("prog", "list"))


def main() -> int:
    plan, parts = parse_arguments()
    if os.geteuid():
        sys.exit("bench: starting a task needs root: run this again with sudo")
    for number in signal.SIGTERM, signal.SIGHUP:
        signal.signal(number, lambda number, _: sys.exit(128 + number))  # and so clean up
    os.umask(0o022)  # the benchmark's user reads what root makes
    most_files = resource.getrlimit(resource.RLIMIT_NOFILE)[1]
    resource.setrlimit(resource.RLIMIT_NOFILE, (most_files, most_files))

    load, others = os.getloadavg()[0], other_collectors()
    rows: list[Row] = []
    succeeded = [run_part(name, plan, rows) for name in parts]
    print(
        f"\nLinux {platform.release()}, {os.cpu_count()} cores, a load of {load:.1f} at the start. "
        f"Medians of {plan.rounds} rounds, with the quartiles in brackets."
    )
    if others:
        print(f"**Other collectors ({others}) had programs loaded, which can slow bare runs too.**")
    if plan.quick:
        print("**With --quick the figures mean nothing.**")
    print(f"\n{markdown(rows)}")
    return 0 if all(succeeded) else 1


if __name__ == "__main__":
    sys.exit(main())
