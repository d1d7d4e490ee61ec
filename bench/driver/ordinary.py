"""What a threaded program gets by default with memory from malloc, on one host."""

from matches import Contender, Match, perftest
from report import Target
from running import Machine
from speed import MEBIBYTE, RATIO, Row, figure, time_yardstick

TITLE = "Default settings"
DEFAULTS = perftest([])
MPIRUN = [
    *"mpirun.openmpi -n 2 --allow-run-as-root --oversubscribe --bind-to hwthread".split(),
    *"--mca pml ucx --mca osc ucx --mca btl self --mca mpi_yield_when_idle 0".split(),
    *"--mca pml_ucx_tls any --mca pml_ucx_devices any".split(),
]


def row_of(program: str, size: int, yardstick: str, limit: float) -> Row:
    relation = "at most" if program.endswith("_lat") else "at least"
    return Row(program, size, yardstick, Target(relation, limit, RATIO))


def beside(program: str, size: int, yardstick: str, limit: float) -> Match:
    return Match(row_of(program, size, yardstick, limit), DEFAULTS, Contender(time_yardstick))


def bare(kind: str) -> Contender:
    def time(machine: Machine, _: Row, count: int) -> float:
        return figure(machine.run([machine.program("bench-bare"), kind, str(count)], core_count=2))

    return Contender(time)


def mpi(kind: str, on_farwire: bool) -> Contender:
    def time(machine: Machine, row: Row, count: int) -> float:
        transports = "rc_verbs,ud_verbs,self" if on_farwire else "posix,sysv,cma,self"
        program = [machine.program("bench-mpi"), kind, str(row.size), str(count)]
        job = [*MPIRUN, "-x", f"UCX_TLS={transports}", *program]
        return figure(machine.run(machine.on_farwire([], job) if on_farwire else job, core_count=2))

    return Contender(time)


def mpi_beside_ucx(kind: str, size: int, limit: float, label: str) -> Match:
    row = row_of(f"{kind}_{'bw' if size == MEBIBYTE else 'lat'}", size, "on UCX alone", limit)
    return Match(row, mpi(kind, True), mpi(kind, False), label)


ROWS = {
    "default-write-lat": Match(
        row_of("ib_write_lat", 8, "process_vm_writev", 1.1), DEFAULTS, bare("call")
    ),
    "default-send-lat": beside("ib_send_lat", 8, "ucp_am_lat", 1.0),
    "default-send-rate": beside("ib_send_bw", 8, "ucp_am_bw", 1.0),
    "default-write-rate": beside("ib_write_bw", 8, "ucp_am_bw", 0.7),
    "default-write-pages": beside("ib_write_bw", 4096, "memcpy", 0.25),
    "default-write-bw": beside("ib_write_bw", MEBIBYTE, "memcpy", 0.45),
    "default-send-bw": beside("ib_send_bw", MEBIBYTE, "tag_bw", 1.5),
    "forbidden-write-lat": Match(
        row_of("ib_write_lat", 8, "a bare wake-up", 1.5),
        perftest(["--shm-tier", "ring"]),
        bare("wakeup"),
        "ib_write_lat -s 8, with no cross-memory calls",
    ),
    "mpi-pingpong": mpi_beside_ucx("pingpong", 8, 1.5, "MPI ping-pong, 8 bytes"),
    "mpi-put-lat": mpi_beside_ucx("put", 8, 1.5, "MPI_Put and flush, 8 bytes"),
    "mpi-send-bw": mpi_beside_ucx("pingpong", MEBIBYTE, 1.3, "MPI_Send, 1 MiB"),
    "mpi-put-bw": mpi_beside_ucx("put", MEBIBYTE, 0.8, "MPI_Put and flush, 1 MiB"),
}
