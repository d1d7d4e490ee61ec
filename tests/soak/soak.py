"""Checked traffic on every wire, with random kills, stops, loss and reconnection.

Each wire has two servers and two clients, and each client visits both servers in turn. One server
and one client are killed over and over. The other two are only ever stopped for a while: they must
never lose each other, and their memory, descriptors and threads must stay level.
"""

import argparse
import os
import random
import signal
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from statistics import median

FAR = ["nsenter", f"--net={os.environ['FAR_NAMESPACE']}"]
FAR_DESCRIPTOR = int(os.environ["FAR_NAMESPACE"].rpartition("/")[2])
# The variables, and whether the servers are on the other host.
WIRES = {
    "shm map": ({"FARWIRE_WIRE": "shm"}, False),
    "shm copy": ({"FARWIRE_WIRE": "shm", "FARWIRE_SHM_TIER": "copy"}, False),
    "shm ring": ({"FARWIRE_WIRE": "shm", "FARWIRE_SHM_TIER": "ring"}, False),
    "roce": ({"FARWIRE_WIRE": "auto", "FARWIRE_FAULT": "reorder=1%,duplicate=1%"}, True),
    "iwarp": ({"FARWIRE_WIRE": "iwarp"}, True),
}
# How much the median of the last quarter may exceed that of the second.
ALLOWANCES = {"KiB": 2048, "descriptors": 4, "threads": 2, "mappings": 16}


class Worker:
    def __init__(self, command, variables, log):
        self.command, self.variables, self.log = command, variables, log
        self.samples = []
        self.resumes_at = None
        self.start()

    def start(self):
        command = [str(random.getrandbits(32)) if it == "SEED" else it for it in self.command]
        with self.log.open("a") as log:
            self.process = subprocess.Popen(
                command,
                env=os.environ | self.variables,
                stdout=log,
                stderr=log,
                pass_fds=[FAR_DESCRIPTOR],
            )

    def kill(self):
        self.process.kill()
        self.process.wait()
        self.resumes_at = None

    def stop_for(self, seconds):
        if self.resumes_at is None:
            self.process.send_signal(signal.SIGSTOP)
            self.resumes_at = time.monotonic() + seconds

    def tend(self):
        if self.process.poll() is not None:
            sys.exit(f"{self.log.stem} ended with {self.process.returncode}:\n{self.lines()[-10:]}")
        if self.resumes_at is not None and time.monotonic() >= self.resumes_at:
            self.process.send_signal(signal.SIGCONT)
            self.resumes_at = None

    def sample(self):
        folder = Path(f"/proc/{self.process.pid}")
        status = dict(line.split(":", 1) for line in (folder / "status").read_text().splitlines())
        self.samples.append(
            {
                "KiB": sum(int(status[kind].split()[0]) for kind in ("RssAnon", "RssShmem")),
                "descriptors": len(os.listdir(folder / "fd")),
                "threads": int(status["Threads"]),
                "mappings": (folder / "maps").read_text().count("\n"),
            }
        )

    def levels(self, measure):
        """In the second quarter of the run, and in the last."""
        values, quarter = [sample[measure] for sample in self.samples], len(self.samples) // 4
        return median(values[quarter : 2 * quarter]), median(values[-quarter:])

    def lines(self, start=""):
        lines = self.log.read_text(errors="replace").splitlines()
        return [line for line in lines if line.startswith(start)]


