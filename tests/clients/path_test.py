"""farwire doctor --listen and --peer, between namespaces that a third one routes."""

import socket
import subprocess
import sys

from support import FARWIRE, HAS_IPV6, PATIENCE, TestCase, launch

DOCTOR = [FARWIRE, "doctor"]
NEAR, FAR = "192.0.2.2", "198.51.100.2"
FAR_IPV6 = "2001:db8:2::2"
# A test that is going to pass ends as soon as it has, so it can be given long.
UNHURRIED = ["--wait", str(PATIENCE - 5)]


def flattened(report):
    return " ".join(report.split())


class PathCase(TestCase):
    def listen(self, *options, host=()):
        listener = self.start([*host, *DOCTOR, "--listen", *options])
        listener.wait_until(lambda: "Listening" in listener.output())
        return listener


class OneHost(PathCase):
    def test_a_listener_on_this_host_answers(self):
        listener = self.listen("--udp-port", "14791")
        self.assertIn("--peer 127.0.0.1 --udp-port 14791", listener.output())
        command = [*DOCTOR, "--peer", "localhost", *UNHURRIED]
        self.assertIn("the peer is this host", self.output(command, FARWIRE_UDP_PORT="14791"))
        self.assertEqual(listener.process.wait(PATIENCE), 0)

    def test_other_datagrams_do_not_disturb_the_listener(self):
        listener = self.listen()
        magic = b"\xfffwpath\x01"
        with socket.socket(socket.AF_INET, socket.SOCK_DGRAM) as stranger:
            for datagram in (b"", magic, magic + bytes(152), magic + b"\xff" * 152, bytes(9000)):
                stranger.sendto(datagram, ("127.0.0.1", 4791))
        self.output([*DOCTOR, "--peer", "127.0.0.1", *UNHURRIED])
        self.assertEqual(listener.process.wait(PATIENCE), 0)

    def test_a_listener_gives_up(self):
        result = launch([*DOCTOR, "--listen", "--wait", "1"])
        self.assertEqual(result.returncode, 1)
        self.assertIn("no probe arrived within 1 s", result.stderr)

    def test_a_taken_port_is_named_with_the_way_out(self):
        self.listen()
        self.assertRegex(self.complaint([*DOCTOR, "--listen"], 1), "4791 is in use.*--udp-port")

    def test_mistakes_are_named(self):
        for arguments, status, message in (
            (["--listen", "--peer", "127.0.0.1"], 2, "excludes"),
            (["--peer", ""], 2, "--peer needs"),
            (["--wait", "1"], 2, "--wait needs"),
            (["--listen", "--wait", "0"], 2, "--wait"),
            (["--listen", "--wire", "shm"], 2, "no path to another host"),
            (["--peer", "0.0.0.0"], 1, "not the address of one host"),
            (["--peer", "127.255.255.255"], 1, "broadcast"),
            (["--peer", FAR], 1, f"no route to {FAR}"),
        ):
            with self.subTest(arguments):
                self.assertIn(message, self.complaint([*DOCTOR, *arguments], status))


