"""The machines that programs run on: this network namespace, or new ones that stand for hosts."""

import itertools
import re
import subprocess
import unittest
from pathlib import Path

from support import FARWIRE, HAS_IPV6, launch

NOBODY = 65534
CABLE_NUMBERS = itertools.count()


class Host:
    """This namespace, with the addresses that peers use and the options of the launcher."""

    is_emulated = False

    def __init__(self, ipv4, ipv6=None, options=(), launcher=FARWIRE):
        self.ipv4, self.ipv6, self.options, self.launcher = ipv4, ipv6, options, launcher
        self.tables = Path("/proc/net")

    def plain(self, command):
        """The command line that runs a program here, without farwire."""
        return command

    def command(self, command):
        return self.plain([self.launcher, "run", *self.options, "--", *command])

    def has_tcp_listener(self, port):
        tables = "".join(path.read_text() for path in self.tables.glob("tcp*"))
        return re.search(rf":{port:04X} 0+:0000 0A", tables)

    def has_rdma_listener(self, port):
        """An rdma_cm listener is a listening abstract socket, named in host/port_claim.cpp."""
        if "iwarp" in self.options:
            return self.has_tcp_listener(port)
        sockets = (self.tables / "unix").read_text()
        return re.search(rf" 00010000 .* @farwire/port/\w+/{port}/", sockets)


def as_nobody():
    """A user namespace made by an ordinary user has one uid, which can only get a new number."""
    become = ["setpriv", f"--reuid={NOBODY}", f"--regid={NOBODY}", "--clear-groups"]
    if launch([*become, "true"]).returncode == 0:
        return become
    return ["unshare", f"--map-user={NOBODY}", f"--map-group={NOBODY}"]


class Namespace(Host):
    """A new host with no route out, which lasts as long as the test. Its programs run as nobody."""

    def __init__(self, test, ipv4=None, ipv6=None, options=()):
        super().__init__(ipv4, ipv6, options)
        self.holder = subprocess.Popen(
            ["unshare", "--net", "sh", "-c", "echo; exec cat"],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
        )
        test.addCleanup(self.holder.communicate)
        test.assertEqual(self.holder.stdout.readline(), b"\n")
        self.tables = Path(f"/proc/{self.holder.pid}/net")
        self.enter = ["nsenter", f"--net=/proc/{self.holder.pid}/ns/net"]
        self.user = as_nobody()
        self.ip("link set dev lo up")

    def plain(self, command):
        return [*self.enter, *self.user, *command]

    def lift_lock_limit(self):
        """Gives its programs CAP_IPC_LOCK, since the limit itself may be beyond raising."""
        keep = ["--inh-caps=+ipc_lock", "--ambient-caps=+ipc_lock"]
        self.user += keep if self.user[0] == "setpriv" else ["--keep-caps"]

    def named(self, hostname, command):
        """As plain(), with a host name of its own."""
        naming = ["unshare", "--uts", "sh", "-c", f'hostname {hostname} && exec "$@"', "sh"]
        return [*self.enter, *naming, *self.user, *command]

    def administer(self, *command):
        result = launch([*self.enter, *command])
        if result.returncode != 0:
            raise AssertionError(f"{command} failed: {result.stderr}")

    def ip(self, *lines):
        for line in lines:
            self.administer("ip", *line.split())

    def drop_arriving(self, match):
        """Silently drops the packets that fit an nftables expression."""
        if launch([*self.enter, "nft", "list", "tables"]).returncode != 0:
            raise unittest.SkipTest("this kernel has no nftables")
        chain = f"chain input {{ type filter hook input priority filter; {match} drop; }}"
        self.administer("nft", f"table inet test {{ {chain}; }}")

    def turn_ipv6_off(self):
        """Where /proc/sys is read-only, removing the addresses has to do."""
        launch([*self.enter, "sh", "-c", "echo 1 >/proc/sys/net/ipv6/conf/all/disable_ipv6"])
        launch([*self.enter, "ip", "-6", "address", "flush", "up"])

    def forward(self):
        # /proc/sys is read-only in most containers, and there is no other way to this setting.
        switches = ["ipv4/ip_forward", *(["ipv6/conf/all/forwarding"] if HAS_IPV6 else [])]
        for switch in switches:
            result = launch([*self.enter, "sh", "-c", f"echo 1 >/proc/sys/net/{switch}"])
            if result.returncode != 0:
                raise unittest.SkipTest(f"a namespace may not route: {result.stderr.strip()}")


def cable(first, first_name, second, second_name):
    """Joins two namespaces by a veth pair, which has no address but a link-local one."""
    # With the same index at both ends, the kernel takes up to a second to report the carrier.
    index = 10 + 2 * next(CABLE_NUMBERS)
    first.ip(
        f"link add name {first_name} index {index} type veth "
        f"peer name {second_name} index {index + 1} netns {second.holder.pid}"
    )
    for number, (host, name) in enumerate([(first, first_name), (second, second_name)], 1):
        if HAS_IPV6:
            # A generated address would be unusable for a second or two.
            host.ip(f"link set dev {name} addrgenmode none")
            host.ip(f"address add fe80::{number}/64 dev {name} nodad")
        host.ip(f"link set dev {name} up")


def neighbours(test, options=()):
    """Two hosts on one subnet."""
    hosts = [Namespace(test, f"192.0.2.{n}", f"2001:db8::{n}", options) for n in (1, 2)]
    cable(hosts[0], "eth0", hosts[1], "eth0")
    for host in hosts:
        host.ip(f"address add {host.ipv4}/24 dev eth0")
        if HAS_IPV6:
            host.ip(f"address add {host.ipv6}/64 dev eth0 nodad")
    return hosts


def routed(test, addresses, options=()):
    """Two hosts with these IPv4 addresses and prefix lengths, and the router between them."""
    router = Namespace(test)
    router.forward()
    hosts = []
    for number, address in enumerate(addresses):
        ipv4, length = address.split("/")
        host = Namespace(test, ipv4, f"2001:db8:{number + 1}::7", options)
        port = f"port{number}"
        cable(router, port, host, "eth0")
        gateway = f"{ipv4.rpartition('.')[0]}.254"
        router.ip(f"address add {gateway}/32 dev {port}", f"route add {ipv4} dev {port}")
        host.ip(
            f"address add {ipv4}/{length} dev eth0",
            f"route add default via {gateway} dev eth0 onlink",
        )
        if HAS_IPV6:
            router.ip(f"route add {host.ipv6} dev {port}")
            host.ip(
                f"address add {host.ipv6}/128 dev eth0 nodad",
                "route add default via fe80::1 dev eth0",
            )
        hosts.append(host)
    return *hosts, router


def switched(test, count, options=()):
    """Any number of hosts on one subnet."""
    switch = Namespace(test)
    if launch([*switch.enter, *"ip link add name switch up type bridge".split()]).returncode != 0:
        raise unittest.SkipTest("this kernel has no bridges")
    hosts = [Namespace(test, f"192.0.2.{n + 1}", None, options) for n in range(count)]
    for number, host in enumerate(hosts):
        cable(switch, f"port{number}", host, "eth0")
        switch.ip(f"link set dev port{number} master switch")
        host.ip("address flush dev eth0", f"address add {host.ipv4}/24 dev eth0")
    return hosts
