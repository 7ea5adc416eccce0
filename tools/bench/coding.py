"""A checkout and a build under the coding example, whose globs make the guard judge both."""

import shlex
import shutil
from collections.abc import Iterator
from dataclasses import replace

from tools.bench.contenders import Bare, Tasktrail
from tools.bench.host import as_user, bench_host, uid_of
from tools.bench.plan import ROOT, Plan
from tools.bench.race import race
from tools.bench.table import Row, at_most
from tools.bench.workloads import UNITS, Workload, c_build, program
from tools.scratch import Host, output_of

GOAL = 1.15
SOURCES = ["userspace", "collectors"]
SWITCH = "git -C tree switch -q main && git -C tree switch -q empty"


def example(host: Host) -> str:
    key = host.work.with_name("model.key")
    key.write_text("a-key-for-no-model\n")
    text = (ROOT / "examples/policies/coding-agent.yaml").read_text()
    return text.replace("/etc/tasktrail/model.key", str(key))


def in_work(host: Host, script: str) -> list[str]:
    return ["/usr/bin/env", "-C", str(host.work), "HOME=/dev/shm", "/bin/sh", "-ec", script]


def checkout(host: Host) -> tuple[Workload, int]:
    """Writes tasktrail's own sources and removes them again. Also returns their number."""
    tree = host.work / "tree"
    for folder in SOURCES:
        shutil.copytree(ROOT / folder, tree / folder)
    (tree / "counted").touch()
    count = sum(path.is_file() for path in tree.rglob("*"))
    output_of(["chown", "-R", f"{uid_of(host)}:{uid_of(host)}", str(tree)])
    commit = "git -c user.name=bench -c user.email=bench@example.com commit -q --allow-empty -m"
    script = f"cd tree; git init -qb main; git add -A; {commit} all; git gc -q"
    script += f"; git switch -q --orphan empty; {commit} none"
    output_of(as_user(host, in_work(host, script)))
    argv = program(host, "spawn", 1, *in_work(host, SWITCH))
    return Workload("checkout", argv, "change", str(tree / "counted"), 2), count


def measure_coding(plan: Plan) -> Iterator[Row]:
    with bench_host(plan) as host:
        build = c_build(host, UNITS[: plan.size(len(UNITS), 2)])
        switch, count = checkout(host)
        script = f"{SWITCH} && {shlex.join(build.argv)} >/dev/null"
        both = replace(build, name="both", argv=program(host, "spawn", 1, *in_work(host, script)))
        ours = Tasktrail(host, "landlock", policy=example(host))
        results = race([Bare(host), ours], [both, switch, build], plan.rounds)
    titles = {
        both.name: "A git checkout and a build, under the coding example (`landlock`)",
        switch.name: f"The checkout alone: writing {count} files and removing them",
        build.name: f"The build alone, of {build.count} files",
    }
    for name, title in titles.items():
        yield at_most(title, results.against(name, ours.name), GOAL, "times bare")
