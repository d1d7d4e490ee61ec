"""The two ends of a kernel-peer run: Linux in a virtual machine, and farwire outside it."""

import os
import re
import shlex
import subprocess
from pathlib import Path

from hosts import Host
from support import HAS_IPV6, PATIENCE

# The guest's CPU is emulated, so the runs are short.
PERFTEST_OPTIONS = ["-F", "-n", "20"]
# For the variants that CI has no time for.
RUNS_ALL = "TEST_ALL" in os.environ
# Posts that follow one another closely enough to be gathered. On RoCEv2 the Writes go in pieces.
BURSTS = [("send", 8), ("write", 4096), *([("write", 8), ("read", 8)] if RUNS_ALL else [])]
BURST_OPTIONS = ["-F", "-R", "-n", "400", "-t", "100", "-Q", "50"]


def in_guest(script):
    command = ["kernel-peer", "exec", script]
    return subprocess.run(command, capture_output=True, text=True, timeout=PATIENCE)


class Guest(Host):
    is_emulated = True

    def __init__(self, driver):
        super().__init__("192.0.2.2", "2001:db8::2")
        self.driver = driver

    def command(self, command):
        # Every program would otherwise search for and load all of libibverbs's providers. Ending
        # `kernel-peer exec` does not end its command, hence the time limit.
        provider = next(Path("/usr/lib").glob(f"*/libibverbs/lib{self.driver}-rdmav*.so"))
        line = f"exec timeout {PATIENCE} env LD_PRELOAD={provider} {shlex.join(command)}"
        return ["kernel-peer", "exec", line]

    def has_tcp_listener(self, port):
        tables = in_guest('echo "$(</proc/net/tcp) $(</proc/net/tcp6)"').stdout
        return re.search(rf":{port:04X} 0+:0000 0A", tables)

    def has_rdma_listener(self, port):
        ids = in_guest("rdma resource show cm_id").stdout.splitlines()
        return any("LISTEN" in line and f":{port} " in line for line in ids)


def farwire(*options):
    options = [*options, "--interface", "wire"]
    return Host("192.0.2.1", "2001:db8::1", options, os.environ["TEST_LAUNCHER"])


def add_ipv6_addresses():
    if HAS_IPV6:
        add = "ip address add 2001:db8::{}/64 dev {} nodad"
        subprocess.run(add.format(1, "wire").split(), check=True)
        in_guest(add.format(2, "eth0")).check_returncode()
