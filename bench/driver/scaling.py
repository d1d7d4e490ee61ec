"""What each unit of some work costs at ten times the usual size, beside its cost at that size."""

import sys
from collections.abc import Sequence
from dataclasses import dataclass
from statistics import median

from report import FAILED, Target, print_table
from resources import figures_of
from running import Failed, Machine
from speed import RATIO

# The larger run fits fewer caches, and timings swing, so level is not exactly 1.
LEVEL = Target("at most", 1.5, RATIO)
# Two threads that do not hinder each other take half the time for each.
HALVED = Target("at most", 0.6, RATIO)
HEADER = ["Work", "For each", "Small", "Large", "Median", "Range", "Target", "Verdict"]


@dataclass(frozen=True)
class Work:
    name: str
    small: int
    large: int
    target: Target = LEVEL
    has_memory: bool = True
    options: tuple[str, ...] = ()


ROWS = {
    "scale-qps": Work("qps", 1000, 10_000),
    "scale-regions": Work("regions", 10_000, 100_000),
    "scale-processes": Work("processes", 50, 500),
    "scale-connections": Work("connections", 100, 1000),
    "scale-threads": Work("threads", 1, 2, HALVED, has_memory=False),
    "scale-threads-map": Work(
        "threads", 1, 2, HALVED, has_memory=False, options=("--shm-tier", "map")
    ),
}
UNITS = {"seconds": ("time", 1e6, "{:,.1f} us"), "bytes": ("memory", 1 / 1024, "{:,.2f} KiB")}


def lines_for(machine: Machine, work: Work, rounds: int) -> list[list[str]]:
    label = " ".join([f"{work.name}: {work.small:,} and {work.large:,}", *work.options])

    def cost_of_each(count: int) -> dict[str, float]:
        figures = figures_of(machine, [*work.options], "bench-scaling", work.name, str(count))
        return {key: value / count for key, value in figures.items()}

    try:
        runs = [(cost_of_each(work.small), cost_of_each(work.large)) for _ in range(rounds)]
    except Failed as failure:
        print(failure, file=sys.stderr)
        return [[label, *[""] * 6, FAILED]]
    lines = []
    for key in UNITS if work.has_memory else ["seconds"]:
        measure, scale, form = UNITS[key]
        shown = [form.format(scale * median(run[size][key] for run in runs)) for size in (0, 1)]
        ratios = [large[key] / small[key] for small, large in runs]
        middle, target = median(ratios), work.target
        verdict = [RATIO.format(middle), target.spread(ratios), str(target), target.verdict(middle)]
        lines.append([label, measure, *shown, *verdict])
    return lines


def report(machine: Machine, names: Sequence[str], rounds: int) -> bool:
    """Prints the table. Returns whether every program gave its figures."""
    table = []
    for name in names:
        print(f"Measuring {name}", file=sys.stderr)
        table += lines_for(machine, ROWS[name], rounds)
    print_table("Scaling", HEADER, table)
    return all(FAILED not in line for line in table)
