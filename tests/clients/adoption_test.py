"""Open MPI and fio under a fabric's faults, and under the checker with generated suppressions."""

import time

from mpi_test import OPEN_MPI, Jobs
from places import built, installed, on
from support import FARWIRE, launch


class Partitions(Jobs):
    def start_partitioned(self):
        """UCX's requests then fail after eight tries of 0.27 s."""
        fabric = ["--fabric", self.folder / "fabric"]
        program = [built("mpi-openmpi"), "pause", self.folder / "go"]
        options = [*OPEN_MPI["ucx"], "-x", "UCX_RC_VERBS_TIMEOUT=250ms"]
        rank = ["sh", "-c", 'FARWIRE_NODE=rank$OMPI_COMM_WORLD_RANK exec "$@"', "sh"]
        job = self.open_mpi(options, 2, *rank, FARWIRE, "run", *fabric, "--", *program)
        job.wait_until(lambda: job.output().count("is waiting") == 2)
        self.fault = self.client.plain([FARWIRE, "fault", *fabric])
        self.output([*self.fault, "partition", "rank0", "rank1"])
        (self.folder / "go").touch()
        self.wire = "roce"
        return job

    @on("auto", "roce")
    def test_open_mpi_survives_a_short_one(self):
        job = self.start_partitioned()
        time.sleep(0.5)
        self.assertNotIn("is right", job.output())
        self.output([*self.fault, "heal"])
        self.check_job(job, 2)

    @on("auto", "roce")
    def test_open_mpi_reports_a_long_one(self):
        job = self.start_partitioned()
        self.assertNotEqual(self.status_of(job), 0)
        self.assertIn("the fabric has a partition between rank", job.output())
        self.assertRegex(job.output(), "(?i)retry counter exceeded|timed? ?out")


class Suppressions(Jobs):
    def check_adoption(self, script):
        """`script` is for the shell."""
        known = self.folder / "known"
        run = [FARWIRE, "run", *"--check --strict --memlock unlimited --error-exitcode 9".split()]

        def result_of(option, script):
            command = [*run, option, "--require-traffic=1M", "sh", "-c", script]
            return launch(self.client.plain(self.contained(command)))

        result_of(f"--gen-suppressions={known}", script)
        adopted = result_of(f"--suppressions={known}", script)
        self.assertEqual(adopted.returncode, 0, adopted.stderr)
        planted = f"{script} && {built('lucky')} buffer_reused wrong"
        result = result_of(f"--suppressions={known}", planted)
        self.assertEqual(result.returncode, 9, result.stderr)
        self.assertIn("changed before its completion", result.stderr)
        return known.read_text()

    @on("auto")
    def test_open_mpi(self):
        options = " ".join(OPEN_MPI["ucx"])
        self.check_adoption(f"{installed('mpirun.openmpi')} -n 2 --oversubscribe {options} {built('mpi-openmpi')}")

    @on("auto")
    def test_fio(self):
        job = f"{installed('fio')} --ioengine=rdma --port=7471 --bs=64k --size=4m --name=job"
        listens = "until grep -q ' 00010000 .*/7471/' /proc/net/unix; do sleep 0.02; done"
        client = f"{job} --rw=write --hostname={self.server.ipv4} --verb=write"
        self.assertIn("\ncall ", self.check_adoption(f"{job} --rw=read & {listens}; {client} && wait $!"))
