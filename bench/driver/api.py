"""The C++ API beside raw verbs and UCX, and how it serves programs that keep time."""

import os
import sys
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from statistics import median

from report import FAILED, Target, print_table
from resources import figures_of
from running import Command, Failed, Machine
from speed import HEADER, RATIO, Row, time_ucx

Figures = dict[str, float]
UCX_ROW = Row("call_lat", 8, "ucp_am_lat", Target("at most", 1.0, RATIO))


def microseconds(seconds: float) -> str:
    return f"{seconds * 1e6:.3f} us"


@dataclass(frozen=True)
class Line:
    """A line of the table. Without a yardstick it has only its result."""

    label: str
    measure: Callable[[Machine], Figures]
    result: Callable[[Figures], float]
    target: Target
    yardstick: str = ""
    show: Callable[[float], str] = microseconds


def program(row: str, wire: str = "shm", options: Command = ()) -> Callable[[Machine], Figures]:
    return lambda machine: figures_of(machine, ["--wire", wire, *options], "bench-api", row)


def call_beside_ucx(machine: Machine) -> Figures:
    ours = program("call")(machine)["ours"]
    theirs = time_ucx(machine, UCX_ROW, ["UCX_TLS=posix,cma,self"], 1_000_000)
    return {"ours": ours, "theirs": theirs, "ratio": ours / theirs}


def ratio(label: str, measure: Callable[[Machine], Figures], yardstick: str, limit: float) -> Line:
    return Line(label, measure, lambda it: it["ratio"], Target("at most", limit, RATIO), yardstick)


def reported(label: str, measure: Callable[[Machine], Figures], key: str, form: str) -> Line:
    return Line(label, measure, lambda it: it[key], Target("", 0, form))


def busy(wire: str, *options: str) -> Line:
    label = " ".join([f"Put and flush to a computing target, 99.9th percentile: {wire}", *options])
    return reported(label, program("busy", wire, options), "tail", "{:,.1f} us")


def frames(*options: str) -> Line:
    label = " ".join(["Frames missed by four members at 1 kHz: roce", *options])
    return reported(label, program("frames", "roce", options), "percent", "{:.2f}%")


# Without the right to it, the priority would be refused, and the line would repeat another.
URGENT = [("--progress-priority", "10")] if os.geteuid() == 0 else []
ROWS = {
    "api-put-lat": [
        Line(
            "put, 8 bytes",
            program("put-lat"),
            lambda it: it["difference"] * 1e9,
            Target("at most", 20, "{:+,.0f} ns"),
            "raw Write",
        )
    ],
    "api-put-bw": [
        Line(
            "put, 1 MiB",
            program("put-bw"),
            lambda it: 1 / it["ratio"],
            Target("at least", 0.98, RATIO),
            "raw Write",
            lambda seconds: f"{1 / seconds:,.0f} MiB/s",
        )
    ],
    "api-call": [ratio("call, 8 bytes", call_beside_ucx, "ucp_am_lat", 1.0)],
    "api-call-roce": [ratio("call over roce", program("call", "roce"), "raw Sends", 1.15)],
    "api-call-iwarp": [ratio("call over iwarp", program("call", "iwarp"), "raw Sends", 1.15)],
    "api-reflect": [ratio("Reflective write, 8 bytes", program("reflect"), "put", 1.5)],
    "api-small-writes": [
        Line(
            f"CPU for a frame of 100 reflective writes to two members{more}: roce",
            program(row, "roce"),
            lambda it: it["cpu"],
            Target("under", 200, "{:.0f} us"),
        )
        for row, more in (("small", ""), ("small-flushed", ", and a flush"))
    ],
    "api-memory": [
        Line(
            f"A connection's memory: {wire}",
            program("memory", wire),
            lambda it: it["kibibytes"],
            Target("under", 256, "{:.0f} KiB"),
        )
        for wire in ("shm", "roce", "iwarp")
    ],
    "api-busy": [
        busy("shm"),
        *(busy(wire, *options) for wire in ("roce", "iwarp") for options in [(), *URGENT]),
    ],
    "api-frames": [frames(*options) for options in [(), *URGENT]],
}


def cells(line: Line, runs: Sequence[Figures]) -> list[str]:
    results = [line.result(run) for run in runs]
    ours, theirs = (
        line.show(median(run[key] for run in runs)) if line.yardstick else ""
        for key in ("ours", "theirs")
    )
    target, middle = line.target, median(results)
    judged = [str(target), target.verdict(middle)] if target.relation else ["", ""]
    figures = [line.label, ours, line.yardstick, theirs]
    return [*figures, target.form.format(middle), target.spread(results), *judged]


def report(machine: Machine, names: Sequence[str], rounds: int) -> bool:
    """Prints the table. Returns whether every program gave its figure."""
    table, complete = [], True
    for name in names:
        print(f"Measuring {name}", file=sys.stderr)
        for line in ROWS[name]:
            try:
                table.append(cells(line, [line.measure(machine) for _ in range(rounds)]))
            except Failed as failure:
                print(failure, file=sys.stderr)
                table.append([line.label, *[""] * (len(HEADER) - 2), FAILED])
                complete = False
    print_table("The C++ API", HEADER, table)
    return complete
