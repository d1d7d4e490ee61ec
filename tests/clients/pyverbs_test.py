"""rdma-core's own test suite, beside what Linux's rxe and siw make of it."""

import re
import subprocess
import unittest
from pathlib import Path

from places import kept_counters
from support import FARWIRE, INTERFACE, STAGE, TestCase

RUNNER = STAGE / "pyverbs-outcomes"
SUITE = Path("/usr/share/doc/rdma-core/tests")
REFUSED = r"tests\.(\S+): error: .* state to RTR\. Errno: 95"
# This test looks at the target as soon as its Write has completed. On iWARP that means only that
# TCP has the bytes, so on a busy core it can still find the old ones, which are all "s".
TOO_EARLY = (
    r"passive got: Data validation failure: expected c+, received s+\n"
    r"tests\.(\S+\.test_rdmacm_async_write): error"
)


def having(outcomes, listing):
    return {name for name, outcome in map(str.split, listing.splitlines()) if outcome in outcomes}


@unittest.skipUnless(RUNNER.exists(), "the runner in ../shared/kernel-peer is not there")
@unittest.skipUnless(any(SUITE.glob("test_*")), "the tests of python3-pyverbs are not installed")
class Pyverbs(TestCase):
    def check(self, wire, carrier, driver, least, may_skip=()):
        folder = self.scratch_folder()
        launcher = [FARWIRE, "run", "--wire", wire, "--keep-counters", folder, "--"]
        gid = "0" if wire == "iwarp" else "1"
        options = ["--dev", "farwire0", "--gid", gid, "--netdev", INTERFACE]
        result = subprocess.run(
            [*launcher, RUNNER, *options], capture_output=True, text=True, timeout=300, check=True
        )
        passed = having({"pass"}, result.stdout)
        print(f"{len(passed)} passed", end=" ", flush=True)
        early = set(re.findall(TOO_EARLY, result.stderr) if wire == "iwarp" else ())
        if early:
            print("(and 1 looked before its Write had arrived)", end=" ", flush=True)
        reference = (STAGE / f"pyverbs-{driver}.txt").read_text()
        missing = having({"pass"}, reference) - passed - early - set(may_skip)
        self.assertEqual(missing, set(), result.stderr)
        self.assertGreaterEqual(len(passed | early), least)
        self.assertEqual(having({"crash", "timeout"}, result.stdout), set(), result.stderr)
        broken = having({"fail", "error"}, result.stdout) - early
        if wire == "iwarp":
            # Many tests connect without rdma_cm, and do not expect to be told that iWARP cannot.
            broken -= set(re.findall(REFUSED, result.stderr)) | having({"fail", "error"}, reference)
        self.assertEqual(broken, set(), result.stderr)
        for operation in ("send", "write", "read"):
            self.assertGreater(kept_counters(folder)[carrier, operation, "bytes"], 0, operation)

    def test_roce(self):
        self.check("roce", "roce", "rxe", 119)

    def test_auto(self):
        self.check("auto", "shm", "rxe", 118, may_skip=["test_addr.AHTest.test_create_ah_roce"])

    def test_iwarp(self):
        self.check("iwarp", "iwarp", "siw", 35)
