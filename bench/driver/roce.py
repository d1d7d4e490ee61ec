"""farwire under --wire roce, beside plain sockets, UCX over TCP, and itself on a kinder network.

The figures are those of speed.py. Each network is the loopback of a namespace of its own.
"""

import sys
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from statistics import median

from report import Target, print_table
from running import Command, Machine
from speed import HEADER, MEBIBYTE, RATIO, Row, Series, alternate, cells, figure
from speed import time_perftest, time_ucx

WIRE = ["--wire", "roce"]
FAIR_SHARE = Target("at least", 0.25, RATIO)

# A kernel passes a batch of segments through loopback as one packet, which a filter drops whole.
SINGLE_PACKETS = ["ip", "link", "set", "dev", "lo", "gso_max_segs", "1"]
ETHERNET_MTU = ["ip", "link", "set", "dev", "lo", "mtu", "1500"]
LOSS = [
    "nft",
    """table inet loss {
      chain input {
        type filter hook input priority filter
        udp dport 4791 numgen random mod 100 < 1 drop
      }
    }""",
]


@dataclass(frozen=True)
class Contender:
    """What to time, and the commands that prepare its network."""

    time: Callable[[Machine, Row, int], float]
    network: Sequence[Command] = ()


def perftest(*network: Command) -> Contender:
    return Contender(lambda machine, row, count: time_perftest(machine, row, WIRE, count), network)


def sockets(kind: str) -> Contender:
    def time(machine: Machine, row: Row, count: int) -> float:
        command = [machine.program("bench-sockets"), kind, str(row.size), str(count)]
        return figure(machine.run(command, core_count=2))

    return Contender(time)


def ucx_over_tcp() -> Contender:
    settings = ["UCX_TLS=tcp", "UCX_NET_DEVICES=lo"]
    return Contender(lambda machine, row, count: time_ucx(machine, row, settings, count))


@dataclass
class Incast:
    """Runs bench-incast for its own fixed time, and keeps the slowest QP's share of each run."""

    senders: int
    qps_each: int
    shares: list[float] = field(default_factory=list)

    def __call__(self, machine: Machine, row: Row, _count: int) -> float:
        program = [machine.program("bench-incast"), str(self.senders), str(self.qps_each)]
        preload = f"LD_PRELOAD={machine.program('bench-small-buffers.so')}"
        output = machine.run(["env", preload, *machine.on_farwire(WIRE, program)], core_count=2)
        seconds = row.size / figure(output, 0)
        self.shares.append(float(output.split()[-1]))
        return seconds


def incast(senders: int, qps_each: int) -> Contender:
    return Contender(Incast(senders, qps_each), [ETHERNET_MTU])


@dataclass(frozen=True)
class Match:
    row: Row
    ours: Contender
    theirs: Contender
    label: str = ""


def latency(program: str, yardstick: str, limit: float) -> Row:
    return Row(program, 8, yardstick, Target("at most", limit, RATIO))


def bandwidth(yardstick: str, limit: float) -> Row:
    return Row("ib_write_bw", MEBIBYTE, yardstick, Target("at least", limit, RATIO))


ROWS = {
    "roce-send-lat": Match(latency("ib_send_lat", "polled UDP", 1.5), perftest(), sockets("udp")),
    "roce-write-lat": Match(latency("ib_write_lat", "ucp_put_lat", 2), perftest(), ucx_over_tcp()),
    "roce-write-bw": Match(bandwidth("one TCP stream", 0.6), perftest(), sockets("tcp")),
    "roce-loss": Match(
        bandwidth("no loss", 0.3),
        perftest(SINGLE_PACKETS, LOSS),
        perftest(SINGLE_PACKETS),
        "ib_write_bw, 1% of packets lost",
    ),
    "roce-burst-loss": Match(
        bandwidth("no loss", 0.3), perftest(LOSS), perftest(), "ib_write_bw, 1% of batches lost"
    ),
    "roce-senders": Match(bandwidth("one QP", 0.7), incast(8, 1), incast(1, 1), "Eight senders"),
    "roce-qps": Match(bandwidth("one QP", 0.7), incast(1, 256), incast(1, 1), "256 QPs"),
}


def series_of(machine: Machine, row: Row, contender: Contender) -> Series:
    def time(count: int) -> float:
        with machine.in_new_network(contender.network) as inside:
            return contender.time(inside, row, count)

    # A count that is set from the start spares a program with a fixed time its trial.
    return Series(time, row.trial_iterations, 1 if isinstance(contender.time, Incast) else 0)


def fairness(match: Match) -> list[list[str]]:
    if not isinstance(match.ours.time, Incast) or not (shares := match.ours.time.shares):
        return []
    share = median(shares)
    result = [RATIO.format(share), FAIR_SHARE.spread(shares)]
    labels = [f"{match.label}: the slowest", "", "an even share", ""]
    return [[*labels, *result, str(FAIR_SHARE), FAIR_SHARE.verdict(share)]]


def report(machine: Machine, names: Sequence[str], rounds: int) -> bool:
    """Prints the table. Returns whether every program gave its figure."""
    table, complete = [], True
    for name in names:
        print(f"Measuring {name}", file=sys.stderr)
        match = ROWS[name]
        ours, theirs = (series_of(machine, match.row, one) for one in (match.ours, match.theirs))
        alternate([theirs, ours], rounds)
        label, *figures = cells(match.row, ours, theirs)
        table += [[match.label or label, *figures], *fairness(match)]
        complete &= not ours.failed and not theirs.failed
    print_table("--wire roce", HEADER, table)
    return complete
