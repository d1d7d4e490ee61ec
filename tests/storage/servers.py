"""NFS-Ganesha, the gateway and tgtd, each for as long as a test wants it."""

import json
import os
import subprocess
from pathlib import Path

from hosts import Host
from support import TestCase, launch

LAUNCHER = Path(os.environ["TEST_LAUNCHER"])
SERVERS = Path(os.environ["TEST_SERVERS"])
HERE = Host("127.0.0.1")
TARGET, INITIATOR = "iqn.2026-12.org.example:disk", "iqn.2026-12.org.example:client"
MIB = 1 << 20


class Servers(TestCase):
    def setUp(self):
        self.folder = self.scratch_folder()
        self.export = self.folder / "export"

    def start_ganesha(self, *clients):
        script = Path(__file__).with_name("ganesha")
        ganesha = self.start([script, SERVERS, self.folder, *clients])
        ganesha.wait_until(lambda: "NFS SERVER INITIALIZED" in ganesha.output())
        return ganesha

    def kill(self, server, port):
        server.process.kill()
        server.process.wait()
        self.start(["cat"]).wait_until(lambda: not HERE.has_tcp_listener(port))

    def start_gateway(self, address, *options, server="127.0.0.1:2049"):
        counters = ["--counters", self.folder / "counters.json"]
        places = ["--listen", f"{address}:20049", "--server", server, "--allow", f"{address}/24"]
        gateway = self.start([LAUNCHER, "nfs-gateway", *places, *counters, *options])
        gateway.wait_until(lambda: "listening on" in gateway.output())
        return gateway

    def counters(self):
        return json.loads((self.folder / "counters.json").read_text())

    def stop_gateway(self, gateway):
        """Returns its last counters."""
        gateway.process.terminate()
        self.assertEqual(gateway.process.wait(10), 0, gateway.output())
        return self.counters()

    def start_tgtd(self, host, size):
        """Serves a new disk by the commands of docs/storage.md, and returns its file."""
        disk = self.folder / "disk.img"
        with disk.open("wb") as file:
            file.truncate(size)
        socket = f"TGT_IPC_SOCKET={self.folder}/tgtd"
        options = ["-f", "--iser", "pool_sz_mb=128", "--iscsi", "portal=127.0.0.1:3261"]
        daemon = [SERVERS / "usr/sbin/tgtd", *options]
        tgtd = self.start(host.command(["env", socket, *daemon]))
        manage = ["env", socket, SERVERS / "usr/sbin/tgtadm", "--lld", "iser", "--op"]
        tgtd.wait_until(lambda: launch([*manage, "show", "--mode", "target"]).returncode == 0)
        for words in (
            f"new --mode target -T {TARGET}",
            f"new --mode logicalunit --lun 1 -b {disk}",
            "bind --mode target -I ALL",
            f"bind --mode target -Q {INITIATOR}",
        ):
            subprocess.run([*manage, *words.split(), "--tid", "1"], check=True)
        return disk
