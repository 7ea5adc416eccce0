"""How long `freeze --all` and `kill --all` take to stop many busy tasks."""

import subprocess
import time
from collections.abc import Iterator

from tools.bench.plan import Plan
from tools.bench.table import Row
from tools.scratch import Failure, Host, output_of, scratch_host

GOAL_MS = 1000
BUSY = "echo ready; read go; exec timeout 120 nice -n 19 sh -c 'while :; do :; done'"


def start_busy(host: Host, engine: str, tasks: int) -> list[subprocess.Popen[str]]:
    pipe = subprocess.PIPE
    runs = []
    for number in range(tasks):
        command = host.run_command(f"busy-{number}", ["--engine", engine], ["sh", "-c", BUSY])
        run = subprocess.Popen(command, stdin=pipe, stdout=pipe, stderr=pipe, text=True)
        if not run.stdout or not run.stdout.readline():
            raise Failure(f"busy-{number} did not start: {run.communicate()[1]}")
        runs.append(run)
    for run in runs:
        print(file=run.stdin, flush=True)
    time.sleep(1)
    return runs


def pull(host: Host, verb: str, tasks: int) -> tuple[float, float]:
    """Returns the milliseconds until it named the tasks as stopped, and until it returned."""
    began = time.perf_counter()
    with subprocess.Popen(host.command(verb, "--all"), stdout=subprocess.PIPE) as switch:
        assert switch.stdout
        first = switch.stdout.readline()
        stopped = time.perf_counter()
        count = len((first + switch.stdout.read()).splitlines())
    if switch.returncode or count != tasks:
        raise Failure(f"{verb} exited {switch.returncode} after {count} of {tasks} tasks")
    return (stopped - began) * 1000, (time.perf_counter() - began) * 1000


def measure_switch(plan: Plan) -> Iterator[Row]:
    tasks = plan.size(200, 5)
    with scratch_host(plan.tasktrail, {}) as host:
        try:
            runs = start_busy(host, plan.engine, tasks)
            frozen, recorded = pull(host, "freeze", tasks)
            output_of(host.command("thaw", "--all"))
            gone, sealed = pull(host, "kill", tasks)
        finally:
            output_of(host.command("kill", "--all"))
        for run in runs:
            run.communicate()
    yield Row(
        f"`freeze --all`, {tasks} busy tasks, once",
        f"{frozen:,.0f} ms until all stood still, {recorded:,.0f} ms until recorded",
    )
    yield Row(
        f"`kill --all`, {tasks} busy tasks, once",
        f"{gone:,.0f} ms until all were gone, {sealed:,.0f} ms until sealed",
        f"gone in under {GOAL_MS:,} ms",
        gone < GOAL_MS,
    )
