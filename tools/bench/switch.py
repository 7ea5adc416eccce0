"""How long `freeze --all` and `kill --all` take to stop many busy tasks."""

import subprocess
import time
from pathlib import Path

from tools.scratch import Failure, Host, output_of, scratch_host

TASKS = 200
GOAL_MS = 1000
BUSY = "echo ready; read go; exec timeout 120 nice -n 19 sh -c 'while :; do :; done'"


def start_busy(host: Host, engine: str) -> list[subprocess.Popen[str]]:
    pipe = subprocess.PIPE
    runs = []
    for number in range(TASKS):
        command = host.run_command(f"busy-{number}", ["--engine", engine], ["sh", "-c", BUSY])
        run = subprocess.Popen(command, stdin=pipe, stdout=pipe, stderr=pipe, text=True)
        if not run.stdout or not run.stdout.readline():
            raise Failure(f"busy-{number} did not start: {run.communicate()[1]}")
        runs.append(run)
    for run in runs:
        print(file=run.stdin, flush=True)
    time.sleep(1)
    return runs


def pull(host: Host, verb: str) -> tuple[float, float]:
    """Returns the milliseconds until it named the tasks as stopped, and until it returned."""
    began = time.perf_counter()
    with subprocess.Popen(host.command(verb, "--all"), stdout=subprocess.PIPE) as switch:
        assert switch.stdout
        first = switch.stdout.readline()
        stopped = time.perf_counter()
        count = len((first + switch.stdout.read()).splitlines())
    if switch.returncode or count != TASKS:
        raise Failure(f"{verb} exited {switch.returncode} after {count} of {TASKS} tasks")
    return (stopped - began) * 1000, (time.perf_counter() - began) * 1000


def measure_switch(tasktrail: Path, engine: str) -> None:
    with scratch_host(tasktrail, {}) as host:
        try:
            runs = start_busy(host, engine)
            frozen, recorded = pull(host, "freeze")
            output_of(host.command("thaw", "--all"))
            gone, sealed = pull(host, "kill")
        finally:
            output_of(host.command("kill", "--all"))
        for run in runs:
            run.communicate()
    print(
        f"\n{TASKS} busy tasks, in milliseconds\n"
        f"freeze --all  {frozen:6.0f} until all stood still, {recorded:6.0f} until recorded\n"
        f"kill --all    {gone:6.0f} until all were gone,   {sealed:6.0f} until sealed\n"
        f"The goal, all gone in under {GOAL_MS} ms, was {'met' if gone < GOAL_MS else 'MISSED'}."
    )
