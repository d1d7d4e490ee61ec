"""Checked PUTs through the LNet router on iWARP, beside the same through a plain TCP relay."""

import contextlib
import shlex
import sys
from functools import partial

from report import Target, print_table
from running import Command, Machine, started
from speed import HEADER, MEBIBYTE, RATIO, Row, Series, alternate, cells, figure

RDMA_SIDE, TCP_SIDE = "127.0.0.1@o2ib", "127.0.1.1@tcp"
RDMA_NODE, TCP_NODE, RELAYED_NODE = "127.0.0.3@o2ib", "127.0.1.3@tcp", "127.0.0.1@tcp"
RELAY_PORT = "9880"
ROWS = {"lnet-to-tcp": (RDMA_NODE, TCP_NODE), "lnet-to-rdma": (TCP_NODE, RDMA_NODE)}
ROW = Row("put", MEBIBYTE, "through socat", Target("at least", 0.7, RATIO))


def node(machine: Machine, feed: str, nid: str, *port: str) -> Command:
    """`feed` is the shell command that gives it its orders."""
    peer = [machine.program("lnet-peer"), nid, TCP_SIDE if nid.endswith("tcp") else RDMA_SIDE, *port]
    return ["sh", "-c", f"{feed} | {shlex.join(machine.on_farwire(['--wire', 'iwarp'], peer))}"]


def time_puts(machine: Machine, is_relayed: bool, source: str, target: str, count: int) -> float:
    if is_relayed:
        ends = [f"TCP-LISTEN:{RELAY_PORT},bind=127.0.1.3,fork,reuseaddr,nodelay"]
        ends += ["TCP:127.0.1.3:988,lowport,nodelay"]
        middle, ready = ["socat", "-d", "-d", "-b", str(MEBIBYTE), *ends], "listening on"
    else:
        middle = [machine.program("farwire"), "lnet-router", "--wire", "iwarp", "--nid", RDMA_SIDE]
        middle, ready = [*middle, "--nid", TCP_SIDE, "--allow", "127.0.0.0/8"], "routing between"
    receiver = node(machine, "exec >&2; sleep inf", target)
    port = [RELAY_PORT] if is_relayed else []
    sender = node(machine, f"echo put {target} {MEBIBYTE} {count}", source, *port)
    with contextlib.ExitStack() as stack:
        for command, words in ((middle, ready), (receiver, "ready")):
            process = stack.enter_context(started([*machine.enter, *command], machine.cores))
            process.await_words(words)
        output = machine.run(sender, core_count=2)
    return figure(output) / count


def time_apart(machine: Machine, is_relayed: bool, source: str, target: str, count: int) -> float:
    """In a network of its own, which lets any user have the low ports."""
    with machine.in_new_network([]) as inside:
        return time_puts(inside, is_relayed, source, target, count)


def report(machine: Machine, names: list[str], rounds: int) -> bool:
    """Prints the table. Returns whether every program gave its figure."""
    table, complete = [], True
    for name in names:
        print(f"Measuring {name}", file=sys.stderr)
        theirs = Series(partial(time_apart, machine, True, RELAYED_NODE, TCP_NODE), 200)
        ours = Series(partial(time_apart, machine, False, *ROWS[name]), 200)
        alternate([theirs, ours], rounds)
        way = " to ".join(nid.split("@")[1] for nid in ROWS[name])
        table.append([f"1 MiB PUTs, {way}", *cells(ROW, ours, theirs)[1:]])
        complete &= not ours.failed and not theirs.failed
    print_table("The LNet router", HEADER, table)
    return complete
