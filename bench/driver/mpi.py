"""Two ranks of Open MPI on UCX, which uses farwire or transports of its own."""

from matches import Contender
from running import LINK, Command, Machine
from speed import Row, figure

MPIRUN = [
    *"mpirun.openmpi --allow-run-as-root --oversubscribe --bind-to hwthread".split(),
    *"--mca pml ucx --mca osc ucx --mca btl self --mca mpi_yield_when_idle 0".split(),
    *"--mca pml_ucx_tls any --mca pml_ucx_devices any".split(),
]
# Lets a rank in the far namespace reach mpirun, which takes it for one of its own host.
ACROSS = ["env", "PMIX_MCA_ptl_tcp_remote_connections=1", f"PMIX_MCA_ptl_tcp_if_include={LINK}"]


def open_mpi(
    kind: str, options: Command | None = None, transports: str = "rc_verbs,ud_verbs"
) -> Contender:
    """`options` are the launcher's. Without them it is not used."""

    def time(machine: Machine, row: Row, count: int) -> float:
        program: Command = [machine.program("bench-mpi"), kind, str(row.size), str(count)]
        if options is not None:
            program = machine.on_farwire(options, program)
        settings = [f"UCX_TLS={transports},self"]
        start: Command = []
        second: Command = []
        if machine.far is not machine:
            start, second = ACROSS, machine.far.enter_network()
            settings += [f"UCX_NET_DEVICES={LINK}"] if options is None else []
        rank = ["env", *settings, *program]
        job = [*start, *MPIRUN, "-n", "1", *rank, ":", "-n", "1", *second, *rank]
        return figure(machine.run(job, core_count=2))

    return Contender(time)