class Wire:
    def __init__(self, name, port, options, folder):
        variables, is_far = WIRES[name]
        self.name = name
        self.addresses = [f"192.0.2.{2 if is_far else 1}:{port + n}" for n in range(2)]

        def worker(role, *words, host=()):
            return Worker([*host, options.worker, *words], variables, folder / f"{name} {role}.log")

        host = FAR if is_far else ()
        self.servers = [
            worker(f"server {n}", "serve", address, host=host)
            for n, address in enumerate(self.addresses)
        ]
        time.sleep(0.5)
        visit = ["visit", "SEED", str(options.pause), *self.addresses]
        self.clients = [worker(f"client {n}", *visit) for n in range(2)]
        self.steady, self.victims = zip(self.servers, self.clients)
        self.visits_by_then = 0

    def visits(self):
        return len(self.clients[0].lines(f"verified {self.addresses[0]}"))

    def report(self):
        """Prints its figures, and returns what is wrong."""
        visits = [line for client in self.clients for line in client.lines("verified")]
        mebibytes = sum(int(line.split()[2]) for line in visits) >> 20
        losses = sum(len(client.lines("lost")) for client in self.clients)
        print(f"{self.name}: {len(visits):,} visits and {mebibytes:,} MiB verified; {losses:,} lost")
        problems = self.clients[0].lines(f"lost {self.addresses[0]}")[:5]
        if self.visits() == self.visits_by_then:
            problems.append("the steady client has finished no visit in the last quarter")
        for role, worker in zip(("server", "client"), self.steady):
            levels = {measure: worker.levels(measure) for measure in ALLOWANCES}
            print(f"  {role}:", ", ".join(f"{a:g} to {b:g} {it}" for it, (a, b) in levels.items()))
            grown = [it for it, (a, b) in levels.items() if b > a + ALLOWANCES[it]]
            problems += [f"the {role} has more {measure}" for measure in grown]
        return [f"{self.name}: {problem}" for problem in problems]


def lose_tcp_segments():
    """The namespaces already lose RoCEv2's packets."""
    rule = "add rule inet loss input meta l4proto tcp numgen random mod 1000 < 5 drop"
    for host in ((), FAR):
        subprocess.run([*host, "nft", rule], check=True, pass_fds=[FAR_DESCRIPTOR])


def torment(wires, seconds):
    """Returns how many kills and stops there were."""
    workers = [worker for wire in wires for worker in (*wire.steady, *wire.victims)]
    kills = stops = 0
    start = time.monotonic()
    while (elapsed := time.monotonic() - start) < seconds:
        time.sleep(0.2)
        for worker in workers:
            worker.tend()
        wire, chance = random.choice(wires), random.random()
        if chance < 0.15:
            victim = random.choice(wire.victims)
            victim.kill()
            victim.start()
            kills += 1
        elif chance < 0.3:
            random.choice([*wire.steady, *wire.victims]).stop_for(random.uniform(0, 2))
            stops += 1
        for worker in wire.steady:
            worker.sample()
        if elapsed > seconds * 0.75 and wire.visits_by_then == 0:
            wire.visits_by_then = wire.visits()
    return kills, stops


def main():
    parser = argparse.ArgumentParser(prog="scripts/soak", description=__doc__)
    parser.add_argument("worker", help=argparse.SUPPRESS)
    parser.add_argument("--minutes", type=float, default=60, help="default %(default)s")
    parser.add_argument("--seed", type=int, default=1, help="default %(default)s")
    parser.add_argument("--pause", type=int, default=100, help="ms between bursts; default 100")
    options = parser.parse_args()
    # On RoCEv2 a client can wait ten seconds for a killed server, which a shorter run would fail.
    if not 2 <= options.minutes <= 7 * 24 * 60 or options.pause < 0:
        parser.error("it runs from two minutes to a week, with a pause of 0 or more")
    random.seed(options.seed)
    signal.signal(signal.SIGTERM, lambda number, _: sys.exit(128 + number))
    os.environ["PATH"] += ":/usr/sbin:/sbin"
    lose_tcp_segments()

    folder, wires = Path(tempfile.mkdtemp(prefix="farwire-soak.")), []
    print(f"The logs are in {folder}", flush=True)
    try:
        for number, name in enumerate(WIRES):
            wires.append(Wire(name, 7000 + 10 * number, options, folder))
        kills, stops = torment(wires, options.minutes * 60)
    finally:
        # The clients go first, or they would report the end as a loss.
        for worker in [it for wire in wires for it in (*wire.clients, *wire.servers)]:
            worker.kill()
    print(f"{options.minutes:g} minutes, {kills:,} kills, {stops:,} stops")
    if problems := [problem for wire in wires for problem in wire.report()]:
        sys.exit("\n".join(["FAILED", *problems]))
    print("Clean")


if __name__ == "__main__":
    main()
