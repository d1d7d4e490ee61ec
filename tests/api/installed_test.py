"""The API as a user meets it: installed and moved, with the examples, the manual and the bench.

Usage: installed_test.py BUILD_FOLDER, under `scripts/in-namespace --user 0 hosts`.
"""

import json
import os
import re
import subprocess
import sys
import tempfile
import unittest
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]
BUILD = sys.argv.pop(1)
STAGE = tempfile.TemporaryDirectory()
PREFIX = Path(STAGE.name) / "moved"
FARWIRE = PREFIX / "bin" / "farwire"
EXAMPLES = Path(STAGE.name) / "examples"
CTEST = ["ctest", "--test-dir", EXAMPLES, "--output-on-failure"]


def run(*command, status=0, **environment):
    done = subprocess.run(
        command, capture_output=True, text=True, timeout=200, env={**os.environ, **environment}
    )
    assert done.returncode == status, f"{command}: {done.returncode}\n{done.stdout}{done.stderr}"
    return done


def setUpModule():
    run("cmake", "--install", BUILD, "--prefix", PREFIX.with_name("installed"))
    PREFIX.with_name("installed").rename(PREFIX)


def tearDownModule():
    STAGE.cleanup()


class Examples(unittest.TestCase):
    @classmethod
    def setUpClass(cls):
        flags = [f"-DCMAKE_{it}_FLAGS=-Wall -Werror" for it in ("C", "CXX")]
        source = ["-S", ROOT / "examples", "-B", EXAMPLES, "-G", "Ninja"]
        run("cmake", *source, f"-DCMAKE_PREFIX_PATH={PREFIX}", *flags)
        run("cmake", "--build", EXAMPLES)

    def test_each_gives_its_result(self):
        output = run(*CTEST, "--label-exclude", "faults").stdout
        if "Skipped" in output:
            self.skipTest("there is no mpirun")

    def test_the_checker_finds_nothing_in_them(self):
        checked = ["--check", "--strict", "--require-traffic", "--error-exitcode", "9"]
        run(FARWIRE, "run", *checked, "--", *CTEST, "--label-exclude", "faults")

    def test_a_fabric_shows_the_failover_bug_to_a_user_with_no_privileges(self):
        nobody = ["unshare", "--map-user=65534", "--map-group=65534"]
        output = run(*nobody, *CTEST, "--label-regex", "faults", "--parallel", "6").stdout
        self.assertIn("0 tests failed out of 6", output)

    def test_the_launcher_and_its_variables_apply(self):
        tour = EXAMPLES / "tour"
        self.assertIn("over iwarp", run(FARWIRE, "run", "--wire", "iwarp", "--", tour).stdout)
        refusal = run(tour, FARWIRE_PROGRESS_CORE="1023", FARWIRE_WIRE="roce")
        self.assertIn("over roce", refusal.stdout)
        self.assertIn("cannot move to core 1023", refusal.stderr)

    def test_the_progress_thread_takes_its_place(self):
        core = max(os.sched_getaffinity(0))
        may_be_urgent = subprocess.run(["chrt", "-f", "5", "true"], capture_output=True).returncode == 0
        options = ["--progress-core", str(core), *(["--progress-priority", "5"] * may_be_urgent)]
        command = [FARWIRE, "run", *options, "--", EXAMPLES / "key_value", "127.0.0.1:7480"]
        with subprocess.Popen(command) as server:
            try:
                run(EXAMPLES / "key_value", "127.0.0.1:7480", "key")
                names = Path(f"/proc/{server.pid}/task").glob("*/comm")
                [thread] = [int(it.parent.name) for it in names if it.read_text() == "farwire\n"]
                self.assertEqual(os.sched_getaffinity(thread), {core})
                self.assertEqual(os.sched_getparam(thread).sched_priority, 5 * may_be_urgent)
            finally:
                server.kill()

    def test_all_code_in_the_manual_is_from_an_example(self):
        def squeezed(text):
            return "\n".join(line.strip() for line in text.splitlines())

        sources = squeezed("".join(it.read_text() for it in (ROOT / "examples").glob("*.c*")))
        for page in ("README.md", "docs/tutorial.md", "docs/api.md", "docs/consistency.md"):
            for block in re.findall(r"```(?:cpp|c)\n(.*?)```", (ROOT / page).read_text(), re.S):
                self.assertTrue(squeezed(block) in sources, f"{page}:\n{block}")


