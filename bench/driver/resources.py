"""What farwire costs besides its speed, with default settings unless a row names a wire."""

import sys
from collections.abc import Sequence
from dataclasses import dataclass
from statistics import median

from report import FAILED, Target, print_table
from running import Command, Failed, Machine


@dataclass(frozen=True)
class Figure:
    key: str
    label: str
    target: Target


IDLE_ON_IWARP = "1,000 idle iWARP connections"
ROWS = {
    "open": [
        Figure("milliseconds", "Opening the device: time", Target("under", 5, "{:.2f} ms")),
        Figure("mebibytes", "Opening the device: memory", Target("under", 4, "{:.2f} MiB")),
    ],
    "idle": [Figure("percent", "An idle connected process: CPU", Target("under", 0.1, "{:.3f}%"))],
    "qps": [
        Figure("kibibytes", "10,000 QPs: memory of each", Target("under", 16, "{:.1f} KiB")),
        Figure("descriptors", "10,000 QPs: descriptors", Target("at most", 1024, "{:,.0f}")),
        Figure("percent", "10,000 QPs: a busy QP's slowdown", Target("under", 10, "{:+.1f}%")),
    ],
    "regions": [Figure("count", "Regions registered", Target("at least", 100_000, "{:,.0f}"))],
    "untouched": [
        Figure("mebibytes", "4 GiB untouched: made resident", Target("under", 1, "{:.2f} MiB"))
    ],
    "hooks": [
        Figure("percent", "The hooks: a malloc-heavy slowdown", Target("under", 2, "{:+.1f}%")),
        Figure("nanoseconds", "The hooks: time added to a free", Target("under", 5, "{:.1f} ns")),
    ],
    "iwarp-idle": [
        Figure("kibibytes", f"{IDLE_ON_IWARP}: memory of each", Target("under", 64, "{:.1f} KiB")),
        Figure("threads", f"{IDLE_ON_IWARP}: threads", Target("at most", 1, "{:.0f}")),
    ],
}


def figures_of(machine: Machine, options: Command, program: str, *words: str) -> dict[str, float]:
    command = machine.on_farwire(options, [machine.program(program), *words])
    lines = machine.run(command, core_count=2).splitlines()
    return {key: float(value) for key, value in map(str.split, lines)}


def run_round(machine: Machine, name: str) -> dict[str, float]:
    if name == "iwarp-idle":
        return figures_of(machine, ["--wire", "iwarp"], "bench-connections")
    return figures_of(machine, [], "bench-resources", name)


def cells(figure: Figure, results: Sequence[dict[str, float]]) -> list[str]:
    target = figure.target
    values = [result[figure.key] for result in results]
    if not values:
        return [figure.label, "", "", str(target), FAILED]
    shown = [target.form.format(median(values)), target.spread(values)]
    return [figure.label, *shown, str(target), target.verdict(median(values))]


def report(machine: Machine, names: Sequence[str], rounds: int) -> bool:
    """Prints the table. Returns whether every program gave its figures."""
    table = []
    for name in names:
        print(f"Measuring {name}", file=sys.stderr)
        try:
            results = [run_round(machine, name) for _ in range(rounds)]
        except Failed as failure:
            print(failure, file=sys.stderr)
            results = []
        table += [cells(figure, results) for figure in ROWS[name]]
    print_table("Resources", ["Cost", "Median", "Range", "Target", "Verdict"], table)
    return all(FAILED not in row for row in table)
