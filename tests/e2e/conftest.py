import ctypes
import os
import re
import shutil
import subprocess
import tempfile
from pathlib import Path

import pytest
from harness import Trail
from host import cgroup_of

CLONE_NEWNET = 0x40000000
CLONE_NEWNS = 0x20000
RESOLV_CONF = Path("/etc/resolv.conf")


@pytest.fixture(scope="session", autouse=True)
def own_network():
    """Every test, and all that it starts, has loopback and no way out, and mounts of its own."""
    libc = ctypes.CDLL(None, use_errno=True)
    assert libc.unshare(CLONE_NEWNET) == 0, os.strerror(ctypes.get_errno())
    subprocess.run(["ip", "link", "set", "lo", "up"], check=True)
    assert libc.unshare(CLONE_NEWNS) == 0, os.strerror(ctypes.get_errno())
    subprocess.run(["mount", "--make-rslave", "/"], check=True)
    if RESOLV_CONF.exists() and re.search("^(search|domain)", RESOLV_CONF.read_text(), re.M):
        hide_search_domains()


def hide_search_domains():
    """Tasks get the host's, which would add look-ups to those that the tests count."""
    with tempfile.NamedTemporaryFile("w") as plain:
        print("nameserver 127.0.0.1", file=plain, flush=True)
        os.chmod(plain.name, 0o644)
        subprocess.run(["mount", "--bind", plain.name, RESOLV_CONF], check=True)


@pytest.fixture(scope="session")
def ground(own_network):
    """A folder that tasks can see, unlike the host's /tmp."""
    folder = Path(tempfile.mkdtemp(prefix="tasktrail-test-", dir="/var/tmp"))
    folder.chmod(0o755)
    yield folder
    subprocess.run(["rm", "-rf", "--one-file-system", folder], check=True)


@pytest.fixture
def place(ground):
    """An empty folder that any user may read, so that only a policy keeps a task out."""
    folder = Path(tempfile.mkdtemp(dir=ground))
    folder.chmod(0o755)
    return folder


@pytest.fixture(scope="session")
def trail(ground):
    """The collector that most tests share."""
    shared = Trail(ground / "state")
    yield shared
    shared.stop()


@pytest.fixture
def parent():
    """A cgroup for a collector's tasks. It can be removed only if nothing was left in it."""
    folder = cgroup_of("self") / f"tasktrail-test-{os.getpid()}"
    folder.mkdir()
    yield folder
    folder.rmdir()


@pytest.fixture
def new_trail(ground):
    """Makes state folders, with settings, for tests that stop, kill or configure a collector."""
    made = []

    def make(**settings):
        made.append(Trail(Path(tempfile.mkdtemp(dir=ground)) / "state", **settings))
        made[-1].dir.parent.chmod(0o755)
        return made[-1]

    yield make
    for own in made:
        own.stop()
        shutil.rmtree(own.dir)


@pytest.fixture(scope="session")
def engine(trail):
    """The engine that `auto` chooses, which in a guest must be the expected one."""
    chosen = trail.run("true").one(kind="task_start")["engine"]
    assert chosen == os.environ.get("TASKTRAIL_TEST_ENGINE", chosen)
    return chosen
