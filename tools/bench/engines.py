"""The two engines against each other, in one guest. Run as a program, this is the guest's half."""

import json
import sys
from collections.abc import Iterator
from pathlib import Path

from tools.bench.contenders import Task
from tools.bench.host import bench_host, collector
from tools.bench.plan import ROOT, Plan
from tools.bench.race import race
from tools.bench.table import Row, at_most
from tools.bench.workloads import open_loop
from tools.scratch import Failure, output_of

PROFILE = "6.12"


def race_engines(plan: Plan, count: int) -> list[float]:
    with bench_host(plan) as host, collector(host):
        engines = [Task(host, engine, engine) for engine in ("lsm", "landlock")]
        results = race(engines, [open_loop(host, count)], plan.rounds)
    for each in engines:
        if each.engine_used != each.engine:
            raise Failure(f"{each.engine_used} ran in place of {each.engine}")
    return results.against("open", "lsm", "landlock")


def measure_engines(plan: Plan) -> Iterator[Row]:
    programs = [str(plan.tasktrail), str(plan.workload)]
    guest = [str(ROOT / "tools/guest.py"), "--timeout=400", PROFILE, "--", f"PYTHONPATH={ROOT}"]
    sizes = [str(plan.rounds), str(plan.size(5000, 300))]
    output = output_of([*guest, "/usr/bin/python3", "-m", __name__, *programs, *sizes])
    title = f"Open and close in an emulated {PROFILE} guest, `lsm`"
    yield at_most(title, json.loads(output), 1, "times `landlock`")


if __name__ == "__main__":
    tasktrail, workload, rounds, opens = sys.argv[1:]
    inside = Plan(Path(tasktrail), Path(workload), "auto", int(rounds), quick=False)
    print(json.dumps(race_engines(inside, int(opens))))
