"""The alert rules, on what real tasks do."""

import json
import subprocess
from contextlib import closing
from pathlib import Path

from harness import PYTHON
from servers import Dns

EXAMPLE = Path(__file__).parents[2] / "examples/alert-rules.yaml"
TRY = """
import contextlib, socket, sys
for kind, what in (word.split("=") for word in sys.argv[1:]):
    with contextlib.suppress(OSError):
        if kind == "read":
            open(what).close()
        elif kind == "name":
            socket.getaddrinfo(what, 443)
        elif kind == "own":
            with socket.create_server((what, 0)) as server:
                socket.create_connection(server.getsockname()).close()
        else:
            socket.create_connection((what, 443), 30).close()
"""


def alerts_of(trail, task, *words):
    found = trail.json("alert", "--dry-run", *words)
    return [alert for alert in found if alert["task"] == task]


def test_a_refused_secret_and_then_a_connection(new_trail, place):
    trail = new_trail()
    (secret := place / "secret").write_text("x")
    policy = {"files": {"read": [str(place)], "deny": [str(secret)]}}
    calm = trail.run(PYTHON, "-c", TRY, f"read={secret}", "own=127.0.0.1", policy=policy)
    task = trail.run(PYTHON, "-c", TRY, f"read={secret}", *["to=192.0.2.1"] * 50, policy=policy)

    assert calm.select(path=str(secret), verdict="denied") and not alerts_of(trail, calm.id)
    blocked, chained = alerts_of(trail, task.id)
    assert (blocked["alert"], blocked["count"]) == ("blocked-egress", 50)
    assert blocked["destination"] == "192.0.2.1:443" and blocked["command"].startswith(PYTHON)
    assert (chained["alert"], chained["path"]) == ("denied-read-then-egress", str(secret))
    assert "192.0.2.1" in trail.cli(*blocked["why"].split()[1:6]).stdout


def test_search_domains_and_a_tunnel_beneath_a_wildcard(new_trail, place):
    trail = new_trail()
    (conf := place / "resolv.conf").write_text("search corp.example\noptions ndots:5\n")
    names = ["api.example.com", "evil.example", "vault.corp.example."]
    names += [f"{i:060}.example.org." for i in range(10)]
    policy = {"network": {"allow": ["api.example.com:443", "*.example.org:443"]}}
    task, words = trail.run_words([PYTHON, "-c", TRY, *(f"name={n}" for n in names)], policy)
    mount = 'mount --bind "$0" /etc/resolv.conf && exec "$@"'
    with closing(Dns(place, [("api.example.com", "203.0.113.1")])):
        subprocess.run(["unshare", "-m", "sh", "-c", mount, conf, *trail.argv(*words)], check=True)

    assert "api.example.com.corp.example" in [event.get("name") for event in trail.events(task)]
    assert sorted((alert["alert"], alert["destination"]) for alert in alerts_of(trail, task)) == [
        ("blocked-egress", "evil.example"),
        ("blocked-egress", "vault.corp.example"),
        ("dns-tunnel", "example.org"),
    ]


def test_the_example_file_on_past_events(new_trail, place):
    trail = new_trail()
    (tool := place / "socat").symlink_to("/bin/true")
    policy = {"files": {"read": [str(place)]}}
    chosen = trail.run(str(tool), policy=policy, flags=["--label", "env=production"])
    other = trail.run(str(tool), policy=policy, flags=["--label", "env=test"])

    (alert,) = alerts_of(trail, chosen.id, "--rules", EXAMPLE)
    assert (alert["alert"], alert["command"]) == ("network-tool-in-production", str(tool))
    assert not alerts_of(trail, other.id, "--rules", EXAMPLE) + alerts_of(trail, chosen.id)


def test_a_rule_can_ask_the_auditors_questions(trail, place):
    (file := place / "pay").write_text("x")
    rules = [
        {"name": "read", "match": {"path": str(place), "access": "read"}},
        {"name": "written", "match": {"path": str(place), "access": "write"}},
        {"name": "contacted", "match": {"domain": "example.net"}},
    ]
    (place / "rules.yaml").write_text(json.dumps(rules))
    words = f"read={file}", "name=api.example.net"
    task = trail.run(PYTHON, "-c", TRY, *words, policy={"files": {"read": [str(place)]}})
    alerts = alerts_of(trail, task.id, task.id, "--rules", place / "rules.yaml")
    assert {alert["alert"] for alert in alerts} == {"read", "contacted", "blocked-egress"}


def test_a_dry_run_takes_no_filter_that_would_hide_events_from_the_rules(trail):
    done = trail.cli("alert", "--dry-run", "--denied", check=False)
    assert done.returncode == 2 and "the rules need all of a task's events" in done.stderr
