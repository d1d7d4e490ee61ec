"""Debian's Open MPI, MPICH and ARMCI-MPI, with the command lines of docs/compatibility.md."""

import re
import subprocess

from places import KIB, Placed, built, installed, on
from support import FARWIRE, PATIENCE, STAGE

UCX = "UCX_TLS=rc_verbs,ud_verbs,self"
OPEN_MPI = {
    "ucx": ["-x", UCX, *"--mca pml ucx --mca osc ucx --mca btl self".split()],
    "ofi": [
        *"--mca pml cm --mca mtl ofi --mca osc pt2pt --mca btl self".split(),
        *["--mca", "mtl_ofi_provider_include", "verbs;ofi_rxm"],
    ],
    "openib": [
        *"--mca pml ob1 --mca btl openib,self --mca osc rdma".split(),
        *"--mca btl_openib_allow_ib 1 --mca btl_openib_warn_no_device_params_found 0".split(),
        # Its cache of registrations can outlive the component, and MPI_Finalize then crashes.
        *"--mca mpi_leave_pinned 0".split(),
    ],
}
MPICH = ["-genv", *UCX.split("="), "-genv", "MPIR_CVAR_NOLOCAL", "1"]
LONGEST_MESSAGE = 512 * KIB
BLOCK = 32 * KIB


class Jobs(Placed):
    """On one host the launcher is under farwire. Across hosts each rank is."""

    def remote_shell(self):
        path, agent = self.folder / "shell.socket", self.folder / "ssh"
        program = ["python3", "-B", str(STAGE / "remote_shell.py"), str(path)]
        server = self.start(self.server.named("far", self.contained([*program, "--serve"])))
        server.wait_until(lambda: "listening" in server.output())
        agent.write_text(f'#!/bin/sh\nexec {" ".join(program)} "$@"\n')
        agent.chmod(0o755)
        return agent

    def contained(self, command):
        return ["env", f"HOME={self.folder}", f"TMPDIR={self.folder}", *command]

    def start_job(self, launcher, across, program):
        if self.client is self.server:
            return self.start(self.client.command(self.contained([*launcher, *program])))
        rank = [FARWIRE, "run", *self.client.options, "--", *program]
        return self.start(self.client.plain(self.contained([*launcher, *across(), *rank])))

    def open_mpi(self, options, ranks, *program, launcher="mpirun.openmpi"):
        def across():
            hosts = ",".join(f"{host.ipv4}:{ranks // 2}" for host in (self.client, self.server))
            return ["--host", hosts, "--mca", "plm_rsh_agent", self.remote_shell()]

        crowded = "--oversubscribe --bind-to none --mca mpi_yield_when_idle 1".split()
        command = [installed(launcher), "-n", str(ranks), *crowded, *options]
        return self.start_job(command, across, program)

    def mpich(self, ranks, *program):
        def across():
            hosts = f"{self.client.ipv4},{self.server.ipv4}"
            shell = ["-launcher", "ssh", "-launcher-exec", self.remote_shell()]
            return ["-hosts", hosts, "-iface", "eth0", *shell]

        command = [installed("mpiexec.mpich"), "-n", str(ranks), *MPICH]
        return self.start_job(command, across, program)

    def status_of(self, job):
        try:
            return job.process.wait(PATIENCE)
        except subprocess.TimeoutExpired:
            job.process.terminate()  # A launcher that is killed leaves its ranks spinning.
            job.process.wait(PATIENCE)
        return self.fail(f"the job hangs:\n{job.output()}")

    def check_job(self, job, ranks, bytes_per_rank=LONGEST_MESSAGE):
        self.assertEqual(self.status_of(job), 0, job.output())
        right = re.findall(rf"rank (\d+) of {ranks} is right", job.output())
        self.assertCountEqual(map(int, right), range(ranks), job.output())
        self.assert_no_word(job.output())
        # Across hosts, half of the ranks at least have their neighbour on the other one.
        self.assert_carried(bytes_per_rank * (ranks if self.client is self.server else ranks // 2))

    def ranks(self):
        return {"auto": 8, "hosts": 4}.get(self.place, 2)


class Mpi(Jobs):
    def check_open_mpi(self, way):
        self.check_job(self.open_mpi(OPEN_MPI[way], self.ranks(), built("mpi-openmpi")), self.ranks())

    @on("auto", "roce", "hosts", "checked")
    def test_open_mpi_through_ucx(self):
        self.check_open_mpi("ucx")

    @on("auto", "roce", "iwarp", "hosts", "checked")
    def test_open_mpi_through_libfabric(self):
        self.real_bugs = "the receive queue is full" if self.place == "checked" else self.real_bugs
        self.check_open_mpi("ofi")

    @on("auto", "hosts", "checked")
    def test_open_mpi_through_openib(self):
        """Debian builds it with one way to connect, which needs an InfiniBand link."""
        self.check_open_mpi("openib")

    @on("auto", "roce", "hosts", "checked")
    def test_mpich(self):
        self.check_job(self.mpich(self.ranks(), built("mpi-mpich")), self.ranks())

    @on("auto")
    def test_one_sided_calls_alone_go_through_farwire(self):
        job = self.open_mpi(OPEN_MPI["ucx"], 2, built("mpi-openmpi"), "one-sided")
        self.check_job(job, 2, 4 * BLOCK)
        self.assert_carried(write=4 * BLOCK, read=4 * BLOCK)

    def check_killed_job(self, job):
        self.assertNotEqual(self.status_of(job), 0)
        self.assertRegex(job.output(), r"signal 9|EXIT CODE: 9")
        self.assertNotIn("is right", job.output())
        self.assert_carried(LONGEST_MESSAGE)

    @on("auto", "hosts")
    def test_a_killed_rank_ends_open_mpi(self):
        self.check_killed_job(self.open_mpi(OPEN_MPI["ucx"], 2, built("mpi-openmpi"), "die"))

    @on("auto", "hosts")
    def test_a_killed_rank_ends_mpich(self):
        self.check_killed_job(self.mpich(2, built("mpi-mpich"), "die"))


class Armci(Jobs):
    @on("auto", "hosts")
    def test_with_open_mpi(self):
        self.check_job(self.open_mpi(OPEN_MPI["ucx"], 2, built("armci-openmpi")), 2, 256 * KIB)

    @on("auto", "hosts")
    def test_with_mpich(self):
        self.check_job(self.mpich(2, built("armci-mpich")), 2, 256 * KIB)
