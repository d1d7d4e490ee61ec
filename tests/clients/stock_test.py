"""Debian's own RDMA programs, unmodified, with their validation on, over each wire."""

import re
import unittest

from hosts import NOBODY, Host, neighbours
from pairs import RDMA_SERVER_PORT, UCMATOSE_PORT, UDADDY_PORT, Pairs
from support import HAS_IPV6, IPV4, IPV6


class CmPrograms:
    """The programs that connect RC QPs through rdma_cm, which is all that iWARP runs."""

    def test_the_user_has_no_privileges(self):
        self.assertEqual(self.output(self.client.command(["id", "-u"])), f"{NOBODY}\n")

    def test_rping_ipv4(self):
        self.check_rping(self.server.ipv4)

    @unittest.skipUnless(HAS_IPV6, "this kernel has no IPv6")
    def test_rping_ipv6(self):
        self.check_rping(self.server.ipv6)

    def test_rstream(self):
        for waiting in ("blocking", "nonblocking", "async"):
            with self.subTest(waiting):
                self.check_rstream("-T", waiting)

    def test_rdma_server_and_client(self):
        server, client = self.pair(
            ["rdma_server"],
            self.rdma_listener(RDMA_SERVER_PORT),
            ["rdma_client", "-s", self.server.ipv4],
        )
        self.assertIn("rdma_server: end 0", server)
        self.assertIn("rdma_client: end 0", client)

    def check_cm_example(self, program, port):
        client = [program, "-s", self.server.ipv4]
        for text in self.pair([program], self.rdma_listener(port), client):
            self.assertIn("data transfers complete", text)
            self.assertIn("return status 0", text)

    def test_ucmatose(self):
        self.check_cm_example("ucmatose", UCMATOSE_PORT)

    # On busy cores, a round trip between two programs that spin takes whole time slices.
    iterations = {"lat": 100, "bw": 1500}

    def check_every_perftest(self, *options):
        for operation in ("write", "read", "send", "atomic"):
            for measure, count in self.iterations.items():
                with self.subTest(program := f"ib_{operation}_{measure}"):
                    self.check_perftest(program, "-n", str(count), *options)

    def test_perftest_through_rdma_cm(self):
        self.check_every_perftest("-R")


class EveryProgram(CmPrograms):
    link_layer = "InfiniBand"
    pingpong_options = []

    def test_ibv_devinfo(self):
        text = self.output(self.client.command(["ibv_devinfo"]))
        self.assertRegex(text, r"hca_id:\s+farwire0\n")
        self.assertRegex(text, r"state:\s+PORT_ACTIVE")
        self.assertRegex(text, rf"port_lid:\s+{int(self.link_layer == 'InfiniBand')}\n")
        self.assertRegex(text, rf"link_layer:\s+{self.link_layer}")

    def test_ibv_devinfo_lists_the_gids(self):
        text = self.output(self.client.command(["ibv_devinfo", "-v"]))
        self.assertRegex(text, r"GID\[ +1\]:\s+\S*:ffff:")

    def test_pingpong(self):
        for kind in ("rc", "uc", "ud", "srq"):
            for events in ([], ["-e"]):
                with self.subTest(kind=kind, events=events):
                    self.check_pingpong(kind, *events, *self.pingpong_options)

    def test_udaddy(self):
        self.check_cm_example("udaddy", UDADDY_PORT)

    def test_perftest(self):
        self.check_every_perftest()


class OneHost(EveryProgram, Pairs):
    server = client = Host(IPV4, IPV6)


class Checked(EveryProgram, Pairs):
    """docs/debugging.md lists the bugs that these programs really have."""

    server = client = Host(IPV4, IPV6, ["--check", "--strict"])
    test_ibv_devinfo = test_ibv_devinfo_lists_the_gids = test_the_user_has_no_privileges = None
    BUGS = {
        r"ibv_\w+_pingpong|ib_send_lat|ucmatose|udaddy": "overlaps one that is still posted",
        "ib_send_bw": "overlaps one that is still posted|1 CQ was never destroyed",
        "ib_atomic_lat": "never destroyed",
    }
    iterations = {"lat": 100, "bw": 128}

    def pair(self, server_command, *rest):
        known = [bug for name, bug in self.BUGS.items() if re.fullmatch(name, server_command[0])]
        self.real_bugs = known[0] if known else Pairs.real_bugs
        server, client = super().pair(server_command, *rest)
        self.assertRegex(server, known[0] if known else "check: no errors")
        return server, client

    def check_pingpong(self, kind, *options):
        super().check_pingpong(kind, *options, iterations=100)


class Roce(EveryProgram, Pairs):
    server = client = Host(IPV4, IPV6, ["--wire", "roce"])
    link_layer = "Ethernet"
    pingpong_options = ["-g", "1"]

    def test_pingpong_by_the_other_gid_indexes_that_scripts_assume(self):
        for index in ("0", "3"):
            with self.subTest(index):
                self.check_pingpong("rc", "-g", index)


class TwoHosts(EveryProgram, Pairs):
    def setUp(self):
        self.client, self.server = neighbours(self)

    def test_pingpong_by_gid(self):
        for index in ("0", "1", "3"):
            with self.subTest(index):
                self.check_pingpong("rc", "-g", index)


class Iwarp(CmPrograms, Pairs):
    def setUp(self):
        self.client, self.server = neighbours(self, ["--wire", "iwarp"])

    def test_ibv_devinfo(self):
        self.assertRegex(self.output(self.client.command(["ibv_devinfo"])), r"transport:\s+iWARP")

    def test_rping_with_its_own_qp(self):
        self.check_rping(self.server.ipv4, "-q")
