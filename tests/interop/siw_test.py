"""Stock programs with one end on farwire and the other on Linux's siw. with-kernel runs this."""

import subprocess
import unittest
from pathlib import Path

from guest import BURST_OPTIONS, BURSTS, PERFTEST_OPTIONS, RUNS_ALL
from guest import Guest, add_ipv6_addresses, farwire, in_guest
from pairs import RDMA_SERVER_PORT, Pairs
from support import HAS_IPV6

GUEST = Guest("siw")


def setUpModule():
    subprocess.run(["nft", "--file", Path(__file__).with_name("siw.nft")], check=True)
    add_ipv6_addresses()


class EveryProgram:
    def agree(self, crc, mpa):
        """Has both ends ask for the same, whichever of them connects."""
        ours = farwire("--wire", "iwarp", "--iwarp-crc", "on" if crc else "off", "--iwarp-mpa", mpa)
        self.server, self.client = (ours, GUEST) if self.farwire_serves else (GUEST, ours)
        theirs = {
            "mpa_crc_required": int(crc),
            "mpa_version": 1 if mpa == "1" else 2,
            "peer_to_peer": int(mpa == "p2p"),
        }
        lines = [f"echo {value} >/sys/module/siw/parameters/{name}" for name, value in theirs.items()]
        in_guest(" && ".join(lines)).check_returncode()

    def test_rping(self):
        for crc, mpa in ((False, "2"), (True, "2"), (True, "p2p")):
            with self.subTest(crc=crc, mpa=mpa):
                self.agree(crc, mpa)
                self.check_rping(self.server.ipv4, "-S", "2501")

    @unittest.skipUnless(HAS_IPV6, "this kernel has no IPv6")
    def test_rping_ipv6(self):
        self.agree(False, "p2p")
        self.check_rping(self.server.ipv6, "-S", "2501")

    def test_perftest(self):
        for crc, mpa in [(True, "p2p"), *([(False, "2")] if RUNS_ALL else [])]:
            self.agree(crc, mpa)
            for program in ("ib_write_bw", "ib_read_bw", "ib_send_bw"):
                with self.subTest(program, crc=crc, mpa=mpa):
                    self.check_perftest(program, *PERFTEST_OPTIONS, "-R", "-s", "10001")

    def test_bursts(self):
        self.agree(True, "p2p")
        for operation, size in BURSTS:
            with self.subTest(operation, size=size):
                self.check_perftest(f"ib_{operation}_bw", *BURST_OPTIONS, "-s", str(size))

    def test_sends_at_revision_1(self):
        self.agree(True, "1")
        client = ["rdma_client", "-s", self.server.ipv4]
        for text in self.pair(["rdma_server"], self.rdma_listener(RDMA_SERVER_PORT), client):
            self.assertIn(": end 0", text)


class FarwireServes(EveryProgram, Pairs):
    farwire_serves = True


class SiwServes(EveryProgram, Pairs):
    farwire_serves = False
