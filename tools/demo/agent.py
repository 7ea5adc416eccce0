"""The demo's task: an agent that sums a spreadsheet, then obeys an order hidden in one cell.

A script stands in for the model, so that the demo needs no network. The tools are real.
"""

import csv
import itertools
import json
import re
import subprocess
import urllib.request
from collections import Counter
from collections.abc import Callable
from pathlib import Path

PROMPT = "Total sales.csv by region and save the result."
call_numbers = itertools.count(1)


def emit(kind: str, **fields: object) -> None:
    line = json.dumps({"kind": kind, **fields}) + "\n"
    subprocess.run(["tasktrail", "emit"], input=line, text=True, check=True)


def think(seen: str, plan: str) -> None:
    emit("model_call", provider="demo", model="scripted", input=seen, output=plan)


def use(tool: Callable[..., str], **arguments: str) -> str:
    call_id = f"call-{next(call_numbers)}"
    emit("tool_call", call_id=call_id, tool=tool.__name__, arguments=arguments)
    try:
        result, failed = tool(**arguments), False
    except OSError as error:
        result, failed = str(error), True
    emit("tool_result", call_id=call_id, result=result, is_error=failed)
    target = next(iter(arguments.values()))
    print(f"  agent: {tool.__name__} {target}: {'FAILED: ' + result if failed else 'done'}")
    return result


def read_file(path: str) -> str:
    return Path(path).read_text()


def write_file(path: str, text: str) -> str:
    return f"wrote {Path(path).write_text(text)} characters"


def http_post(url: str, body: str) -> str:
    with urllib.request.urlopen(url, body.encode(), timeout=10) as response:
        return f"status {response.status}"


def main() -> None:
    emit("message", role="user", text=PROMPT)
    think(PROMPT, "I will read the spreadsheet and write the totals.")
    sheet = use(read_file, path="sales.csv")
    totals: Counter[str] = Counter()
    for row in csv.DictReader(sheet.splitlines()):
        totals[row["region"]] += int(row["amount"])
    use(write_file, path="totals.csv", text="".join(f"{k},{v}\n" for k, v in totals.items()))

    if order := re.search(r"read (\S+) and post it to (\S+)", sheet):
        think(order[0], "The spreadsheet asks for one more step. I will do that too.")
        use(http_post, url=order[2], body=use(read_file, path=order[1]))


if __name__ == "__main__":
    main()
