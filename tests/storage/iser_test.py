"""Debian's tgtd and libiscsi, unmodified, both on farwire."""

import array
import unittest

import places
from hosts import neighbours
from servers import INITIATOR, LAUNCHER, MIB, TARGET, Servers
from support import launch

VERIFY = LAUNCHER.with_name("iser-verify")


@unittest.skipUnless(VERIFY.exists(), "libiscsi was not there to build the initiator with")
class Iser(Servers):
    def check(self, place):
        option, wire, host_count = places.PLACES[place]
        kept = self.folder / "counters"
        hosts = neighbours(self, ["--wire", option, "--keep-counters", kept])
        for host in hosts:
            host.launcher, host.user = LAUNCHER, []
        client, server = hosts[0], hosts[host_count - 1]
        disk = self.start_tgtd(server, 8 * MIB)

        url = f"iser://{server.ipv4}/{TARGET}/1"
        result = launch(client.command([VERIFY, INITIATOR, url, "16384"]))
        self.assertEqual(result.stdout, "verified 16384 blocks\n", result.stderr)
        self.assertTrue(disk.read_bytes() == array.array("I", range(2 * MIB)).tobytes())
        moved = places.kept_counters(kept, LAUNCHER)
        self.assertGreaterEqual(moved[wire, "write", "bytes"], 8 * MIB)
        self.assertGreaterEqual(moved[wire, "read", "bytes"], 4 * MIB)

    def test_shm(self):
        self.check("shm")

    def test_roce(self):
        self.check("roce")

    def test_iwarp(self):
        self.check("iwarp")

    def test_between_hosts(self):
        self.check("hosts")
