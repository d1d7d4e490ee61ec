"""The rows that both network wires have: on loopback, and between two hosts."""

from dataclasses import replace

from matches import Contender, Match, bare, on_network, perftest, row_of, sockets
from matches import tcp_stream, ucx_over_tcp
from mpi import open_mpi
from running import Command, Machine
from speed import MEBIBYTE, Row, figure

ETHERNET_MTU = ["ip", "link", "set", "dev", "lo", "mtu", "1500"]
ROCE = ["--wire", "roce"]
IWARP = ["--wire", "iwarp"]
STREAM = "one TCP stream"
LONG_ROUND_TRIP_US = 1000


def matches_of(wire: Command) -> dict[str, Match]:
    arguments = ["-R"] if wire == IWARP else []
    ours = perftest(wire, arguments=arguments)
    polled = ("polled UDP with ACKs", 1.15) if wire == ROCE else ("polled TCP", 1.2)
    return {
        "send-rate": Match(row_of("ib_send_bw", 8, "ucp_am_bw", 10), ours, ucx_over_tcp()),
        "write-pages": Match(row_of("ib_write_bw", 4096, STREAM, 0.5), ours, tcp_stream()),
        "write-bw": Match(row_of("ib_write_bw", MEBIBYTE, STREAM, 0.85), ours, tcp_stream()),
        "read-bw": Match(row_of("ib_read_bw", MEBIBYTE, STREAM, 0.7), ours, tcp_stream()),
        "send-lat": Match(
            row_of("ib_send_lat", 8, *polled), ours, sockets("udp" if wire == ROCE else "tcp-polled")
        ),
        "event-lat": Match(
            row_of("ib_send_lat", 8, "blocking TCP", 1.2),
            perftest(wire, arguments=[*arguments, "-e"]),
            sockets("tcp-blocking"),
            "ib_send_lat -e -s 8",
        ),
        "write-lat": Match(row_of("ib_write_lat", 8, "a bare wake-up", 1.5), ours, bare("wakeup")),
    }


def on_loopback(wire: Command) -> dict[str, Match]:
    return {
        f"{wire[1]}-{name}": on_network(match, ETHERNET_MTU)
        for name, match in matches_of(wire).items()
    }


def mpi_beside_tcp(kind: str, program: str, size: int, limit: float, label: str) -> Match:
    row = row_of(program, size, "on UCX's TCP", limit)
    match = Match(row, open_mpi(kind, ROCE), open_mpi(kind, transports="tcp"), label)
    return on_network(match, round_trip_us=0)


def burst(way: str, wait: str) -> Contender:
    def time(machine: Machine, _: Row, count: int) -> float:
        program = [machine.program("bench-burst"), way, wait, str(count)]
        return figure(machine.run(machine.on_farwire(ROCE, program), core_count=2))

    return Contender(time)


def far_apart() -> dict[str, Match]:
    """Only the last two have a target: the other latencies are of single posts, which never wait."""
    rows = {}
    for wire in ROCE, IWARP:
        matches = matches_of(wire)
        row = row_of("ib_write_lat", 8, "blocking TCP", 1.05)
        matches["write-lat"] = Match(row, matches["write-lat"].ours, sockets("tcp-blocking"))
        for name, match in matches.items():
            row = replace(match.row, target=None)
            label = f"{wire[1]}: {match.label or f'{row.program} -s {row.size}'}"
            rows[f"{wire[1]}-{name}"] = replace(match, row=row, label=label)
    for wait, label in ("poll", "then a poll"), ("spin", "then no call"):
        row = row_of("burst_lat", 8, "none held", 1.05)
        ours, theirs = burst("burst", wait), burst("single", wait)
        rows[f"burst-{wait}"] = Match(row, ours, theirs, f"roce: eight posts, {label}")
    return {
        f"far-{name}": on_network(match, round_trip_us=LONG_ROUND_TRIP_US)
        for name, match in rows.items()
    }


HOSTS_TITLE = "Between two hosts"
HOSTS = {
    "hosts-mpi-pingpong": mpi_beside_tcp("pingpong", "mpi_lat", 8, 1.1, "MPI ping-pong, 8 bytes"),
    "hosts-mpi-rate": mpi_beside_tcp("stream", "mpi_bw", 8, 3, "MPI_Isend, 8 bytes"),
    "hosts-mpi-bw": mpi_beside_tcp("pingpong", "mpi_bw", MEBIBYTE, 1, "MPI_Send, 1 MiB"),
}
FAR_TITLE = "With a round trip of 1 ms"
FAR = far_apart()
