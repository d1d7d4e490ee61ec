"""Stock programs on routed networks, and on networks that are in the way."""

import unittest

from hosts import neighbours, routed
from pairs import PINGPONG_PORT, RPING_PORT, UCMATOSE_PORT, Pairs
from support import HAS_IPV6, PATIENCE

ETHERNET = ["--link", "ethernet"]
TWO_SUBNETS = ["192.0.2.7/24", "198.51.100.9/24"]
ROCE_PORT = 4791

SQUATTER = """
import socket, sys
holder = socket.socket(socket.AF_INET, socket.SOCK_DGRAM)
holder.bind(("", int(sys.argv[1])))
print("bound", flush=True)
sys.stdin.read()
"""

# Answers each of two RTUs with "port unreachable": the first with quotes that are wrong in the PSN
# or in the QP, and the second with a true one.
FALSE_WITNESS = """
import socket, struct, sys
tap = socket.socket(socket.AF_INET, socket.SOCK_RAW, socket.IPPROTO_UDP)
icmp = socket.socket(socket.AF_INET, socket.SOCK_RAW, socket.IPPROTO_ICMP)
QP, PSN, ATTRIBUTE, RTU = 35, 39, slice(64, 66), bytes([0, 0x14])
print("ready", flush=True)
for faults in ([PSN, QP], [None]):
    while (packet := tap.recv(2048))[ATTRIBUTE] != RTU:
        pass
    for fault in faults:
        quote = bytes(byte ^ 4 if at == fault else byte for at, byte in enumerate(packet[:40]))
        checksum = -(0x0303 + sum(struct.unpack("!20H", quote))) % 0xFFFF
        sender = socket.inet_ntoa(packet[12:16])
        icmp.sendto(struct.pack("!BBHI", 3, 3, checksum, 0) + quote, (sender, 0))
"""


class Network(Pairs):
    def failure(self, server_command, is_ready, client_command):
        """All that a client prints as it fails, and the one line of it that is farwire's."""
        server = self.serve(server_command, is_ready)
        client = self.start(self.client.command(client_command))
        status, text = client.process.wait(PATIENCE), client.output()
        server.process.kill()
        server.process.wait()
        self.assertGreater(status, 0, text)
        ours = [line for line in text.splitlines() if "farwire[" in line]
        self.assertEqual(len(ours), 1, text)
        return text, ours[0]

    def failed_pingpong(self, *options):
        command = ["ibv_rc_pingpong", *options]
        return self.failure(command, self.tcp_listener(PINGPONG_PORT), [*command, self.server.ipv4])

    def failed_rping(self):
        options = ["-a", self.server.ipv4, "-C", "1"]
        return self.failure(
            ["rping", "-s", *options], self.rdma_listener(RPING_PORT), ["rping", "-c", *options]
        )


class Routed(Network):
    def check_traffic(self, addresses):
        self.client, self.server, _ = routed(self, addresses, ETHERNET)
        self.check_rping(self.server.ipv4, "-S", "5000")
        for kind in ("rc", "ud"):
            self.check_pingpong(kind, "-g", "1", iterations=100)
        self.check_perftest("ib_write_bw", "-n", "100")

    def test_two_subnets(self):
        self.check_traffic(TWO_SUBNETS)

    def test_addresses_with_no_subnet(self):
        self.check_traffic(["192.0.2.7/32", "192.0.2.9/32"])

    def test_equal_host_numbers_on_two_subnets(self):
        self.check_traffic(["192.0.2.7/24", "198.51.100.7/24"])

    @unittest.skipUnless(HAS_IPV6, "this kernel has no IPv6")
    def test_ipv6(self):
        self.client, self.server, _ = routed(self, TWO_SUBNETS, ETHERNET)
        self.check_rping(self.server.ipv6, "-S", "5000")

    def test_rdma_cm_needs_no_option(self):
        self.client, self.server, _ = routed(self, ["192.0.2.7/24", "198.51.100.7/24"])
        self.check_rping(self.server.ipv4)

    def test_a_lid_from_another_subnet_names_the_address_tried_and_the_way_out(self):
        self.client, self.server, _ = routed(self, TWO_SUBNETS)
        text, line = self.failed_pingpong()
        self.assertIn("transport retry counter exceeded", text)
        self.assertIn("192.0.2.9", line)
        self.assertIn("--link ethernet", line)


