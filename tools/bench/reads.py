"""Measures reading a large journal. Every answer is checked before its time counts."""

import json
import os
import re
import shlex
import shutil
import subprocess
import tempfile
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path
from statistics import median

from tools.bench.plan import Plan
from tools.bench.table import Row, ratios, spread
from tools.scratch import Failure, output_of

TASK_EVENTS = 2000  # as history.c makes them
FEWEST_EVENTS = 100 * TASK_EVENTS
DISK_BYTES_PER_EVENT = 600  # mostly the JSON lines


@dataclass
class Journal:
    log: list[str]
    tasks: int
    denied: int

    @property
    def events(self) -> int:
        return self.tasks * TASK_EVENTS


def make_journal(tasktrail: Path, maker: Path, folder: Path, tasks: int) -> Journal:
    folder.mkdir(mode=0o750)
    (folder / "config.yaml").write_text("{}")
    denied = output_of([str(maker), str(folder), str(tasks)])
    return Journal(
        [str(tasktrail), "log", "--dir", str(folder), "--format", "json"], tasks, int(denied)
    )


def drain(command: list[str], lines: int, copy: Path = Path(os.devnull)) -> int:
    """Returns the command's peak memory in KiB. wait4's figure would include this process's."""
    peak = seen = 0
    with subprocess.Popen(command, stdout=subprocess.PIPE) as child, copy.open("wb") as file:
        assert child.stdout
        while chunk := child.stdout.read(1 << 18):
            seen += chunk.count(b"\n")
            file.write(chunk)
            if found := re.search(r"VmHWM:\s*(\d+)", Path(f"/proc/{child.pid}/status").read_text()):
                peak = int(found[1])
    if child.returncode or seen != lines or not peak:
        raise Failure(
            f"{shlex.join(command)} exited {child.returncode}, with {seen} of {lines} lines"
        )
    return peak


def race(
    commands: list[list[str]], rounds: int, is_right: Callable[[list[str]], bool]
) -> list[list[float]]:
    """Returns each command's milliseconds. They take turns, after a round that warms the caches."""
    times: list[list[float]] = [[] for _ in commands]
    for number in range(rounds + 1):
        answers = [""] * len(commands)
        for at in sorted(range(len(commands)), reverse=bool(number % 2)):
            began = time.perf_counter()
            answers[at] = output_of(commands[at])
            times[at].append((time.perf_counter() - began) * 1000)
        if not is_right(answers):
            raise Failure(f"a wrong answer from {' or '.join(map(shlex.join, commands))}")
    return [each[1:] for each in times]


def compare(times: list[list[float]]) -> tuple[str, float]:
    """The first command's times against the second's: in words, and the median ratio."""
    each = ratios(*times)
    costs = " against ".join(f"{median(one):,.1f} ms" for one in times)
    return f"{spread(each, 'times')}; {costs}", median(each)


def one_task(large: Journal, small: Journal, rounds: int) -> Row:
    tasks = [f"task-{journal.tasks // 2}" for journal in (large, small)]

    def is_right(answers: list[str]) -> bool:
        return all(
            [(event["task"], int(event["seq"])) for event in map(json.loads, answer.splitlines())]
            == [(task, seq + 1) for seq in range(TASK_EVENTS)]
            for task, answer in zip(tasks, answers, strict=True)
        )

    commands = [[*large.log, tasks[0], "--all"], [*small.log, tasks[1], "--all"]]
    what = f"`log TASK` from {large.events:,} events against {small.events:,}"
    result, ratio = compare(race(commands, 5 * rounds, is_right))
    return Row(what, result, "at most 1.5", ratio <= 1.5)


def denials(journal: Journal, lines: Path, rounds: int) -> Row:
    def is_right(answers: list[str]) -> bool:
        return answers[0] == answers[1] and answers[0].count("\n") == journal.denied

    # At its fastest: bytes, and a fixed string.
    grep = ["env", "LC_ALL=C", "grep", "-F", '"verdict":"denied"', str(lines)]
    what = f"grep against `log --denied`, for {journal.denied:,} of {journal.events:,} events"
    result, ratio = compare(race([grep, [*journal.log, "--denied"]], rounds, is_right))
    return Row(what, result, "at least 20", ratio >= 20)


def measure_reads(plan: Plan) -> Iterator[Row]:
    tasktrail, maker = plan.tasktrail, plan.workload.with_name("history")
    events = plan.size(10_000_000, FEWEST_EVENTS) if plan.events is None else plan.events
    if events < FEWEST_EVENTS:
        raise Failure(f"--events takes {FEWEST_EVENTS} or more")
    if shutil.disk_usage("/var/tmp").free < (needed := events * DISK_BYTES_PER_EVENT):
        raise Failure(f"{events:,} events need {needed / 1e9:.1f} GB in /var/tmp: lower --events")
    with tempfile.TemporaryDirectory(prefix="tasktrail-", dir="/var/tmp") as name:
        folder, tasks = Path(name), events // TASK_EVENTS
        large = make_journal(tasktrail, maker, folder / "large", tasks)
        small = make_journal(tasktrail, maker, folder / "small", tasks // 10)
        yield one_task(large, small, plan.rounds)

        lines = folder / "events.jsonl"
        fewer = drain([*small.log, "--all"], small.events)
        more = drain([*large.log, "--all"], large.events, lines)
        yield Row(
            f"Peak memory of `log`, {large.events:,} results against {small.events:,}",
            f"{more / fewer:.2f} times; {more / 1024:.1f} MiB against {fewer / 1024:.1f} MiB",
            "flat: at most 1.1",
            more / fewer <= 1.1,
        )
        os.sync()
        yield denials(large, lines, plan.rounds)
