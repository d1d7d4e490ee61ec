"""Two ranks of Open MPI on UCX, which uses farwire or transports of its own."""

from matches import Contender
from running import LINK, Command, Machine
from speed import Row, figure

MPIRUN = [
    *"mpirun.openmpi --allow-run-as-root --oversubscribe --bind-to hwthread".split(),
    *"--mca mpi_yield_when_idle 0".split(),
]
ON_UCX = [
    *"--mca pml ucx --mca osc ucx --mca btl self".split(),
    *"--mca pml_ucx_tls any --mca pml_ucx_devices any".split(),
]
# Lets a rank in the far namespace reach mpirun, which takes it for one of its own host.
ACROSS = ["env", "PMIX_MCA_ptl_tcp_remote_connections=1", f"PMIX_MCA_ptl_tcp_if_include={LINK}"]


def two_ranks(machine: Machine, mpirun: Command, rank: Command) -> str:
    """Runs one here and one on the far host, and returns their output."""
    start, second = ([], []) if machine.far is machine else (ACROSS, machine.far.enter_network())
    job = [*start, *mpirun, "-n", "1", *rank, ":", "-n", "1", *second, *rank]
    return machine.run(job, core_count=2)


def open_mpi(
    kind: str, options: Command | None = None, transports: str = "rc_verbs,ud_verbs"
) -> Contender:
    """`options` are the launcher's. Without them it is not used."""

    def time(machine: Machine, row: Row, count: int) -> float:
        program: Command = [machine.program("bench-mpi"), kind, str(row.size), str(count)]
        if options is not None:
            program = machine.on_farwire(options, program)
        settings = [f"UCX_TLS={transports},self"]
        if machine.far is not machine and options is None:
            settings.append(f"UCX_NET_DEVICES={LINK}")
        return figure(two_ranks(machine, [*MPIRUN, *ON_UCX], ["env", *settings, *program]))

    return Contender(time)