class Ipv4Only(Network):
    def setUp(self):
        self.client, self.server = neighbours(self, ETHERNET)
        for host in (self.client, self.server):
            host.turn_ipv6_off()

    def test_the_pingpongs_work_by_the_first_two_gids(self):
        for kind in ("rc", "uc", "ud"):
            for index in ("0", "1"):
                with self.subTest(kind=kind, index=index):
                    self.check_pingpong(kind, "-g", index, iterations=10)

    def test_an_empty_gid_index_fails_the_step_to_rtr(self):
        command = ["ibv_rc_pingpong", "-g", "20"]
        server = self.serve(command, self.tcp_listener(PINGPONG_PORT))
        client = self.start(self.client.command([*command, self.server.ipv4]))
        self.assertEqual([end.process.wait(PATIENCE) for end in (server, client)], [1, 1])
        self.assertIn("Failed to modify QP to RTR", server.output())


class SmallPathMtu(Network):
    def setUp(self):
        self.client, self.server, router = routed(self, TWO_SUBNETS, ETHERNET)
        for number, host in enumerate([self.client, self.server]):
            router.ip(f"route change {host.ipv4} dev port{number} mtu lock 700")

    def test_packets_that_are_too_large_fail_and_name_the_mtu(self):
        text, line = self.failed_pingpong("-g", "1", "-m", "1024")
        self.assertIn("transport retry counter exceeded", text)
        self.assertRegex(line, r"MTU.*\b700\b|\b700\b.*MTU")

    def test_packets_that_fit_pass(self):
        self.check_pingpong("rc", "-g", "1", "-m", "512", iterations=100)


class BlackHole(Network):
    def setUp(self):
        self.client, self.server = neighbours(self)
        self.server.drop_arriving(f"udp dport {ROCE_PORT}")

    def test_a_request_runs_out_of_retries_and_names_the_peer(self):
        text, line = self.failed_pingpong()
        self.assertIn("transport retry counter exceeded", text)
        self.assertIn(self.server.ipv4, line)

    def test_a_connection_is_unreachable_and_names_the_peer(self):
        text, line = self.failed_rping()
        self.assertIn("RDMA_CM_EVENT_UNREACHABLE", text)
        self.assertIn(self.server.ipv4, line)

    def test_another_udp_port_passes(self):
        self.client.options = self.server.options = ["--udp-port", "4792"]
        self.check_rping(self.server.ipv4)


class PortUnreachable(Network):
    def test_it_is_believed_only_if_it_quotes_what_was_sent(self):
        self.client, self.server = neighbours(self)
        # The server's own probes would show that its port is open.
        self.client.drop_arriving(f"udp dport {ROCE_PORT} @th,352,16 0x14")
        witness = self.start([*self.server.enter, "python3", "-c", FALSE_WITNESS])
        witness.wait_until(lambda: "ready" in witness.output())
        # The connection is idle, because this server waits for a second one.
        self.serve(["ucmatose", "-c", "2"], self.rdma_listener(UCMATOSE_PORT))
        rping = ["rping", "-c", "-a", self.server.ipv4, "-p", str(UCMATOSE_PORT)]
        client = self.start(self.client.command(rping))
        # The second RTU is a probe, which only a connection that has survived sends.
        self.assertEqual(witness.process.wait(PATIENCE), 0, witness.output())
        client.wait_until(lambda: "DISCONNECT EVENT" in client.output())


class TakenPort(Network):
    """Another program has the client's UDP port."""

    def setUp(self):
        self.client, self.server = neighbours(self)
        self.take_port()

    def take_port(self):
        squatter = self.start(self.client.plain(["python3", "-c", SQUATTER, str(ROCE_PORT)]))
        squatter.wait_until(lambda: "bound" in squatter.output())

    def assert_names_the_port(self, line):
        self.assertIn(str(ROCE_PORT), line)
        self.assertIn("--udp-port", line)

    def test_a_qp_to_another_host_fails_with_the_way_out(self):
        self.assert_names_the_port(self.failed_pingpong()[1])

    def test_a_connection_to_another_host_fails_with_the_way_out(self):
        text, line = self.failed_rping()
        self.assertIn("RDMA_CM_EVENT_UNREACHABLE", text)
        self.assert_names_the_port(line)

    def test_local_traffic_goes_on(self):
        self.server = self.client
        self.check_pingpong("rc")
        self.check_rping("127.0.0.1")

    def test_another_udp_port_passes(self):
        self.client.options = self.server.options = ["--udp-port", "4792"]
        self.check_pingpong("rc")
        self.check_rping(self.server.ipv4)


class PortTakenByAnotherUser(TakenPort):
    """That program is root's farwire."""

    def take_port(self):
        if self.client.user[0] != "setpriv":
            self.skipTest("only root can be two users")
        run = [self.client.launcher, "run", "--wire", "roce", "--"]
        rival = self.start([*self.client.enter, *run, "rping", "-s", "-p", "9"])
        rival.wait_until(lambda: self.client.has_rdma_listener(9))
