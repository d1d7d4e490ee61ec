"""What a threaded program gets by default with memory from malloc, on one host."""

from matches import Contender, Match, bare, perftest, row_of
from mpi import open_mpi
from speed import MEBIBYTE, time_yardstick

TITLE = "Default settings"
DEFAULTS = perftest([])

def beside(program: str, size: int, yardstick: str, limit: float) -> Match:
    return Match(row_of(program, size, yardstick, limit), DEFAULTS, Contender(time_yardstick))


def mpi_beside_ucx(kind: str, size: int, limit: float, label: str) -> Match:
    row = row_of(f"{kind}_{'bw' if size == MEBIBYTE else 'lat'}", size, "on UCX alone", limit)
    return Match(row, open_mpi(kind, []), open_mpi(kind, transports="posix,sysv,cma"), label)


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
