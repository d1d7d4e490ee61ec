"""Stock programs with one end on farwire and the other on Linux's rxe. with-kernel runs this."""

import unittest

from guest import BURST_OPTIONS, BURSTS, PERFTEST_OPTIONS, RUNS_ALL
from guest import Guest, add_ipv6_addresses, farwire, in_guest
from pairs import RPING_PORT, UCMATOSE_PORT, UDADDY_PORT, Pairs
from support import HAS_IPV6, PATIENCE

INVALID_SERVICE_ID, CONSUMER_REJECT = 8, 28
GUEST, FARWIRE = Guest("rxe"), farwire("--wire", "roce")


def setUpModule():
    add_ipv6_addresses()


class EveryProgram:
    def test_rping_ipv4(self):
        self.check_rping(self.server.ipv4, "-S", "2501")

    @unittest.skipUnless(HAS_IPV6, "this kernel has no IPv6")
    def test_rping_ipv6(self):
        self.check_rping(self.server.ipv6, "-S", "2501")

    def test_rstream(self):
        self.check_rstream("-T", "blocking")

    def test_pingpong(self):
        for kind, size in (("rc", 4096), ("uc", 4096), ("ud", 1024)):
            with self.subTest(kind):
                self.check_pingpong(kind, "-g", "1", "-e", "-s", str(size), iterations=20)

    def test_udaddy_finds_its_peer_by_sidr(self):
        client = ["udaddy", "-s", self.server.ipv4]
        for text in self.pair(["udaddy"], self.rdma_listener(UDADDY_PORT), client):
            self.assertIn("data transfers complete", text)

    def assert_rejected(self, reason):
        client = self.start(self.client.command(["ucmatose", "-s", self.server.ipv4]))
        client.process.wait(PATIENCE)
        self.assertIn(f"RDMA_CM_EVENT_REJECTED, error: {reason}\n", client.output())

    def test_a_program_rejects(self):
        # It cannot have a CQ for so many messages, and calls rdma_reject.
        server = self.serve(["ucmatose", "-C", "100000000"], self.rdma_listener(UCMATOSE_PORT))
        self.assert_rejected(CONSUMER_REJECT)
        server.process.wait(PATIENCE)

    def test_a_port_without_a_listener_rejects(self):
        # Meanwhile a listener on another port keeps the UDP port open.
        options = ["-a", self.server.ipv4, "-C", "1"]
        server = self.serve(["rping", "-s", *options], self.rdma_listener(RPING_PORT))
        self.assert_rejected(INVALID_SERVICE_ID)
        client = self.start(self.client.command(["rping", "-c", *options]))
        self.assertEqual((client.process.wait(PATIENCE), server.process.wait(PATIENCE)), (0, 0))

    def check_every_perftest(self, *options):
        for operation in ("write", "read", "send", "atomic"):
            size = [] if operation == "atomic" else ["-s", "10001"]
            with self.subTest(operation):
                self.check_perftest(f"ib_{operation}_bw", *PERFTEST_OPTIONS, *size, *options)

    @unittest.skipUnless(RUNS_ALL, "scripts/test-long runs it")
    def test_perftest(self):
        self.check_every_perftest("-x", "1")

    def test_perftest_through_rdma_cm(self):
        self.check_every_perftest("-R")

    def test_bursts(self):
        for operation, size in BURSTS:
            with self.subTest(operation, size=size):
                self.check_perftest(f"ib_{operation}_bw", *BURST_OPTIONS, "-s", str(size))

    def test_compare_and_swap(self):
        self.check_perftest("ib_atomic_lat", *PERFTEST_OPTIONS, "-x", "1", "-A", "CMP_AND_SWAP")


class FarwireServes(EveryProgram, Pairs):
    server, client = FARWIRE, GUEST


class RxeServes(EveryProgram, Pairs):
    server, client = GUEST, FARWIRE

    def test_the_probe_of_an_idle_connection_is_ignored(self):
        def rtus():
            return int(in_guest("cat /sys/class/infiniband/rxe0/ports/1/cm_rx_msgs/rtu").stdout)

        # The first connection is idle until the second has come. A probe is one more RTU.
        before = rtus()
        server = self.serve(["ucmatose", "-c", "2"], self.rdma_listener(UCMATOSE_PORT))
        command = self.client.command(["ucmatose", "-s", self.server.ipv4])
        first = self.start(command)
        first.wait_until(lambda: rtus() >= before + 2)
        for end in (self.start(command), first, server):
            self.assertEqual(end.process.wait(PATIENCE), 0, end.output())
            self.assertIn("data transfers complete", end.output())
