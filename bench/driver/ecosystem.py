"""Open MPI on farwire beside itself on TCP, and ibv_wr_* posting beside ibv_post_send."""

from matches import Contender, Match, perftest
from report import Target
from running import Machine
from speed import MEBIBYTE, RATIO, Row, figure

TITLE = "MPI, and the two ways to post"
NO_LATER = Target("at most", 1.0, RATIO)
NO_FEWER = Target("at least", 1.0, RATIO)

MPIRUN = [
    *"mpirun.openmpi -n 2 --allow-run-as-root --oversubscribe --bind-to hwthread".split(),
    *"--mca pml ucx --mca osc ucx --mca btl self --mca mpi_yield_when_idle 0".split(),
    *"--mca pml_ucx_tls any --mca pml_ucx_devices any".split(),
]


def mpi(kind: str, on_farwire: bool) -> Contender:
    def time(machine: Machine, row: Row, count: int) -> float:
        transports = "UCX_TLS=rc_verbs,ud_verbs,self" if on_farwire else "UCX_TLS=tcp,self"
        job = [*MPIRUN, "-x", transports, machine.program("bench-mpi"), kind, str(row.size), str(count)]
        return figure(machine.run(machine.on_farwire([], job) if on_farwire else job, core_count=2))

    return Contender(time)


def mpi_beside_tcp(kind: str, measure: str, size: int, label: str) -> Match:
    row = Row(f"{kind}_{measure}", size, "on TCP", NO_LATER if measure == "lat" else NO_FEWER)
    return Match(row, mpi(kind, True), mpi(kind, False), label)


def wr_beside_post_send(program: str) -> Match:
    # perftest uses ibv_wr_* only on adapters that it knows, such as a ConnectX-5.
    known = ["--part-id", "4119", "--shm-tier", "map"]
    row = Row(program, 8, "ibv_post_send", NO_LATER if program.endswith("_lat") else NO_FEWER)
    old = perftest(known, arguments=["--use_old_post_send"])
    return Match(row, perftest(known), old, f"{program} -s 8 by ibv_wr_*")


ROWS = {
    "mpi-pingpong": mpi_beside_tcp("pingpong", "lat", 8, "MPI ping-pong, 8 bytes"),
    "mpi-put-lat": mpi_beside_tcp("put", "lat", 8, "MPI_Put and flush, 8 bytes"),
    "mpi-put-bw": mpi_beside_tcp("put", "bw", MEBIBYTE, "MPI_Put and flush, 1 MiB"),
    "wr-write-lat": wr_beside_post_send("ib_write_lat"),
    "wr-write-rate": wr_beside_post_send("ib_write_bw"),
    "wr-send-rate": wr_beside_post_send("ib_send_bw"),
}
