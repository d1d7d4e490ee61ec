"""Runs a test in several places, and shows from farwire's counters which wire its bytes took."""

import json
import shutil
import unittest
from collections import Counter

from hosts import neighbours
from pairs import Pairs
from support import FARWIRE, PROGRAMS, launch

# For each place: the launcher's --wire, the wire that must carry the bytes, and how many hosts.
PLACES = {
    "auto": ("auto", "shm", 1),
    "checked": ("auto", "shm", 1),
    "shm": ("shm", "shm", 1),
    "roce": ("roce", "roce", 1),
    "iwarp": ("iwarp", "iwarp", 1),
    "hosts": ("auto", "roce", 2),
}
KIB, MIB = 1 << 10, 1 << 20


def on(*places):
    """Makes a test of a method for each place: test_x becomes test_x_on_auto, and so on."""

    def mark(method):
        method.places = places
        return method

    return mark


def installed(program):
    if shutil.which(program) is None:
        raise unittest.SkipTest(f"{program} is not installed")
    return program


def built(program):
    if not (PROGRAMS / program).exists():
        raise unittest.SkipTest(f"the library for {program} was not there to build it with")
    return PROGRAMS / program


def kept_counters(folder, launcher=FARWIRE):
    """What the processes that left counters in `folder` did: (wire, operation, unit) to a sum."""
    output = launch([launcher, "stat", "--json", "--from", folder]).stdout
    processes = json.loads(output)["processes"]
    sums = Counter()
    for process in processes:
        wires = process["wires"]
        paths = [*(("shm", tier) for tier in wires.pop("shm").values()), *wires.items()]
        for wire, operations in paths:
            for operation, numbers in operations.items():
                sums.update({(wire, operation, unit): count for unit, count in numbers.items()})
    return sums


class Placed(Pairs):
    """Each test has hosts of its own, in `server` and `client`, which may be the same."""

    def __init_subclass__(cls):
        super().__init_subclass__()
        for name, method in list(vars(cls).items()):
            if hasattr(method, "places"):
                delattr(cls, name)
                for place in method.places:
                    setattr(cls, f"{name}_on_{place}", cls.placed(method, place))

    @staticmethod
    def placed(method, place):
        def test(self):
            option, self.wire, host_count = PLACES[place]
            self.place = place
            self.folder = self.scratch_folder()
            self.folder.chmod(0o777)
            checks = ["--check", "--strict"] if place == "checked" else []
            hosts = neighbours(self, ["--wire", option, "--keep-counters", self.folder, *checks])
            self.client, self.server = hosts[0], hosts[host_count - 1]
            if checks:
                self.client.lift_lock_limit()
            method(self)

        return test

    def assert_carried(self, total=0, **least_bytes):
        """That the place's wire took at least so many bytes in all, and by each operation."""
        sums = kept_counters(self.folder)
        moved = {name: sums[self.wire, name, "bytes"] for name in ("send", "write", "read", "atomic")}
        self.assertGreaterEqual(sum(moved.values()), total, +sums)
        for name, least in least_bytes.items():
            self.assertGreaterEqual(sums[self.wire, name, "bytes"], least, f"{name}: {+sums}")
