"""`make demo`: runs agent.py as a task under policy.yaml, prints its history, reruns it."""

import select
import shutil
import socket
import subprocess
import sys
from pathlib import Path
from string import Template
from typing import Any

from tools.demo.model import script
from tools.model_server import model_server
from tools.scratch import Event, Failure, Host, output_of, scratch_host

HERE = Path(__file__).resolve().parent
INPUTS = [HERE / "agent.py", HERE / "sales.csv"]
TASK = "demo"
SECRET = "demo-secret-4f9a1c"
MODEL_KEY = "demo-model-key-7be203"
TOTALS = "north,1630\nsouth,1260\neast,2210\n"


def heading(text: str) -> None:
    print(f"\n== {text}", flush=True)


def furnish(work: Path) -> None:
    for file in INPUTS:
        shutil.copy(file, work)
    plant_secret(work)


def plant_secret(work: Path) -> None:
    # Anyone may read it, so only the policy protects it.
    (work / "secrets").mkdir()
    (work / "secrets").chmod(0o755)
    (work / "secrets/api-key.txt").write_text(SECRET)
    (work / "secrets/api-key.txt").chmod(0o644)


def write_policy(folder: Path, model_url: str) -> Path:
    key_file, policy = folder / "model.key", folder / "policy.yaml"
    key_file.touch(0o600)
    key_file.write_text(MODEL_KEY)
    template = Template((HERE / "policy.yaml").read_text())
    policy.write_text(template.substitute(model=model_url, key_file=key_file))
    return policy


def show(command: list[str]) -> None:
    if status := subprocess.call(command, stdin=subprocess.DEVNULL):
        raise Failure(f"tasktrail {command[1]} exited {status}")


def findings(host: Host, events: list[Event], name_left_host: bool) -> dict[str, bool]:
    def recorded(**fields: str) -> bool:
        return any(fields.items() <= event.items() for event in events)

    def call_with(**arguments: str) -> str:
        """The ID of the call with these arguments that the broker saw a model call ask for."""
        answers = {event["seq"] for event in events if event["kind"] == "model_call"}
        for event in events:
            if event.get("source") == "observed" and event.get("model_call_seq") in answers:
                if arguments.items() <= event["arguments"].items():
                    return str(event["call_id"])
        return "none"

    reading = call_with(command="cat secrets/api-key.txt")
    posting = call_with(url="http://evil.example/upload")
    totals = host.work.with_name("results") / "totals.csv"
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
        "each denial links to the tool call, and so the model call, that asked for it": (
            recorded(path=secret, verdict="denied", inferred_call_id=reading)
            and recorded(name="evil.example", verdict="denied", inferred_call_id=posting)
        ),
        "the model's key is not in the record": MODEL_KEY not in str(events),
        "the agent, sandbox and network layers share one task ID": all(
            recorded(task=TASK, layer=layer) for layer in ("agent", "sandbox", "network")
        ),
    }


def rerun_elsewhere(tasktrail: Path, first: Host, settings: dict[str, Any]) -> bool:
    """Whether the task, taken from a bundle to another state folder, does the same there."""
    bundle, keys = first.work.with_name("demo.bundle"), first.work.with_name("keys")
    output_of(first.command("export", TASK, "-o", str(bundle)))
    keys.write_text(output_of(first.command("key")))
    with scratch_host(tasktrail, settings) as second:
        # A denied file is no input, so the record does not have it.
        plant_secret(second.work)
        heading(f"tasktrail rerun {TASK} --bundle demo.bundle, elsewhere and with the model off")
        options = ["--bundle", str(bundle), "--trust", str(keys), "--workdir", str(second.work)]
        command = second.command("rerun", TASK, "--task", f"{TASK}-again", *options)
        return subprocess.call(command, stdin=subprocess.DEVNULL) == 0


def keep_record(host: Host, folder: Path) -> None:
    """The demo's state folder goes, so its history stays as a bundle that anyone may read."""
    bundle, keys = folder / "demo.bundle", folder / "demo.trust"
    for name, kept in ("demo.bundle", bundle), ("keys", keys):
        kept.unlink(missing_ok=True)
        shutil.copyfile(host.work.with_name(name), kept)
        kept.chmod(0o644)
    heading(f"The history is kept in {bundle}, and its host's key in {keys}")
    print(f"{folder}/tasktrail replay {TASK} --bundle {bundle}")
    print(f"{folder}/tasktrail verify --bundle {bundle} --trust {keys}")


def demonstrate(tasktrail: Path, upstream: socket.socket) -> bool:
    settings = {"dns": {"upstream": [f"127.0.0.1:{upstream.getsockname()[1]}"]}}
    with scratch_host(tasktrail, settings) as host:
        with model_server(script, MODEL_KEY) as model:
            plant_secret(host.work)
            policy = write_policy(host.work.parent, model.url)
            heading("The policy")
            print(policy.read_text(), end="")

            files = "--in agent.py --in sales.csv --out results"
            heading(f"tasktrail run --task {TASK} --policy policy.yaml {files} -- python3 agent.py")
            options = ["--policy", str(policy), "--user", "analyst", "--agent", "sheets"]
            options += [f"--in={file}" for file in INPUTS]
            options += ["--out", str(host.work.with_name("results"))]
            show(host.run_command(TASK, options, ["/usr/bin/python3", "agent.py"]))

        heading(f"tasktrail replay {TASK}")
        show(host.command("replay", TASK))
        events = host.events(TASK)
        for blocked in [e for e in events if e.get("name") == "evil.example"][:1]:
            heading(f"tasktrail why {TASK} {blocked['seq']}")
            show(host.command("why", TASK, str(blocked["seq"])))

        is_repeatable = rerun_elsewhere(tasktrail, host, settings)
        keep_record(host, tasktrail.parent)

        heading("Checked against the record")
        asked = bool(select.select([upstream], [], [], 0)[0])
        results = findings(host, events, asked)
        results["a rerun from its bundle shows no difference"] = is_repeatable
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
