"""Starting a sandbox around `true`: tasktrail, bubblewrap and runc."""

import contextlib
import json
from collections.abc import Iterator
from pathlib import Path
from statistics import median

from tools.bench.contenders import Bare, Contender, Tasktrail
from tools.bench.host import bench_host, uid_of
from tools.bench.peers import attempt, installed
from tools.bench.plan import Plan
from tools.bench.race import race
from tools.bench.table import Row, spread
from tools.bench.workloads import TRUE, Workload

SYSTEM = [folder for folder in ("/usr", "/lib", "/lib64", "/etc") if Path(folder).exists()]
START = Workload("start", [TRUE], "exec", TRUE, 1, self_timed=False, runs_per_turn=9)


class Direct(Bare):
    """Without the change of user, which would be timed too."""

    def command(self, workload: Workload, run: str) -> list[str]:
        return workload.argv


class Bubblewrap(Contender):
    name = "bubblewrap"

    @contextlib.contextmanager
    def turn(self) -> Iterator[None]:
        attempt(self.command(START, "trial"))
        yield

    def command(self, workload: Workload, run: str) -> list[str]:
        binds = [word for folder in SYSTEM for word in ("--ro-bind", folder, folder)]
        own = "--unshare-all --die-with-parent --proc /proc --dev /dev --tmpfs /tmp".split()
        return [installed("bwrap"), *binds, *own, *workload.argv]


class Runc(Contender):
    """With the configuration that `runc spec` writes."""

    name = "runc"

    @contextlib.contextmanager
    def turn(self) -> Iterator[None]:
        self.bundle = self.host.work.with_name("bundle")
        if not self.bundle.exists():
            self.make_bundle()
        attempt(self.command(START, self.bundle.parent.name))
        yield

    def make_bundle(self) -> None:
        (self.bundle / "rootfs").mkdir(parents=True)
        attempt([installed("runc"), "spec", "--bundle", str(self.bundle)])
        file, uid = self.bundle / "config.json", uid_of(self.host)
        spec = json.loads(file.read_text())
        spec["process"].update(terminal=False, args=START.argv, user={"uid": uid, "gid": uid})
        spec["mounts"] += [
            {"destination": folder, "source": folder, "type": "bind", "options": ["rbind", "ro"]}
            for folder in SYSTEM
        ]
        file.write_text(json.dumps(spec))

    def command(self, workload: Workload, run: str) -> list[str]:
        state = ["--root", str(self.bundle / "state")]
        return [installed("runc"), *state, "run", "--bundle", str(self.bundle), run]


def measure_start(plan: Plan) -> Iterator[Row]:
    with bench_host(plan) as host:
        contenders = [Direct(host), Tasktrail(host, plan.engine), Bubblewrap(host), Runc(host)]
        results = race(contenders, [START], plan.rounds)

    def took(name: str) -> str:
        return spread([cost / 1000 for cost in results.costs[START.name, name]], "ms")

    yield Row("`run -- true`, with the collector up", f"{took('tasktrail')}; bare {took('bare')}")
    for name, goal in (Bubblewrap.name, 2), (Runc.name, 1):
        title, words = f"The same against {name}", f"at most {goal}"
        if name in results.unavailable:
            yield Row(title, results.unavailable[name], words)
        else:
            times = results.against(START.name, "tasktrail", name)
            result = f"{spread(times, 'times')}; {name} {took(name)}"
            yield Row(title, result, words, median(times) <= goal)
