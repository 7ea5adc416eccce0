"""The benchmark must notice a contender that did not record the work, and put the machine back."""

import subprocess
from dataclasses import replace

import pytest

from tools.bench import auditd
from tools.bench.contenders import Bare, Tasktrail
from tools.bench.host import bench_host
from tools.bench.peers import Strace
from tools.bench.plan import ROOT, Plan
from tools.bench.race import race
from tools.bench.work import inside_rows
from tools.bench.workloads import open_loop
from tools.scratch import Failure


@pytest.fixture
def host(tmp_path):
    workload = tmp_path / "workload"
    subprocess.run(["cc", ROOT / "tools/bench/workload.c", "-o", workload], check=True)
    with bench_host(Plan(ROOT / "build/tasktrail", workload, "auto", 2, quick=True)) as host:
        yield host


def test_one_event_short_fails_tasktrail(host):
    work, tasktrail = open_loop(host, 100), Tasktrail(host, "auto")
    assert race([tasktrail], [work], 1).done["open", "tasktrail"] == 100
    with pytest.raises(Failure, match="tasktrail recorded 100 of 101 opens"):
        race([tasktrail], [replace(work, count=101)], 1)


def test_what_a_peer_lost_is_said(host):
    work, strace = open_loop(host, 100), Strace(host)
    assert race([strace], [work], 2).loss("open", "strace") == ""
    short = race([strace], [replace(work, count=103)], 2)
    assert short.loss("open", "strace") == ", and lost 6 of 206 events"


def test_a_peer_that_cannot_run_gets_no_figure(host):
    work, strace = open_loop(host, 100), Strace(host)
    strace.folder.rmdir()
    results = race([Bare(host), Tasktrail(host, "auto"), strace], [work], 2)
    _, peers = inside_rows(results, work, "auto", ["strace"])
    assert peers.result.startswith("strace not measured: ")
    assert "No such file or directory" in peers.result
    assert peers.met is None


@pytest.mark.parametrize("flag", ["-e", "-a"])
def test_ctrl_c_during_a_change_leaves_auditing_as_it_was(host, monkeypatch, flag):
    """With stand-ins, since the kernel has one audit system."""
    state = {"pid": 0, "enabled": "0", "rule": ""}

    def auditctl(command):
        _, option, *words = command
        if option == "-s":
            return f"pid {state['pid']}\nenabled {state['enabled']}"
        if option == "-l":
            return state["rule"] or "No rules"
        if option == "-e":
            state["enabled"] = words[0]
        else:
            assert option == "-a" or state["rule"]
            state["rule"] = " ".join(words) if option == "-a" else ""
        return ""

    def interrupted(command):
        if hasattr(peer, "process"):
            state["pid"] = peer.process.pid
        output = auditctl(command)
        if command[1] == flag:
            raise KeyboardInterrupt
        return output

    monkeypatch.setattr(auditd, "installed", lambda name: "/bin/true")
    monkeypatch.setattr(auditd, "attempt", interrupted)
    monkeypatch.setattr(auditd, "output_of", auditctl)
    peer = auditd.Auditd(host)
    with pytest.raises(KeyboardInterrupt), peer.turn():
        pass
    assert (state["enabled"], state["rule"]) == ("0", "")
