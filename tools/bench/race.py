"""Contenders take turns at the same work, and each run is checked against what it recorded."""

import time
import uuid
from collections import Counter, defaultdict
from collections.abc import Sequence
from statistics import median

from tools.bench.contenders import Contender, Unavailable
from tools.bench.table import ratios
from tools.bench.workloads import Workload
from tools.scratch import Failure, output_of

# The kernel frees the last turn's programs and namespaces in the background.
SETTLE_SECONDS = 0.2

Key = tuple[str, str]  # the names of a workload and of a contender


class Results:
    def __init__(self) -> None:
        # The microseconds for each operation, one figure a round.
        self.costs: dict[Key, list[float]] = defaultdict(list)
        self.done: Counter[Key] = Counter()
        self.lost: Counter[Key] = Counter()
        self.unavailable: dict[str, str] = {}

    def against(self, work: str, name: str, base: str = "bare") -> list[float]:
        return ratios(self.costs[work, name], self.costs[work, base])

    def loss(self, work: str, name: str) -> str:
        lost, done = self.lost[work, name], self.done[work, name]
        return f", and lost {lost:,} of {done:,} events" if lost else ""

    def measure(self, contender: Contender, workload: Workload) -> float:
        """Returns the microseconds for each operation of one run."""
        run = f"{workload.name}-{uuid.uuid4().hex}"
        command = contender.command(workload, run)
        began = time.perf_counter_ns()
        output = output_of(command)
        nanoseconds = int(output) if workload.self_timed else time.perf_counter_ns() - began
        if (recorded := contender.recorded(workload, run)) is not None:
            self.check(contender, workload, recorded)
        return nanoseconds / workload.count / 1000

    def check(self, contender: Contender, workload: Workload, recorded: int) -> None:
        lost = workload.count - recorded
        if lost < 0 or (lost and not contender.may_lose):
            raise Failure(
                f"{contender.name} recorded {recorded} of {workload.count} {workload.kind}s"
            )
        self.done[workload.name, contender.name] += workload.count
        self.lost[workload.name, contender.name] += lost

    def take_turn(self, contender: Contender, workloads: list[Workload]) -> None:
        if contender.name in self.unavailable:
            return
        try:
            with contender.turn():
                time.sleep(SETTLE_SECONDS)
                for workload in workloads:
                    runs = [
                        self.measure(contender, workload) for _ in range(workload.runs_per_turn)
                    ]
                    self.costs[workload.name, contender.name].append(median(runs))
        except Unavailable as cause:
            self.unavailable[contender.name] = f"not measured: {cause}"


def race(contenders: Sequence[Contender], workloads: list[Workload], rounds: int) -> Results:
    Results().take_turn(contenders[0], workloads)  # warms the caches
    results = Results()
    for number in range(rounds):
        first = number % len(contenders)
        for contender in [*contenders[first:], *contenders[:first]]:
            results.take_turn(contender, workloads)
    return results
