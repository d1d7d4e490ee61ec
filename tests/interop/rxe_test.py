"""Stock programs with one end on farwire and the other on Linux's rxe. with-rxe runs this."""

import os
import re
import shlex
import subprocess
import unittest
from pathlib import Path

from hosts import Host
from pairs import Pairs
from support import HAS_IPV6, PATIENCE

# The guest's CPU is emulated, so the runs are short.
PERFTEST_OPTIONS = ["-F", "-n", "20"]


def in_guest(script):
    command = ["kernel-peer", "exec", script]
    return subprocess.run(command, capture_output=True, text=True, timeout=PATIENCE)


class Guest(Host):
    def command(self, command):
        # Every program would otherwise search for and load all of libibverbs's providers. Ending
        # `kernel-peer exec` does not end its command, hence the time limit.
        provider = next(Path("/usr/lib").glob("*/libibverbs/librxe-rdmav*.so"))
        line = f"exec timeout {PATIENCE} env LD_PRELOAD={provider} {shlex.join(command)}"
        return ["kernel-peer", "exec", line]

    def has_tcp_listener(self, port):
        tables = in_guest('echo "$(</proc/net/tcp) $(</proc/net/tcp6)"').stdout
        return re.search(rf":{port:04X} 0+:0000 0A", tables)

    def has_rdma_listener(self, port):
        ids = in_guest("rdma resource show cm_id").stdout.splitlines()
        return any("LISTEN" in line and f":{port} " in line for line in ids)


GUEST = Guest("192.0.2.2", "2001:db8::2")
FARWIRE = Host(
    "192.0.2.1",
    "2001:db8::1",
    ["--wire", "roce", "--interface", "wire"],
    os.environ["TEST_LAUNCHER"],
)


def setUpModule():
    if HAS_IPV6:
        add = "ip address add {}/64 dev {} nodad"
        subprocess.run(add.format(FARWIRE.ipv6, "wire").split(), check=True)
        in_guest(add.format(GUEST.ipv6, "eth0")).check_returncode()


class EveryProgram:
    def test_rping_ipv4(self):
        self.check_rping(self.server.ipv4, "-S", "2501")

    @unittest.skipUnless(HAS_IPV6, "this kernel has no IPv6")
    def test_rping_ipv6(self):
        self.check_rping(self.server.ipv6, "-S", "2501")

    def test_pingpong(self):
        for kind, size in (("rc", 4096), ("uc", 4096), ("ud", 1024)):
            with self.subTest(kind):
                self.check_pingpong(kind, "-g", "1", "-e", "-s", str(size), iterations=20)

    def check_every_perftest(self, *options):
        for operation in ("write", "read", "send", "atomic"):
            size = [] if operation == "atomic" else ["-s", "10001"]
            with self.subTest(operation):
                self.check_perftest(f"ib_{operation}_bw", *PERFTEST_OPTIONS, *size, *options)

    def test_perftest(self):
        self.check_every_perftest("-x", "1")

    def test_perftest_through_rdma_cm(self):
        self.check_every_perftest("-R")

    def test_compare_and_swap(self):
        self.check_perftest("ib_atomic_lat", *PERFTEST_OPTIONS, "-x", "1", "-A", "CMP_AND_SWAP")


class FarwireServes(EveryProgram, Pairs):
    server, client = FARWIRE, GUEST


class RxeServes(EveryProgram, Pairs):
    server, client = GUEST, FARWIRE
