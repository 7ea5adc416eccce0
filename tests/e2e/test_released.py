"""Files that a released version wrote, which every later one must open whole."""

import json
import shutil
import subprocess
from http.server import BaseHTTPRequestHandler, HTTPServer

from attempts import has
from harness import TASKTRAIL, select
from histories import FIXTURES


def test_a_bundle_with_the_network_and_agent_kinds(trail):
    source = ["--bundle", FIXTURES / "kinds-v1.gz"]
    trail.cli("verify", "kinds", *source, "--trust", FIXTURES / "kinds-v1.trust")
    events = trail.events("kinds", *source)
    assert [event["seq"] for event in events] == list(range(1, 40))
    assert select(events, kind="message")[0]["text"] == "long " * 200_000
    has(events[27], kind="dns", name="evil.example", inferred_call_id="c1", link="arguments")
    has(events[31], kind="action", action="max_bytes_out", verdict="denied")
    has(events[33], kind="http", method="GET", status=404, bytes_out=58, bytes_in=520)
    has(events[36], kind="flow", port=8080, bytes_out=42, end="max_bytes_out")
    has(events[37], kind="task_end", bytes_out=100)


def test_an_outbox_with_waiting_alerts(place):
    taken = []

    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            taken.append(json.loads(self.rfile.read(int(self.headers["Content-Length"]))))
            self.send_response(204)
            self.end_headers()

    state = shutil.copy(FIXTURES / "alerts-v1.db", place)
    words = ["alert", "--dir", place, "--state", state, "--webhook", "http://127.0.0.1:8098/"]
    with (
        HTTPServer(("127.0.0.1", 8098), Handler) as server,
        subprocess.Popen([TASKTRAIL, *words]) as alert,
    ):
        server.timeout = 60
        for _ in range(2):
            server.handle_request()
        alert.kill()
    assert [(a["task"], a["alert"]) for a in taken] == [
        ("kinds", "blocked-egress"),
        ("kinds", "byte-cap"),
    ]
