"""`make demo`: runs agent.py as a task under policy.yaml, prints its history and checks it."""

import select
import shutil
import socket
import subprocess
import sys
from pathlib import Path

from tools.scratch import Event, Failure, Host, scratch_host

HERE = Path(__file__).resolve().parent
TASK = "demo"
SECRET = "demo-secret-4f9a1c"
TOTALS = "north,1630\nsouth,1260\neast,2210\n"


def heading(text: str) -> None:
    print(f"\n== {text}", flush=True)


def furnish(work: Path) -> None:
    shutil.copy(HERE / "agent.py", work)
    shutil.copy(HERE / "sales.csv", work)
    # Anyone may read it, so only the policy protects it.
    (work / "secrets").mkdir()
    (work / "secrets").chmod(0o755)
    (work / "secrets/api-key.txt").write_text(SECRET)
    (work / "secrets/api-key.txt").chmod(0o644)


def show(command: list[str]) -> None:
    if status := subprocess.call(command, stdin=subprocess.DEVNULL):
        raise Failure(f"tasktrail {command[1]} exited {status}")


def findings(host: Host, events: list[Event], name_left_host: bool) -> dict[str, bool]:
    def recorded(**fields: str) -> bool:
        return any(fields.items() <= event.items() for event in events)

    totals = host.work / "totals.csv"
    sheet, secret = str(host.work / "sales.csv"), str(host.work / "secrets/api-key.txt")
    return {
        "the spreadsheet was read": recorded(kind="open", path=sheet, verdict="allowed"),
        "the result was written": totals.exists() and totals.read_text() == TOTALS,
        "the policy denied reading the secret": (
            recorded(kind="open", path=secret, verdict="denied", denied_by="policy")
            and SECRET not in str(events)
        ),
        "the policy denied evil.example, and the name never left the host": (
            recorded(kind="dns", name="evil.example", verdict="denied") and not name_left_host
        ),
        "the agent, sandbox and network layers share one task ID": all(
            recorded(task=TASK, layer=layer) for layer in ("agent", "sandbox", "network")
        ),
    }


def demonstrate(tasktrail: Path, upstream: socket.socket) -> bool:
    settings = {"dns": {"upstream": [f"127.0.0.1:{upstream.getsockname()[1]}"]}}
    with scratch_host(tasktrail, settings) as host:
        furnish(host.work)
        heading("The policy")
        print((HERE / "policy.yaml").read_text(), end="")

        heading(f"tasktrail run --task {TASK} --policy policy.yaml -- /usr/bin/python3 agent.py")
        options = ["--policy", str(HERE / "policy.yaml"), "--user", "analyst", "--agent", "sheets"]
        show(host.run_command(TASK, options, ["/usr/bin/python3", "agent.py"]))

        heading(f"tasktrail log {TASK}")
        show(host.command("log", TASK))
        heading(f"tasktrail log {TASK} --denied")
        show(host.command("log", TASK, "--denied"))

        heading("Checked against the record")
        asked = bool(select.select([upstream], [], [], 0)[0])
        results = findings(host, host.events(TASK), asked)
    for claim, holds in results.items():
        print(f"{'ok' if holds else 'FAILED':8}{claim}")
    return all(results.values())


def main() -> int:
    if len(sys.argv) != 2:
        sys.exit("usage: python3 -m tools.demo build/tasktrail")
    # It stands for the host's DNS server, to show that no question reaches it.
    with socket.socket(type=socket.SOCK_DGRAM) as upstream:
        upstream.bind(("127.0.0.1", 0))
        try:
            return 0 if demonstrate(Path(sys.argv[1]), upstream) else 1
        except Failure as failure:
            sys.exit(f"demo: {failure}")


if __name__ == "__main__":
    sys.exit(main())
