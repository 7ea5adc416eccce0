"""The time from a denied connection to its alert's arrival at a webhook."""

import contextlib
import http.server
import json
import queue
import random
import statistics
import subprocess
import threading
import time
from collections.abc import Iterator

from tools.bench.network import ADDRESS, SETTINGS, own_network
from tools.bench.plan import Plan
from tools.bench.table import Row, spread
from tools.scratch import Failure, scratch_host

GOAL_MS = 250
SAMPLES_PER_ROUND = 25
# Notes the time and fails to connect. Bare, it then calls the webhook itself. It lives on until
# its input ends, since the end of a task could hurry its events along.
PROGRAM = f"""
import socket, sys, time
began = time.time_ns()
assert socket.socket().connect_ex(("{ADDRESS}", 9))
if sys.argv[1:]:
    with socket.socket() as hook:
        hook.connect(("127.0.0.1", int(sys.argv[1])))
        hook.sendall(b'POST / HTTP/1.0\\r\\nContent-Length: 15\\r\\n\\r\\n{{"task":"bare"}}')
        while hook.recv(1000):
            pass
sys.stdin.read()
print(began)
"""
COMMAND = ["/usr/bin/python3", "-IS", "-c", PROGRAM]

Arrivals = queue.Queue[tuple[str | None, int]]


@contextlib.contextmanager
def webhook(arrivals: Arrivals) -> Iterator[int]:
    class Handler(http.server.BaseHTTPRequestHandler):
        def do_POST(self) -> None:
            alert = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
            arrivals.put((alert.get("task"), time.time_ns()))
            self.send_response_only(204)
            self.end_headers()

    with http.server.HTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        try:
            yield server.server_port
        finally:
            server.shutdown()


def delay_ms(command: list[str], task: str, arrivals: Arrivals) -> float:
    pipe = subprocess.PIPE
    with subprocess.Popen(command, stdin=pipe, stdout=pipe, stderr=pipe, text=True) as process:
        try:
            while (arrival := arrivals.get(timeout=30))[0] != task:
                pass
        except queue.Empty:
            raise Failure(f"no alert came for {task}: {process.communicate()[1]}") from None
        began, errors = process.communicate()
    if process.returncode:
        raise Failure(f"{task} exited {process.returncode}: {errors}")
    return (arrival[1] - int(began)) / 1e6


def measure_alerts(plan: Plan) -> Iterator[Row]:
    arrivals: Arrivals = queue.Queue()
    bare, alerted = [], []
    with (
        own_network(),
        scratch_host(plan.tasktrail, SETTINGS) as host,
        webhook(arrivals) as port,
        subprocess.Popen(host.command("alert", "--webhook", f"http://127.0.0.1:{port}")) as alert,
    ):
        try:
            for number in range(1 + plan.rounds * plan.size(SAMPLES_PER_ROUND, 2)):
                bare.append(delay_ms([*COMMAND, str(port)], "bare", arrivals))
                # Or each denial would fall at the same point between two of `alert`'s looks.
                time.sleep(random.uniform(0, 0.05))
                command = host.run_command(f"alert-{number}", ["--engine", plan.engine], COMMAND)
                alerted.append(delay_ms(command, f"alert-{number}", arrivals))
        finally:
            alert.terminate()
    # The first turn started the collector.
    del bare[0], alerted[0]
    p99 = statistics.quantiles(alerted, n=100, method="inclusive")[98]
    yield Row(
        f"Denial to webhook, {len(alerted)} times",
        f"{spread(alerted, 'ms')}, p99 {p99:.0f} ms; a direct call {spread(bare, 'ms')}",
        f"p99 under {GOAL_MS} ms",
        p99 < GOAL_MS,
    )
