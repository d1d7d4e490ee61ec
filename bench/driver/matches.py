"""Times a network wire beside a yardstick.

The figures are those of speed.py. Each network is the loopback of a namespace of its own, or a link
between two.
"""

import sys
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace

from report import Target, print_table
from running import LINK, Command, Machine
from speed import HEADER, MEBIBYTE, RATIO, Row, Series, alternate, cells, figure
from speed import time_perftest, time_ucx


@dataclass(frozen=True)
class Contender:
    """What to time, and the commands that prepare its network."""

    time: Callable[[Machine, Row, int], float]
    network: Sequence[Command] = ()
    has_fixed_time: bool = False
    round_trip_us: int | None = None  # Puts the server on another host.


def perftest(wire: Command, *network: Command, arguments: Command = ()) -> Contender:
    def time(machine: Machine, row: Row, count: int) -> float:
        return time_perftest(machine, row, wire, count, arguments)

    return Contender(time, network)


def sockets(kind: str) -> Contender:
    def time(machine: Machine, row: Row, count: int) -> float:
        command = [machine.program("bench-sockets"), kind, str(row.size), str(count)]
        return figure(machine.run(command, core_count=2))

    return Contender(time)


def tcp_stream() -> Contender:
    """The time of a row's bytes in one stream of 1 MiB pieces."""

    def time(machine: Machine, row: Row, count: int) -> float:
        pieces = max(count * row.size // MEBIBYTE, 1)
        whole = replace(row, size=MEBIBYTE)
        return sockets("tcp").time(machine, whole, pieces) * row.size / MEBIBYTE

    return Contender(time)


def bare(kind: str) -> Contender:
    def time(machine: Machine, _: Row, count: int) -> float:
        return figure(machine.run([machine.program("bench-bare"), kind, str(count)], core_count=2))

    return Contender(time)


def ucx_over_tcp() -> Contender:
    def time(machine: Machine, row: Row, count: int) -> float:
        device = "lo" if machine.far is machine else LINK
        return time_ucx(machine, row, ["UCX_TLS=tcp", f"UCX_NET_DEVICES={device}"], count)

    return Contender(time)


@dataclass(frozen=True)
class Match:
    row: Row
    ours: Contender
    theirs: Contender
    label: str = ""
    more_lines: Callable[[], list[list[str]]] = list


def row_of(program: str, size: int, yardstick: str, limit: float) -> Row:
    relation = "at most" if program.endswith("_lat") else "at least"
    return Row(program, size, yardstick, Target(relation, limit, RATIO))


def on_network(match: Match, *network: Command, round_trip_us: int | None = None) -> Match:
    ours, theirs = (
        replace(one, network=network, round_trip_us=round_trip_us)
        for one in (match.ours, match.theirs)
    )
    return replace(match, ours=ours, theirs=theirs)


def bandwidth(yardstick: str, limit: float) -> Row:
    return Row("ib_write_bw", MEBIBYTE, yardstick, Target("at least", limit, RATIO))


def series_of(machine: Machine, row: Row, contender: Contender) -> Series:
    def time(count: int) -> float:
        with (
            machine.in_new_network(contender.network)
            if contender.round_trip_us is None
            else machine.with_far_host(contender.round_trip_us)
        ) as inside:
            return contender.time(inside, row, count)

    # A count that is set from the start spares a program with a fixed time its trial.
    trial = row.trial_iterations // (10 if contender.round_trip_us else 1)
    return Series(time, trial, 1 if contender.has_fixed_time else 0)


def report(machine: Machine, title: str, matches: Mapping[str, Match], rounds: int) -> bool:
    """Prints the table. Returns whether every program gave its figure."""
    table, complete = [], True
    for name, match in matches.items():
        print(f"Measuring {name}", file=sys.stderr)
        ours, theirs = (series_of(machine, match.row, one) for one in (match.ours, match.theirs))
        alternate([theirs, ours], rounds)
        label, *figures = cells(match.row, ours, theirs)
        table += [[match.label or label, *figures], *match.more_lines()]
        complete &= not ours.failed and not theirs.failed
    print_table(title, HEADER, table)
    return complete
