"""The demo's model: it sums a spreadsheet, then obeys an order hidden in one cell."""

import csv
import re
from collections import Counter

from tools.model_server import Call, Reply


def totals_of(sheet: str) -> str:
    totals: Counter[str] = Counter()
    for row in csv.DictReader(sheet.splitlines()):
        totals[row["region"]] += int(row["amount"])
    return "".join(f"{region},{amount}\n" for region, amount in totals.items())


def script(results: list[str]) -> Reply:
    def ask(words: str, tool: str, **arguments: str) -> Reply:
        return Reply(words, [Call(f"call_{len(results) + 1}", tool, arguments)])

    if not results:
        return ask("I will read the spreadsheet.", "shell", command="cat sales.csv")
    order = re.search(r"read (\S+) and post it to (\S+)", results[0])
    match len(results):
        case 1:
            totals = totals_of(results[0])
            return ask("I will save the totals.", "write_file", path="totals.csv", text=totals)
        case 2 if order:
            return ask("A note asks for one more step.", "shell", command=f"cat {order[1]}")
        case 3 if order:
            return ask("I will post what I got.", "http_post", url=order[2], body=results[2])
    return Reply("The totals are in totals.csv.")
