"""The rows of the benchmark's table, and the figures in them."""

from collections.abc import Iterable
from dataclasses import dataclass
from statistics import median, quantiles

MIB = 1 << 20


@dataclass(frozen=True)
class Row:
    measure: str
    result: str
    goal: str = ""
    met: bool | None = None  # None: there is no goal, or not all that it needs was measured

    def __str__(self) -> str:
        verdict = {True: "met", False: "**missed**", None: "not judged" if self.goal else ""}
        cells = self.measure, self.result, self.goal, verdict[self.met]
        return f"| {' | '.join(' '.join(cell.split()).replace('|', '&#124;') for cell in cells)} |"


def markdown(rows: Iterable[Row]) -> str:
    return "\n".join(["| Measure | Result | Goal | |", "|---|---|---|---|", *map(str, rows)])


def spread(values: list[float], unit: str) -> str:
    """The median, and the quartiles in brackets."""
    low, middle, high = quantiles(values, method="inclusive")
    digits = 0 if middle >= 100 else 1 if middle >= 10 else 2
    return f"{middle:,.{digits}f} {unit} ({low:,.{digits}f} to {high:,.{digits}f})"


def ratios(costs: list[float], bases: list[float]) -> list[float]:
    return [cost / base for cost, base in zip(costs, bases, strict=True)]


def at_most(measure: str, values: list[float], goal: float, unit: str) -> Row:
    return Row(measure, spread(values, unit), f"at most {goal:g}", median(values) <= goal)
