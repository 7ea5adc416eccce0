"""A throwaway tasktrail host, for the demo and the benchmark."""

import contextlib
import json
import os
import shlex
import shutil
import subprocess
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any

Event = dict[str, Any]


class Failure(Exception):
    """Something did not go as it must; the message says what."""


def output_of(command: list[str]) -> str:
    result = subprocess.run(command, stdin=subprocess.DEVNULL, capture_output=True, text=True)
    if result.returncode:
        raise Failure(f"{shlex.join(command)} exited {result.returncode}:\n{result.stderr}")
    return result.stdout


class Host:
    """A state folder, and a working folder for its tasks."""

    def __init__(self, tasktrail: Path, folder: Path, settings: dict[str, Any]) -> None:
        self.tasktrail = tasktrail.resolve()
        self.state = folder / "state"
        self.work = folder / "work"
        self.state.mkdir(mode=0o750)
        self.work.mkdir()
        # Even empty settings matter: they keep those in /etc from sending events to a real Kafka.
        (self.state / "config.yaml").write_text(json.dumps(settings))

    def command(self, name: str, *arguments: str) -> list[str]:
        return [str(self.tasktrail), name, "--dir", str(self.state), *arguments]

    def run_command(self, task: str, options: list[str], argv: list[str]) -> list[str]:
        return self.command(
            "run", "--task", task, "--workdir", str(self.work), *options, "--", *argv
        )

    def events(self, task: str) -> list[Event]:
        lines = output_of(self.command("log", task, "--format", "json")).split("\n")
        return [json.loads(line) for line in lines if line]


@contextlib.contextmanager
def scratch_host(tasktrail: Path, settings: dict[str, Any]) -> Iterator[Host]:
    """Yields a new host; afterwards stops its collector and removes its folders."""
    if os.geteuid():
        raise Failure("starting a task needs root: run this again with sudo")
    # Not /tmp: that is often a tmpfs, which older kernels cannot id-map for --workdir.
    folder = Path(tempfile.mkdtemp(prefix="tasktrail-", dir="/var/tmp")).resolve()
    folder.chmod(0o755)
    host = Host(tasktrail, folder, settings)
    try:
        yield host
    finally:
        # If this fails the folder stays, since only it can stop the collector later.
        output_of(host.command("stop"))
        shutil.rmtree(folder)