class Ranks(unittest.TestCase):
    def test_each_has_its_variables_and_only_the_first_the_input(self):
        script = 'echo "$RANK/$WORLD_SIZE $MASTER_ADDR $(cat)"'
        command = [FARWIRE, "run", "-n", " 2", "sh", "-c", script]
        output = subprocess.run(command, input="in", capture_output=True, text=True, check=True)
        self.assertEqual(sorted(output.stdout.splitlines()), ["0/2 127.0.0.1 in", "1/2 127.0.0.1 "])

    def test_one_that_fails_ends_the_others_and_their_children(self):
        # The pipes stay open for as long as any `sleep` lives.
        for end, status, cause in ("exit 7", 7, "exited with 7"), ("kill -9 $$", 137, "signal 9"):
            script = f'if [ "$RANK" = 1 ]; then {end}; fi; sleep 300; true'
            done = run(FARWIRE, "run", "--ranks=3", "--", "sh", "-c", script, status=status)
            self.assertRegex(done.stderr, f"rank 1 .*{cause}")

    def test_one_that_had_lost_another_is_not_blamed(self):
        script = '[ "$RANK" = 1 ] && sleep 0.1 && exit 3; touch "$FARWIRE_RANK_LOSS_FILE"; exit 1'
        run(FARWIRE, "run", "-n", "3", "sh", "-c", script, status=3)

    def test_bad_input_is_named(self):
        for count in "0", "four", "1025":
            self.assertIn("from 1 to 1024", run(FARWIRE, "run", "-n", count, "true", status=2).stderr)
        self.assertIn("not found", run(FARWIRE, "run", "-n2", "no-such-program", status=127).stderr)


class Bench(unittest.TestCase):
    def check(self, output, wires):
        report = json.loads(output)
        self.assertIn("do not predict", report["note"])
        rows = [row for row in report["rows"] if row["name"] != "adapter"]
        self.assertEqual([row["wire"] for row in rows], wires)
        for row in rows:
            self.assertEqual(row["provider"], "kernel" if row["wire"] == "tcp" else "builtin")
            times = row["round_trip_us"]
            self.assertTrue(0 < times["p50"] <= times["p99"] <= times["p99_9"], times)
            self.assertGreater(row["gigabytes_per_second"], 0)
            self.assertGreater(row["sender_cpu_seconds_per_gigabyte"], 0)

    def test_on_one_host(self):
        done = run(FARWIRE, "bench", "--seconds", "0.02", "--json")
        self.check(done.stdout, ["shm", "roce", "iwarp", "tcp"])
        self.assertIn("Measuring roce (2 of 4)", done.stderr)
        table = run(FARWIRE, "bench", "--seconds", "0.02", "--wire", "SHM").stdout
        self.assertRegex(table, r"\nshm +builtin farwire0 .*\ntcp +kernel ")

    def test_between_two_hosts(self):
        far = ["nsenter", f"--net={os.environ['FAR_NAMESPACE'].replace('self', str(os.getpid()))}"]
        command = [*far, FARWIRE, "bench", "--listen"]
        with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as listener:
            try:
                self.assertIn("port 7471", listener.stderr.readline())
                done = run(FARWIRE, "bench", "--connect", "192.0.2.2", "--seconds", "0.02", "--json")
                self.check(done.stdout, ["roce", "iwarp", "tcp"])
                self.assertEqual(listener.wait(30), 0)
            finally:
                listener.kill()

    def test_bad_input_is_named(self):
        for words, status, cause in [
            (["--seconds", "0"], 2, "from 0.01 to 30"),
            (["--listen", "--connect", "127.0.0.1"], 2, "excludes"),
            (["--connect", "127.0.0.1:http"], 2, "not a number"),
            (["--connect", "127.0.0.1:7499"], 1, "cannot reach 'farwire bench --listen'"),
        ]:
            self.assertIn(cause, run(FARWIRE, "bench", *words, status=status).stderr)


if __name__ == "__main__":
    unittest.main(verbosity=2)
