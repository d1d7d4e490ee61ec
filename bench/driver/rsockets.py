"""rstream on rsockets beside the same program on TCP."""

from matches import Contender, Match
from report import Target
from running import Command, Machine
from speed import MEBIBYTE, RATIO, Row, figure

TITLE = "rsockets"


def rstream(*options: str) -> Contender:
    def time(machine: Machine, row: Row, count: int) -> float:
        # Each iteration sends so many transfers one way, and then as many back.
        transfers, iterations = (1, count) if row.size < MEBIBYTE else (max(count // 2, 1), 1)
        sizes: Command = ["-S", str(row.size), "-C", str(transfers), "-I", str(iterations)]
        command = machine.on_farwire([], ["rstream", *sizes, *options])
        return figure(machine.run_pair(command, address_option=["-s"])) * 1e-6

    return Contender(time)


def beside_tcp(program: str, size: int, target: Target, label: str) -> Match:
    return Match(Row(program, size, "-T s", target), rstream(), rstream("-T", "s"), label)


ROWS = {
    "rstream-lat": beside_tcp("rstream_lat", 64, Target("at most", 0.25, RATIO), "rstream, 64 bytes"),
    "rstream-bw": beside_tcp("rstream_bw", MEBIBYTE, Target("at least", 2, RATIO), "rstream, 1 MiB"),
}
