"""What a collector holds on to: when it is idle, and after many tasks."""

import os
import time
from collections.abc import Iterator
from pathlib import Path

from tools.bench import gauges
from tools.bench.host import (
    CALL_PROGRAM,
    DETACH_SECONDS,
    as_task,
    bench_host,
    collector,
    comes_true,
    idle_tasks,
    status,
)
from tools.bench.plan import Plan
from tools.bench.table import MIB, Row, spread
from tools.bench.workloads import TRUE
from tools.scratch import Failure, Host, output_of

# Caches, such as SQLite's, fill up to a limit. Everything else must not grow at all.
MEMORY_MARGIN = 1.1
MEMORY = "memory in KiB"


def leaves_system_calls(host: Host, engine: str) -> Row:
    with idle_tasks(host, engine, 1):
        link = gauges.bpftool("link", "show", "pinned", host.state / "bpf" / CALL_PROGRAM)["id"]
    ended = time.monotonic()
    is_gone = comes_true(
        lambda: all(each["id"] != link for each in gauges.bpftool("link", "list")), DETACH_SECONDS
    )
    result = f"{'none' if is_gone else 'still one'} after {time.monotonic() - ended:.0f} s"
    return Row("Programs on system calls after the last task", result, "none", is_gone)


def measure_idle(plan: Plan) -> Iterator[Row]:
    seconds = plan.size(30, 2)  # 30 s hold one heartbeat
    with bench_host(plan) as host, collector(host) as pid:
        yield leaves_system_calls(host, plan.engine)
        began = gauges.cpu_ns(pid)
        time.sleep(seconds)
        percent = (gauges.cpu_ns(pid) - began) / seconds / 1e7
        own = gauges.memory(pid, "Rss") / MIB
        maps = [each for each in gauges.pinned_maps(host) if each["type"] != "ringbuf"]
        kernel = sum(each["bytes_memlock"] for each in maps) / MIB
        command, began = as_task(host, plan.engine, [TRUE]), time.perf_counter_ns()
        output_of(command)
        first_ms = (time.perf_counter_ns() - began) / 1e6
    result = f"{own + kernel:.1f} MiB: {own:.1f} resident, {kernel:.1f} in BPF maps"
    yield Row("Idle collector: memory beside the ring", result, "at most 25", own + kernel <= 25)
    result = f"{percent:.3f}% of a core"
    yield Row(f"Idle collector: CPU over {seconds} s", result, "under 0.1", percent < 0.1)
    yield Row("The first `run -- true` after that, once", f"{first_ms:.1f} ms")


def holdings(host: Host, pid: int, tree_name: str) -> dict[str, int]:
    time.sleep(0.5)  # the last task's remains are removed after its `run` has returned
    return {
        MEMORY: gauges.memory(pid, "Rss") >> 10,
        "descriptors": len(os.listdir(f"/proc/{pid}/fd")),
        "map entries": gauges.map_entries(host),
        "cgroups": gauges.count_cgroups(tree_name),
        "mounts": Path(f"/proc/{pid}/mountinfo").read_text().count(str(host.state.parent)),
    }


def run_in_a_row(host: Host, engine: str, count: int) -> list[float]:
    """Returns each one's milliseconds."""
    times, before = [], status(host)["events"]
    for _ in range(count):
        command, began = as_task(host, engine, [TRUE]), time.perf_counter()
        output_of(command)
        times.append((time.perf_counter() - began) * 1000)
    # At the least a start, an exec, an exit and an end.
    if (after := status(host))["events"] - before < 4 * count or after["lost"]:
        raise Failure(f"{count} tasks are not all on record: {after}")
    return times


def measure_churn(plan: Plan) -> Iterator[Row]:
    total = plan.size(10_000, 50)
    first = total // 5
    with bench_host(plan) as host, collector(host) as pid:
        with idle_tasks(host, plan.engine, 1) as (run,):
            tree_name = gauges.cgroup_tree_name(run)
        early_ms = run_in_a_row(host, plan.engine, first)
        early = holdings(host, pid, tree_name)
        late_ms = run_in_a_row(host, plan.engine, total - first)[-first:]
        late = holdings(host, pid, tree_name)
    for name in early:
        margin = MEMORY_MARGIN if name == MEMORY else 1
        yield Row(
            f"{total:,} tasks in a row: {name}",
            f"{early[name]:,} after {first:,} tasks, {late[name]:,} after all",
            f"flat: at most {margin} times" if name == MEMORY else "flat",
            late[name] <= early[name] * margin,
        )
    result = f"the first {first:,} {spread(early_ms, 'ms')}, the last {spread(late_ms, 'ms')}"
    yield Row(f"{total:,} tasks in a row: time for each", result)
