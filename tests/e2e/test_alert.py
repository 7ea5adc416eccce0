"""`alert` as it follows the journal and a consumer group."""

import json
import shlex
import subprocess
import threading
from concurrent.futures import ThreadPoolExecutor
from http.server import BaseHTTPRequestHandler, HTTPServer

import pytest
from brokers import wait_until_shipped
from harness import PYTHON, TASKTRAIL, select, wait_for

from tools.demo.__main__ import MODEL_KEY, furnish, write_policy
from tools.demo.model import script
from tools.kafka import Kafka
from tools.model_server import model_server

RETRY = """
import socket
for _ in range(10000):
    with socket.socket() as s:
        assert s.connect_ex(("192.0.2.7", 443))
"""


@pytest.fixture
def hook():
    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            alert = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
            is_up = server.is_up
            (server.taken if is_up else server.refused).append(alert)
            self.send_response(204 if is_up else 503)
            self.end_headers()

    with HTTPServer(("127.0.0.1", 0), Handler) as server:
        server.taken, server.refused, server.is_up = [], [], True
        server.url = f"http://127.0.0.1:{server.server_port}/"
        threading.Thread(target=server.serve_forever, daemon=True).start()
        yield server
        server.shutdown()


@pytest.fixture
def start(hook, place):
    """Starts `alert`, with its state and its standard error in files called `name`."""
    started = []

    def run(name, *words):
        argv = [TASKTRAIL, "alert", "--webhook", hook.url, "--state", place / f"{name}.db", *words]
        with (place / f"{name}.log").open("a") as log:
            started.append(subprocess.Popen(argv, stderr=log))
        return started[-1]

    yield run
    for process in started:
        process.kill()
        process.wait()


@pytest.fixture(scope="module")
def broker(ground):
    with Kafka(ground / "alert-kafka") as kafka:
        yield kafka.bootstrap


def offend(trail):
    return trail.run("getent", "ahostsv4", "evil.example", code=None).id


def wait_for_tasks(hook, tasks):
    wait_for(lambda: {a.get("task") for a in hook.taken} >= set(tasks), "an alert for each task")


def test_retries_page_once_with_a_count(new_trail, hook, start):
    trail = new_trail()
    task = trail.run(PYTHON, "-c", RETRY).id
    start("one", "--dir", trail.dir)
    wait_for_tasks(hook, [task, offend(trail)])
    [alert] = select(hook.taken, task=task)
    assert (alert["count"], alert["destination"]) == (10000, "192.0.2.7:443")
    assert [a["id"] for a in trail.json("alert", "--dry-run", task)] == [alert["id"]]


def test_a_kill_and_a_dead_webhook_lose_nothing(new_trail, hook, start, place):
    trail, hook.is_up = new_trail(), False
    first = start("one", "--dir", trail.dir)
    tasks = [offend(trail) for _ in range(3)]
    wait_for(lambda: "cannot deliver" in (place / "one.log").read_text(), "a complaint")
    first.kill()
    first.wait()
    tasks.append(offend(trail))
    hook.is_up = True
    start("one", "--dir", trail.dir)
    wait_for_tasks(hook, tasks)
    assert sorted(a["task"] for a in hook.taken if not a.get("update")) == sorted(tasks)


@pytest.mark.kafka
def test_a_group_finds_the_incident_and_outlives_a_member(new_trail, broker, hook, start, place):
    trails = [new_trail(kafka={"brokers": broker}) for _ in range(2)]
    trails[0].cli("kafka", "init")
    source = ["--kafka", broker, "--dir", "/nonexistent"]
    members = [start(name, *source) for name in "ab"]
    work = place / "work"
    work.mkdir(mode=0o777)
    furnish(work)
    with ThreadPoolExecutor(2) as pool, model_server(script, MODEL_KEY) as model:
        innocent = pool.map(lambda n: trails[n % 2].cli("run", "--", "true"), range(200))
        policy = write_policy(place, model.url)
        guilty = trails[0].run(PYTHON, "agent.py", policy=policy, workdir=work).id
        assert len(list(innocent)) == 200
    for trail in trails:
        wait_until_shipped(trail)
    for name in "ab":
        log = place / f"{name}.log"
        wait_for(lambda log=log: "reads 12 partitions" in log.read_text(), "a fair share")
    [blocked, *_] = wait_for(lambda: select(hook.taken, alert="blocked-egress"), "the alert")
    assert blocked["tool_call"]["tool"] == "http_post"
    why = subprocess.check_output([TASKTRAIL, *shlex.split(blocked["why"])[1:]], text=True)
    assert "also read secrets/api-key.txt and post it" in why

    tasks = [offend(trails[n % 2]) for n in range(4)]
    members[0].kill()
    tasks += [offend(trails[n % 2]) for n in range(8)]
    wait_for_tasks(hook, tasks)
    assert {a.get("task") for a in hook.taken} == {guilty, *tasks}
