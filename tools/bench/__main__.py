"""Measures what tasktrail costs a task, against the same work done bare.

Contenders take turns within each round, and each ratio compares runs of one round, so a machine
that speeds up or slows down affects all alike. A run whose events are not all on record fails.

example: make bench BENCH_ARGS='--rounds 21 --only open'
"""

import argparse
import os
import platform
import shutil
import statistics
import sys
import time
import uuid
from pathlib import Path

from tools.bench.alerts import measure_alerts
from tools.bench.contenders import Bare, Contender, Tasktrail
from tools.bench.network import SETTINGS, own_network
from tools.bench.reads import measure_reads
from tools.bench.switch import measure_switch
from tools.bench.workloads import Workload, make_workloads
from tools.scratch import Failure, output_of, scratch_host


def measure(contender: Contender, workload: Workload) -> float:
    """Returns the microseconds for each operation of one run."""
    run = f"{workload.name}-{uuid.uuid4().hex}"
    command = contender.command(workload, run)
    began = time.perf_counter_ns()
    output = output_of(command)
    nanoseconds = int(output) if workload.self_timed else time.perf_counter_ns() - began

    recorded = contender.recorded(workload, run)
    if recorded not in (None, workload.count):
        raise Failure(f"{contender.name} recorded {recorded} of {workload.count} {workload.kind}s")
    return nanoseconds / workload.count / 1000


def race(contenders: list[Contender], workload: Workload, rounds: int) -> dict[str, list[float]]:
    for contender in contenders:  # warms the caches, and starts any daemon
        measure(contender, workload)
    samples: dict[str, list[float]] = {contender.name: [] for contender in contenders}
    for number in range(rounds * workload.runs_per_round):
        first = number % len(contenders)
        for contender in contenders[first:] + contenders[:first]:
            samples[contender.name].append(measure(contender, workload))
    return samples


def spread(values: list[float]) -> str:
    low, median, high = statistics.quantiles(values, method="inclusive")
    digits = 0 if median >= 100 else 2
    return f"{median:,.{digits}f} ({low:,.{digits}f} to {high:,.{digits}f})"


def print_row(work: str, contender: str, cost: str, ratio: str) -> None:
    print(f"{work:10}{contender:12}{cost:32}{ratio}", flush=True)


def network_summary(workload: Workload, bare: list[float], costs: list[float]) -> str:
    pairs = list(zip(costs, bare, strict=True))
    if workload.bytes_field:
        share = spread([direct / cost for cost, direct in pairs])
        speeds = [f"{1e6 / statistics.median(each):,.0f} MiB/s" for each in (costs, bare)]
        return f"{workload.name}: {share} of the direct throughput, {' against '.join(speeds)}"
    added = spread([cost - direct for cost, direct in pairs])
    return f"{workload.name}: {added} microseconds added to each"


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(
        prog="python3 -m tools.bench",
        description=__doc__,
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    parser.add_argument("tasktrail", type=Path)
    parser.add_argument("workload", type=Path, help="workload.c's executable")
    parser.add_argument("--rounds", type=int, default=9, metavar="N", help="default: 9")
    parser.add_argument("--only", action="append", metavar="WORK", help="such as open or upload")
    parser.add_argument("--engine", default="auto", choices=["auto", "lsm", "landlock"])
    parser.add_argument(
        "--events", type=int, default=10_000_000, metavar="N", help="for reads; default: 10000000"
    )
    options = parser.parse_args()
    if options.rounds < 2:
        parser.error("a spread needs --rounds 2 or more")
    return options


def benchmark(options: argparse.Namespace) -> None:
    summaries = []
    with own_network(options.workload), scratch_host(options.tasktrail, SETTINGS) as host:
        known = {w.name: w for w in make_workloads(Path(shutil.copy(options.workload, host.work)))}
        if unknown := set(options.only or []) - known.keys():
            raise Failure(
                f"--only takes {', '.join(known)}, alert, kill, reads, not {', '.join(unknown)}"
            )
        tasktrail = Tasktrail(host, options.engine)
        print_row("work", "contender", "microseconds each", "times bare")
        for name in options.only or known:
            samples = race([Bare(), tasktrail], known[name], options.rounds)
            for contender, costs in samples.items():
                ratios = [cost / bare for cost, bare in zip(costs, samples["bare"], strict=True)]
                print_row(name, contender, spread(costs), spread(ratios))
            if known[name].uses_network:
                summaries.append(
                    network_summary(known[name], samples["bare"], samples["tasktrail"])
                )
    if summaries:
        print("", *summaries, sep="\n")
    print(
        f"\nMedians (and quartiles) of {options.rounds} rounds; every operation was on record.\n"
        "The collector was running throughout, during the bare runs too.\n"
        f"Engine {tasktrail.engine_used}, Linux {platform.release()}, {os.cpu_count()} cores."
    )


def main(options: argparse.Namespace) -> None:
    only = options.only or []
    options.only = [name for name in only if name not in ("alert", "kill", "reads")]
    if options.only or not only:
        benchmark(options)
    if "alert" in only or not only:
        measure_alerts(options.tasktrail, options.workload, options.engine, options.rounds)
    if "kill" in only or not only:
        measure_switch(options.tasktrail, options.engine)
    if "reads" in only or not only:
        maker = options.workload.with_name("history")
        measure_reads(options.tasktrail, maker, options.events, options.rounds)


if __name__ == "__main__":
    try:
        main(parse_arguments())
    except Failure as failure:
        sys.exit(f"bench: {failure}")
