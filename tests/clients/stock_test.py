"""Debian's own RDMA programs, unmodified, with their validation on and no other flags."""

import os
import re
import subprocess
import unittest

from support import HAS_IPV6, IPV4, IPV6, PATIENCE, RUN, TestCase
from support import rdma_port_is_open, tcp_port_is_open

# The programs' default ports.
PINGPONG_PORT = PERFTEST_PORT = 18515
RPING_PORT = UDADDY_PORT = 7174
RDMA_SERVER_PORT = UCMATOSE_PORT = 7471


class Stock(TestCase):
    def pair(self, server_command, is_ready, client_command):
        """Runs both ends, which must succeed with no word from farwire. Returns their outputs."""
        server = self.start([*RUN, *server_command])
        try:
            server.wait_until(is_ready)
            client = self.start([*RUN, *client_command])
            try:
                succeeded = client.process.wait(PATIENCE) == server.process.wait(PATIENCE) == 0
            except subprocess.TimeoutExpired:
                succeeded = False
            client.process.kill()
        finally:
            server.process.kill()
            server.process.wait()
        both = f"\nserver:\n{server.output()}\nclient:\n{client.output()}"
        self.assertTrue(succeeded, f"{server.process.returncode}, {client.process.poll()}{both}")
        self.assertNotIn("farwire[", both)
        return server.output(), client.output()

    def test_the_user_has_no_privileges(self):
        self.assertEqual(os.getuid(), 65534)

    def test_ibv_devinfo(self):
        text = self.output([*RUN, "ibv_devinfo"])
        self.assertRegex(text, r"hca_id:\s+farwire0\n")
        self.assertRegex(text, r"state:\s+PORT_ACTIVE")
        self.assertRegex(text, r"port_lid:\s+1\n")
        self.assertRegex(text, r"link_layer:\s+InfiniBand")

    def test_ibv_devinfo_lists_the_gids(self):
        self.assertRegex(self.output([*RUN, "ibv_devinfo", "-v"]), r"GID\[ +1\]:\s+\S*:ffff:")

    def test_pingpong(self):
        for kind in ("rc", "uc", "ud", "srq"):
            for events in ([], ["-e"]):
                command = [f"ibv_{kind}_pingpong", "-c", *events]
                with self.subTest(" ".join(command)):
                    ends = self.pair(
                        command, lambda: tcp_port_is_open(PINGPONG_PORT), [*command, IPV4]
                    )
                    for text in ends:
                        self.assertRegex(text, r"\n1000 iters in ")
                        self.assertNotIn("invalid data", text)

    def check_rping(self, address):
        options = ["-a", address, "-C", "5", "-V", "-v"]
        server, client = self.pair(
            ["rping", "-s", *options],
            lambda: rdma_port_is_open(RPING_PORT),
            ["rping", "-c", *options],
        )
        for text in (server, client):
            self.assertEqual(re.findall(r"ping data: rdma-ping-(\d): ", text), list("01234"))
            self.assertNotIn("mismatch", text)

    def test_rping_ipv4(self):
        self.check_rping(IPV4)

    @unittest.skipUnless(HAS_IPV6, "this kernel has no IPv6")
    def test_rping_ipv6(self):
        self.check_rping(IPV6)

    def test_rdma_server_and_client(self):
        server, client = self.pair(
            ["rdma_server"],
            lambda: rdma_port_is_open(RDMA_SERVER_PORT),
            ["rdma_client", "-s", IPV4],
        )
        self.assertIn("rdma_server: end 0", server)
        self.assertIn("rdma_client: end 0", client)

    def check_cm_example(self, program, port):
        for text in self.pair([program], lambda: rdma_port_is_open(port), [program, "-s", IPV4]):
            self.assertIn("data transfers complete", text)
            self.assertIn("return status 0", text)

    def test_ucmatose(self):
        self.check_cm_example("ucmatose", UCMATOSE_PORT)

    def test_udaddy(self):
        self.check_cm_example("udaddy", UDADDY_PORT)

    def check_perftest(self, options, port_is_open):
        for operation in ("write", "read", "send", "atomic"):
            for measure in ("lat", "bw"):
                command = [f"ib_{operation}_{measure}", *options]
                with self.subTest(" ".join(command)):
                    _, client = self.pair(
                        command, lambda: port_is_open(PERFTEST_PORT), [*command, IPV4]
                    )
                    # Bytes, iterations, and then the figures, of which the second is never 0.
                    row = re.search(r"#bytes.*\n(?:[A-Z].*\n)* \d+\s+\d+\s+\S+\s+(\S+)", client)
                    self.assertTrue(row and float(row[1]) > 0, client)

    def test_perftest(self):
        self.check_perftest([], tcp_port_is_open)

    def test_perftest_through_rdma_cm(self):
        self.check_perftest(["-R"], rdma_port_is_open)
