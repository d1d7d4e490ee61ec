"""Plots latency and bandwidth against the size of a message, for each wire and for UCX."""

import subprocess
import sys
from collections.abc import Callable
from functools import partial
from pathlib import Path
from statistics import median

from report import Target
from running import Machine
from speed import MEBIBYTE, RATIO, Row, Series, alternate, time_perftest, time_ucx

SIZES = [8**power for power in range(1, 7)] + [MEBIBYTE]
Timer = Callable[[Machine, Row, int], float]


def wire(name: str, *arguments: str) -> Timer:
    return lambda machine, row, count: time_perftest(machine, row, ["--wire", name], count, arguments)


def ucx(*settings: str) -> Timer:
    return lambda machine, row, count: time_ucx(machine, row, settings, count)


CURVES = {
    "shared memory": wire("shm"),
    "RoCEv2": wire("roce"),
    "iWARP": wire("iwarp", "-R"),
    "UCX, shared memory": ucx("UCX_TLS=posix,cma,self"),
    "UCX, TCP": ucx("UCX_TLS=tcp", "UCX_NET_DEVICES=lo"),
}
# The file's name: perftest's program, UCX's test, and the label of the axis.
PLOTS = {
    "latency": ("ib_send_lat", "tag_lat", "Half a round trip, µs"),
    "bandwidth": ("ib_send_bw", "tag_bw", "MiB/s"),
}


def points_at(machine: Machine, row: Row, rounds: int) -> list[float] | None:
    """One for each curve, or None if a program gave no figure."""
    series = [Series(partial(timer, machine, row), 200) for timer in CURVES.values()]
    alternate(list(series), rounds)
    if any(one.failed for one in series):
        return None
    times = [median(one.seconds) for one in series]
    return [time * 1e6 if row.is_latency else row.size / MEBIBYTE / time for time in times]


def draw(path: Path, label: str, table: list[list[float]]) -> None:
    curves = ", ".join(
        f"$data using 1:{column} with linespoints dashtype {2 if 'UCX' in name else 1} title '{name}'"
        for column, name in enumerate(CURVES, start=2)
    )
    script = [
        "$data << END",
        *(" ".join(map(str, line)) for line in table),
        "END",
        "set terminal svg size 760,380 background 'white' linewidth 1.5",
        f"set logscale x 8; set logscale y; set grid; set key outside; set ylabel '{label}'",
        "set xlabel 'Bytes in a message'; set format x '%.0b %B'",
        f"plot [8:{MEBIBYTE}] {curves}",
    ]
    with path.open("w") as file:
        subprocess.run(["gnuplot"], input="\n".join(script), text=True, stdout=file, check=True)


def make(machine: Machine, folder: Path, rounds: int) -> bool:
    """Returns whether every program gave its figure."""
    for name, (program, test, label) in PLOTS.items():
        table = []
        for size in SIZES:
            print(f"Measuring {name} at {size:,} bytes", file=sys.stderr)
            row = Row(program, size, test, Target("at most", 1, RATIO))
            if (points := points_at(machine, row, rounds)) is None:
                return False
            table.append([size, *points])
        draw(folder / f"{name}.svg", label, table)
    return True
