"""The tools with which people look for RDMA and watch it, unmodified."""

import json
import os
import re
import shutil
import stat
import sys
import unittest

from hosts import Host
from pairs import Pairs
from support import FARWIRE, INTERFACE, IPV4, PROGRAMS, RUN, TestCase, launch

PORT = "/sys/class/infiniband/farwire0/ports/1"
TWO_DEVICES = [FARWIRE, "run", "--devices", "2"]


@unittest.skipUnless(shutil.which("ibstat"), "infiniband-diags is not installed")
class Diagnostics(TestCase):
    def test_ibstat_and_ibstatus_show_each_device(self):
        for tool, name, state in (
            ("ibstat", r"CA '(\w+)'", "State: Active"),
            ("ibstatus", r"device '(\w+)'", "4: ACTIVE"),
        ):
            with self.subTest(tool):
                text = self.output([*TWO_DEVICES, tool])
                self.assertEqual(re.findall(name, text), ["farwire0", "farwire1"])
                self.assertEqual(text.count(state), 2)

    def test_a_tool_that_needs_a_subnet_manager_is_told_that_there_is_none(self):
        result = launch([*RUN, "sminfo"])
        self.assertNotEqual(result.returncode, 0)
        self.assertIn("subnet manager", result.stderr)


class Iproute(TestCase):
    def test_links(self):
        links = json.loads(self.output([*TWO_DEVICES, "rdma", "--json", "link"]))
        self.assertEqual(
            [(link["ifname"], link["state"], link["netdev"]) for link in links],
            [("farwire0", "ACTIVE", INTERFACE), ("farwire1", "ACTIVE", INTERFACE)],
        )

    def test_one_device(self):
        text = self.output([*TWO_DEVICES, "--wire", "iwarp", "rdma", "dev", "show", "farwire1"])
        self.assertRegex(text, r"^1: farwire1: node_type rnic .*\n$")

    def test_other_netlink_is_left_alone(self):
        self.assertIn(INTERFACE, self.output([*RUN, "ip", "link"]))


class Counters(Pairs):
    def test_they_agree_with_what_perftest_moved(self):
        for wire in ("shm", "roce", "iwarp"):
            with self.subTest(wire):
                options = ("--wire", wire, "--keep-counters", self.scratch_folder())
                self.server = self.client = host = Host(IPV4, options=options)
                self.check_perftest("ib_write_bw", "-R", "-s", "65536", "-n", "100")
                files = [f"{PORT}/counters/port_{way}_data" for way in ("xmit", "rcv")]
                for words in self.output(host.command(["cat", *files])).split():
                    # perftest also sends its parameters this way.
                    self.assertAlmostEqual(int(words) * 4, 100 * 65536, delta=8192)


class Launcher(TestCase):
    def test_memlock_is_the_limit_that_programs_read(self):
        read = "import resource; print(resource.getrlimit(resource.RLIMIT_MEMLOCK)[0])"
        for typed, limit in (("unlimited", -1), ("64M", 64 << 20), ("1GiB", 1 << 30)):
            with self.subTest(typed):
                command = [FARWIRE, "run", "--memlock", typed, sys.executable, "-c", read]
                self.assertEqual(int(self.output(command)), limit)

    def test_a_static_command_runs_with_a_warning(self):
        result = launch([*RUN, "/sbin/ldconfig", "--version"])
        self.assertEqual(result.returncode, 0)
        self.assertIn("statically linked", result.stderr)

    def test_so_does_a_set_user_id_command(self):
        status = os.stat("/bin/mount")
        if not status.st_mode & stat.S_ISUID or status.st_uid == os.getuid():
            self.skipTest("mount is not set-user-ID for this user")
        result = launch([*RUN, "/bin/mount", "--version"])
        self.assertEqual(result.returncode, 0)
        self.assertIn("set-user-ID", result.stderr)

    def test_strict_applies_memlock(self):
        for limit, is_enough in (("4K", False), ("unlimited", True)):
            with self.subTest(limit):
                result = launch([FARWIRE, "run", "--strict", "--memlock", limit, PROGRAMS / "transfer"])
                self.assertEqual(result.returncode == 0, is_enough, result.stderr)
                self.assertEqual("RLIMIT_MEMLOCK is 4096" in result.stderr, not is_enough)

    def test_dlopen_still_follows_its_callers_run_path(self):
        self.assertEqual(self.output([*RUN, PROGRAMS / "load-plug-in"]), "")
