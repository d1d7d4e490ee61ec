"""Reads from NFS-Ganesha through the gateway on shared memory, beside the same straight by TCP."""

import os
import sys
import tempfile
from functools import partial
from pathlib import Path

from report import Target, print_table
from running import Failed, Machine, started
from speed import HEADER, MEBIBYTE, RATIO, Row, Series, alternate, cells, figure

ROOT = Path(__file__).resolve().parents[2]
SERVERS = ROOT / "build" / "servers"
ROWS = {"nfs-read-1": 1, "nfs-read-8": 8}  # The calls in flight.
ROW = Row("read", MEBIBYTE, "straight by TCP", Target("at least", 0.7, RATIO))
WAYS = [["tcp", "127.0.0.1:2049"], ["rdma", "127.0.0.1:20049"]]


def time_reads(machine: Machine, way: list[str], depth: int, count: int) -> float:
    file = ["127.0.0.1:20048", "/data", "file"]
    command = [machine.program("nfs-load"), *way, *file, "read", str(count), str(depth)]
    return figure(machine.run(command, core_count=2))


def measure(machine: Machine, names: list[str], rounds: int) -> bool:
    table, complete = [], True
    for name in names:
        print(f"Measuring {name}", file=sys.stderr)
        theirs, ours = (Series(partial(time_reads, machine, way, ROWS[name]), 200) for way in WAYS)
        alternate([theirs, ours], rounds)
        table.append([f"1 MiB reads, {ROWS[name]} in flight", *cells(ROW, ours, theirs)[1:]])
        complete &= not ours.failed and not theirs.failed
    print_table("The NFS gateway", HEADER, table)
    return complete


def report(machine: Machine, names: list[str], rounds: int) -> bool:
    """Prints the table. Returns whether every program gave its figure."""
    if os.geteuid() != 0 or not SERVERS.is_dir():
        print(f"Skipping {', '.join(names)}: NFS-Ganesha needs root and Debian", file=sys.stderr)
        return True
    options = ["--wire", "shm", "--listen", WAYS[1][1], "--server", WAYS[0][1]]
    options += ["--allow", "127.0.0.1"]
    with (
        tempfile.TemporaryDirectory() as folder,
        started([f"{ROOT}/tests/storage/ganesha", str(SERVERS), folder], machine.cores) as server,
        started([machine.program("farwire"), "nfs-gateway", *options], machine.cores) as gateway,
    ):
        try:
            server.await_words("NFS SERVER INITIALIZED")
            gateway.await_words("listening on")
        except Failed as failure:
            print(failure, file=sys.stderr)
            return False
        Path(folder, "export", "file").write_bytes(os.urandom(64 * MEBIBYTE))
        return measure(machine, names, rounds)
