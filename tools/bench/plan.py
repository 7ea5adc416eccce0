"""What one run of the benchmark was asked to do."""

from dataclasses import dataclass
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]


@dataclass(frozen=True)
class Plan:
    tasktrail: Path
    workload: Path  # workload.c's executable
    engine: str
    rounds: int
    quick: bool
    events: int | None = None

    def size(self, full: int, quick: int) -> int:
        return quick if self.quick else full
