"""Groups of the C++ API beside Open MPI on its own transports, and packing beside a loop."""

from matches import Contender, Match, on_network, row_of
from mpi import MPIRUN, two_ranks
from running import LINK, Command, Machine
from speed import MEBIBYTE, Row, figure

TITLE = "Parallel programs"


def api(kind: str, wire: str = "auto") -> Contender:
    def time(machine: Machine, row: Row, count: int) -> float:
        program = [machine.program("bench-parallel"), kind, str(row.size), str(count)]
        return figure(two_ranks(machine, MPIRUN, ["env", f"FARWIRE_WIRE={wire}", *program]))

    return Contender(time)


def open_mpi(kind: str, transport: Command) -> Contender:
    def time(machine: Machine, row: Row, count: int) -> float:
        program = [machine.program("bench-mpi"), kind, str(row.size), str(count)]
        return figure(two_ranks(machine, [*MPIRUN, "--mca", "pml", "ob1", *transport], program))

    return Contender(time)


def beside_mpi(name: str, kind: str, size: int, label: str, call: str) -> dict[str, Match]:
    def match(place: str, yardstick: str, transport: str) -> Match:
        row = row_of("api_lat", size, f"{call} on {yardstick}", 1.0)
        return Match(row, api(kind), open_mpi(kind, transport.split()), f"{label}: {place}")

    near = match("one host", "shared memory", "--mca btl self,vader --mca osc sm")
    tcp = f"--mca btl self,tcp --mca btl_tcp_if_include {LINK} --mca osc pt2pt"
    return {name: near, f"{name}-hosts": on_network(match("two hosts", "TCP", tcp), round_trip_us=0)}


ROWS = {
    **beside_mpi("reduce-one", "allreduce", 8, "all_reduce of a double", "MPI_Allreduce"),
    **beside_mpi("reduce-many", "allreduce", MEBIBYTE, "all_reduce of 1 MiB", "MPI_Allreduce"),
    **beside_mpi("accumulate", "accumulate", 65536, "accumulate of 64 KiB", "MPI_Accumulate"),
    "transpose": Match(
        row_of("api_lat", 2 * MEBIBYTE, "packing by hand", 1.5),
        api("shape", "roce"),
        api("packed", "roce"),
        "A transpose of 2 MiB by a Shape: roce",
    ),
}
