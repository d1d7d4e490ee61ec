"""Stock perftest on farwire, beside ucx_perftest and memcpy.

Every program's figure is brought to one statistic, the mean time of an operation over the whole
run, which for a latency is half a round trip. Their medians would not compare: UCX takes its own
from the last iterations alone, and perftest rounds its own to 10 ns. Bandwidths come from message
rates, so no program's idea of a megabyte matters.
"""

import math
import sys
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from functools import partial
from statistics import median

from report import FAILED, Target, print_table
from running import Command, Failed, Machine

MEBIBYTE = 1 << 20
RUN_SECONDS = 0.5
MAX_ITERATIONS = 2_000_000  # perftest keeps, and sorts, a timestamp for each.
HEADER = ["farwire", "Figure", "Beside", "Figure", "Median", "Range", "Target", "Verdict"]


@dataclass(frozen=True)
class Row:
    program: str
    size: int
    yardstick: str
    target: Target | None
    is_difference: bool = False

    @property
    def is_latency(self) -> bool:
        return self.program.endswith("_lat")

    @property
    def trial_iterations(self) -> int:
        return 2000 if self.size < MEBIBYTE else 200

    def compare(self, ours: float, theirs: float) -> float:
        if self.is_difference:
            return (ours - theirs) * 1e9
        return ours / theirs if self.is_latency else theirs / ours

    def show(self, seconds: float) -> str:
        if self.is_latency:
            return f"{seconds * 1e6:.3f} us"
        if self.size < MEBIBYTE:
            return f"{1e-6 / seconds:.{2 if seconds < 1e-6 else 3}f} million/s"
        return f"{self.size / MEBIBYTE / seconds:,.0f} MiB/s"


RATIO = "{:.2f}x"
ROWS = {
    "write-lat": Row("ib_write_lat", 8, "ucp_put_lat", Target("at most", 30, "{:+,.0f} ns"), True),
    "send-lat": Row("ib_send_lat", 8, "ucp_am_lat", Target("at most", 1.0, RATIO)),
    "send-rate": Row("ib_send_bw", 8, "ucp_am_bw", Target("at least", 1.0, RATIO)),
    "write-bw": Row("ib_write_bw", MEBIBYTE, "memcpy", Target("at least", 0.9, RATIO)),
    # Longer than one call copies, so the rest is left to whoever polls.
    "write-bw-long": Row("ib_write_bw", 8 * MEBIBYTE, "memcpy", Target("at least", 0.9, RATIO)),
    "send-bw": Row("ib_send_bw", MEBIBYTE, "tag_bw", Target("at least", 1.5, RATIO)),
}


def figure(output: str, column: int = -1) -> float:
    """A number from the last line, whose columns commas or spaces divide."""
    try:
        value = float(output.strip().splitlines()[-1].replace(",", " ").split()[column])
    except (IndexError, ValueError):
        value = math.nan
    # perftest prints 0 or inf when it fails to calibrate the cycle counter against the clock.
    if not 0 < value < math.inf:
        raise Failed(f"no usable figure in this output:\n{output}")
    return value


def time_perftest(
    machine: Machine, row: Row, options: Command, iterations: int, arguments: Command = ()
) -> float:
    # --output gives six decimals, in microseconds or millions a second. -F lets perftest go on
    # when cores differ in speed; it then trusts its own timing of the cycle counter.
    output = ["--output=latency"] if row.is_latency else ["--output=message_rate", "--noPeak"]
    command = [row.program, "-F", "-s", str(row.size), "-n", str(iterations), *output, *arguments]
    value = figure(machine.run_pair(machine.on_farwire(options, command)))
    return 1e-6 * (value if row.is_latency else 1 / value)


def time_yardstick(machine: Machine, row: Row, iterations: int) -> float:
    if row.yardstick == "memcpy":
        command = [machine.program("bench-memcpy"), str(row.size), str(iterations)]
        return 1 / figure(machine.run(command, core_count=1))
    return time_ucx(machine, row, ["UCX_TLS=posix,cma,self"], iterations)


def time_ucx(machine: Machine, row: Row, settings: Command, iterations: int) -> float:
    program = ["env", *settings, "ucx_perftest"]
    counts = ["-s", str(row.size), "-n", str(iterations), "-w", str(iterations // 10)]
    output = machine.run_pair([*program, "-t", row.yardstick, *counts, "-f", "-v"])
    overall_latency, overall_rate = 3, 7
    if row.is_latency:
        return 1e-6 * figure(output, overall_latency)
    return 1 / figure(output, overall_rate)


@dataclass
class Series:
    """The rounds of one program. A short trial sets how many iterations fill a run."""

    time: Callable[[int], float]
    trial_iterations: int
    iterations: int = 0
    seconds: list[float] = field(default_factory=list)
    failed: bool = False

    def run_round(self) -> None:
        if self.failed:
            return
        try:
            if self.iterations == 0:
                wanted = int(round(RUN_SECONDS / self.time(self.trial_iterations), -2))
                self.iterations = min(max(wanted, self.trial_iterations), MAX_ITERATIONS)
            self.seconds.append(self.time(self.iterations))
        except Failed as failure:
            print(failure, file=sys.stderr)
            self.failed = True


def alternate(order: list[Series], rounds: int) -> None:
    for _ in range(rounds):
        for one in order:
            one.run_round()
        order[:2] = order[1], order[0]  # Neither always runs in the other's wake.


def measure(machine: Machine, row: Row, tiers: Sequence[str], rounds: int) -> dict[str, Series]:
    """Returns a series for each tier, and one under the yardstick's name."""
    trial = row.trial_iterations
    series = {row.yardstick: Series(partial(time_yardstick, machine, row), trial)}
    for tier in tiers:
        series[tier] = Series(partial(time_perftest, machine, row, ["--shm-tier", tier]), trial)
    alternate(list(series.values()), rounds)
    return series


def cells(row: Row, ours: Series, theirs: Series) -> list[str]:
    ours_shown, theirs_shown = (
        FAILED if one.failed else row.show(median(one.seconds)) for one in (ours, theirs)
    )
    result, spread, verdict = "", "", FAILED
    if not ours.failed and not theirs.failed:
        results = list(map(row.compare, ours.seconds, theirs.seconds))
        target = row.target or Target("at least", 0, RATIO)
        result = target.form.format(median(results))
        spread = target.spread(results)
        verdict = target.verdict(median(results)) if row.target else ""
    figures = [f"{row.program} -s {row.size}", ours_shown, row.yardstick, theirs_shown]
    return [*figures, result, spread, str(row.target or ""), verdict]


def report(machine: Machine, names: Sequence[str], tiers: Sequence[str], rounds: int) -> bool:
    """Prints a table for each tier. Returns whether every program gave its figure."""
    measured = {}
    for name in names:
        print(f"Measuring {name}", file=sys.stderr)
        measured[ROWS[name]] = measure(machine, ROWS[name], tiers, rounds)
    for tier in tiers:
        table = [cells(row, runs[tier], runs[row.yardstick]) for row, runs in measured.items()]
        width = len(HEADER) if tier == "map" else HEADER.index("Target")  # They are for that tier.
        print_table(f"--shm-tier {tier}", HEADER[:width], [line[:width] for line in table])
    return not any(one.failed for runs in measured.values() for one in runs.values())