class TwoHosts(PathCase):
    """near -- router -- far. Each of the three is the start of a command that runs there."""

    def setUp(self):
        unshare = ["unshare", "--map-root-user", "--net", "--uts"]
        if launch([*unshare, "true"]).returncode != 0:
            self.skipTest("an ordinary user may not create a namespace here")
        self.router, _ = self.add_namespace(unshare)
        self.near = self.add_host("near", "192.0.2", "2001:db8:1:")
        self.far = self.add_host("far", "198.51.100", "2001:db8:2:")
        forward = "for f in ipv4/ip_forward ipv6/conf/all/forwarding; do echo 1 >$0/$f; done"
        launch([*self.router, "sh", "-c", forward, "/proc/sys/net"])

    def add_namespace(self, unshare):
        holder = self.start([*unshare, "sh", "-c", "echo ready; read never"])
        holder.wait_until(lambda: "ready" in holder.output())
        pid = holder.process.pid
        return ["nsenter", "--preserve-credentials", "--user", "--net", "--uts", f"-t{pid}"], pid

    def add_host(self, name, ipv4, ipv6):
        host, pid = self.add_namespace([*self.router, "unshare", "--net", "--uts"])
        self.ip(self.router, f"link add name {name} type veth peer name eth index 9 netns {pid}")
        for place, link, number in ((self.router, name, 1), (host, "eth", 2)):
            self.ip(place, "link set dev lo up", f"address add {ipv4}.{number}/24 dev {link}")
            if HAS_IPV6:
                self.ip(
                    place,
                    f"link set dev {link} addrgenmode none",
                    f"address add fe80::{number}/64 dev {link} nodad",
                    f"address add {ipv6}:{number}/64 dev {link} nodad",
                )
            self.ip(place, f"link set dev {link} up")
        self.ip(host, f"route add default via {ipv4}.1")
        if HAS_IPV6:
            self.ip(host, f"route add default via {ipv6}:1")
        return host

    def ip(self, place, *commands):
        script = "\n".join(commands)
        subprocess.run([*place, "ip", "-batch", "-"], input=script, text=True, check=True)

    def firewall(self, place, hook, *rules):
        kind = "nat" if hook.endswith("routing") else "filter"
        chain = f"type {kind} hook {hook} priority 0; {'; '.join(rules)};"
        result = launch([*place, "nft", f"table ip test {{ chain rules {{ {chain} }}; }}"])
        if result.returncode != 0:
            self.assertNotIn("syntax", result.stderr)
            self.skipTest(f"nftables does not work in a user's namespace here: {result.stderr}")

    def need_ipv6(self):
        if not HAS_IPV6:
            self.skipTest("this kernel has no IPv6")

    def good_report(self, peer=FAR, *options, listening=None):
        listener = self.listen(host=listening or self.far)
        report = self.output([*self.near, *DOCTOR, "--peer", peer, *options, *UNHURRIED])
        self.assertEqual(listener.process.wait(PATIENCE), 0, listener.output())
        return flattened(report)

    def bad_report(self, peer=FAR):
        result = launch([*self.near, *DOCTOR, "--peer", peer, "--wait", "2"])
        self.assertEqual((result.returncode, result.stderr), (1, ""), result.stdout)
        return flattened(result.stdout)

    def test_a_routed_path_passes_but_needs_gids(self):
        report = self.good_report()
        self.assertIn(f"ok way back the peer reaches {NEAR}:4791", report)
        self.assertRegex(report, "limited LIDs .*--link ethernet")
        self.assertIn("ok LIDs not used", self.good_report(FAR, "--link", "ethernet"))

    def test_lids_reach_a_host_of_the_subnet(self):
        report = self.good_report("192.0.2.1", listening=self.router)
        self.assertIn("ok LIDs LID 1 leads to the peer", report)

    def test_hosts_with_ipv6_alone(self):
        self.need_ipv6()
        for host in (self.near, self.far):
            self.output([*host, "ip", "-4", "address", "flush", "dev", "eth"])
        self.assertIn(f"reaches [{FAR_IPV6}]:4791", self.good_report(FAR_IPV6))
        self.assertIn("fe80::2 reaches", self.good_report("fe80::1", listening=self.router))

    def test_a_host_with_a_32_bit_prefix(self):
        self.ip(
            self.near,
            f"address del {NEAR}/24 dev eth",
            f"address add {NEAR}/32 dev eth",
            "route replace default via 192.0.2.1 dev eth onlink",
        )
        self.assertIn(f"{NEAR} reaches {FAR}", self.good_report())

    def test_second_addresses_at_both_ends(self):
        self.ip(self.near, "address add 192.0.2.3/24 dev eth")
        self.ip(self.far, "address add 198.51.100.3/24 dev eth")
        report = self.good_report("198.51.100.3", "--interface", "192.0.2.3")
        self.assertIn("192.0.2.3 reaches 198.51.100.3", report)

    def test_the_peers_name_stays_text(self):
        rename = "import socket; socket.sethostname(b'a\\x1b[2J\\n{}')"
        for host in (self.near, self.far):
            self.output([*host, sys.executable, "-c", rename])
        listener = self.listen(host=self.far)
        report = self.output([*self.near, *DOCTOR, "--peer", FAR, *UNHURRIED])
        for text in (report, listener.output()):
            self.assertIn("(a\\x1b[2J\\x0a{})", text)

    def test_no_listener(self):
        self.assertRegex(self.bad_report(), "nothing listens there.*doctor --listen")

    def test_a_port_blocked_on_the_way_out(self):
        self.firewall(self.router, "forward", "udp dport 4791 drop")
        self.listen(host=self.far)
        self.assertRegex(self.bad_report(), "broken way out .*4791 is blocked.*Allow UDP to port")

    def test_a_port_blocked_by_this_host(self):
        self.firewall(self.near, "output", "udp dport 4791 drop")
        self.assertIn("blocked by this host's own firewall", self.bad_report())

    def test_a_firewall_that_lets_in_only_replies(self):
        self.firewall(self.near, "input", "ct state established accept", "drop")
        listener = self.listen(host=self.far)
        self.assertRegex(self.bad_report(), "ok way out .* broken way back .*4791 is blocked")
        self.assertEqual(listener.process.wait(PATIENCE), 1)

    def test_nat_of_the_source(self):
        self.firewall(self.router, "postrouting", "oifname far masquerade")
        self.listen(host=self.far)
        self.assertRegex(self.bad_report(), r"broken NAT .* into 198\.51\.100\.1:.*ICRC.*WireGuard")

    def test_nat_of_the_destination(self):
        self.firewall(self.router, "prerouting", f"ip daddr 192.0.2.1 udp dport 4791 dnat to {FAR}")
        self.listen(host=self.far)
        self.assertRegex(self.bad_report("192.0.2.1"), f"broken NAT .* into .* -> {FAR}:4791")

    def test_a_narrow_link_and_its_remedy(self):
        self.ip(self.router, "link set dev near mtu 9000")
        self.ip(self.near, "link set dev eth mtu 9000")
        for peer in (FAR, FAR_IPV6) if HAS_IPV6 else (FAR,):
            listener = self.listen(host=self.far)
            self.assertRegex(self.bad_report(peer), "broken MTU .*ip link set dev eth mtu 1500")
            listener.process.wait(PATIENCE)
        self.ip(self.near, "link set dev eth mtu 1500")
        self.assertIn("ok MTU the port's MTU is 1024 here", self.good_report())

    def test_a_path_that_is_not_the_ports_own(self):
        self.ip(
            self.near,
            "link add name wide mtu 9000 index 70 type veth peer name end index 71",
            "address add 203.0.113.2/24 dev wide",
            "link set dev end up",
            "link set dev wide up",
            f"route add {FAR} via 192.0.2.1",
            "route replace default dev wide",
        )
        self.listen(host=self.far)
        self.assertRegex(self.bad_report(), f"broken MTU .* wide, .* from {NEAR}.* --interface")

    def test_long_packets_that_vanish_on_the_way_back(self):
        self.firewall(self.router, "forward", "iifname far ip length gt 1000 drop")
        self.listen(host=self.far)
        self.assertRegex(self.bad_report(), "broken MTU .* to 1088 or more")

    def test_the_prober_needs_the_port_too(self):
        self.listen(host=self.near)
        self.assertIn("is in use", self.complaint([*self.near, *DOCTOR, "--peer", FAR], 1))
