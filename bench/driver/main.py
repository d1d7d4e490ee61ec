"""Measures farwire's speed and costs against its targets, and prints medians of several rounds.

The exit status is 1 if a program gave no figure; a missed target only shows in the table.
"""

import argparse
import os
import signal
import subprocess
import sys
from collections.abc import Callable, Sequence
from pathlib import Path

import api
import checking
import lnet
import matches
import networks
import ordinary
import parallel
import plots
import posting
import resources
import roce
import rsockets
import scaling
import speed
import storage
from running import Machine

ROOT = Path(__file__).resolve().parents[2]
MATCHES = {
    "--wire roce": roce.ROWS,
    "--wire iwarp": networks.on_loopback(networks.IWARP),
    networks.HOSTS_TITLE: networks.HOSTS,
    networks.FAR_TITLE: networks.FAR,
    posting.TITLE: posting.ROWS,
    checking.TITLE: checking.ROWS,
    rsockets.TITLE: rsockets.ROWS,
    parallel.TITLE: parallel.ROWS,
}
ROWS = [
    *ordinary.ROWS,
    *speed.ROWS,
    *(name for rows in MATCHES.values() for name in rows),
    *(name for table in (api, storage, lnet, resources, scaling) for name in table.ROWS),
]
TIERS = ["auto", "map", "copy", "ring"]


def list_of(choices: Sequence[str]) -> Callable[[str], list[str]]:
    def parse(text: str) -> list[str]:
        names = list(dict.fromkeys(text.split(",")))
        if not set(names) <= set(choices):
            raise argparse.ArgumentTypeError(f"choose from {', '.join(choices)}")
        return names

    return parse


def parse_options() -> argparse.Namespace:
    cores = [str(core) for core in sorted(os.sched_getaffinity(0))]
    parser = argparse.ArgumentParser(prog="scripts/bench", description=__doc__)
    add = parser.add_argument
    add("--rows", type=list_of(ROWS), default=ROWS, help=f"some of {', '.join(ROWS)}; default all")
    add(
        "--tiers",
        type=list_of(TIERS),
        default="map,ring",
        help=f"for the speed rows, some of {', '.join(TIERS)}; default %(default)s",
    )
    add("--rounds", type=int, default=5, help="default %(default)s")
    add("--cores", type=list_of(cores), default=cores[:2], help="two; default the first two")
    add("--build", type=Path, help="a folder that is built already; default: build build/dev")
    add("--plots", type=Path, metavar="FOLDER", help="draw the plots there, in place of the tables")
    options = parser.parse_args()
    if options.plots and not options.plots.is_dir():
        parser.error(f"--plots: {options.plots} is not a folder")
    if options.rounds < 1:
        parser.error("--rounds must be at least 1")
    if len(options.cores) != 2:
        parser.error("this needs exactly two cores")
    return options


def build_dev_preset() -> Path:
    for step in (["--preset", "dev"], ["--build", "--preset", "dev"]):
        if subprocess.run(["cmake", *step], cwd=ROOT, stdout=sys.stderr, check=False).returncode:
            sys.exit("the build failed")
    return ROOT / "build" / "dev"


def main() -> int:
    options = parse_options()
    signal.signal(signal.SIGTERM, lambda number, _: sys.exit(128 + number))  # Ends our children.
    for name in [name for name in os.environ if name.startswith(("FARWIRE_", "UCX_"))]:
        del os.environ[name]

    machine = Machine(options.build or build_dev_preset(), [int(core) for core in options.cores])
    if options.plots:
        return 0 if plots.make(machine, options.plots, options.rounds) else 1
    complete = True
    if chosen := {name: ordinary.ROWS[name] for name in options.rows if name in ordinary.ROWS}:
        complete &= matches.report(machine, ordinary.TITLE, chosen, options.rounds)
    if names := [name for name in options.rows if name in speed.ROWS]:
        complete &= speed.report(machine, names, options.tiers, options.rounds)
    for title, rows in MATCHES.items():
        if chosen := {name: rows[name] for name in options.rows if name in rows}:
            complete &= matches.report(machine, title, chosen, options.rounds)
    for known, report in (
        (api.ROWS.keys(), api.report),
        (storage.ROWS.keys(), storage.report),
        (lnet.ROWS.keys(), lnet.report),
        (resources.ROWS.keys(), resources.report),
        (scaling.ROWS.keys(), scaling.report),
    ):
        if names := [name for name in options.rows if name in known]:
            complete &= report(machine, names, options.rounds)
    return 0 if complete else 1


if __name__ == "__main__":
    sys.exit(main())
