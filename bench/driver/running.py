"""Runs programs on chosen cores, each within a time limit."""

import contextlib
import copy
import os
import re
import shlex
import signal
import subprocess
import tempfile
import time
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import IO

Command = Sequence[str]

TIME_LIMIT_SECONDS = 60
TCP_LISTEN = "0A"
LINK = "eth0"


class Failed(Exception):
    """A program gave no figure."""


@dataclass(frozen=True)
class Process:
    command: Command
    handle: "subprocess.Popen[bytes]"
    stdout: IO[str]
    stderr: IO[str]

    def failure(self, problem: str) -> Failed:
        self.stderr.seek(0)
        return Failed(f"{shlex.join(self.command)}: {problem}\n{self.stderr.read()}".strip())

    def await_words(self, words: str) -> None:
        """On its standard error."""
        deadline = time.monotonic() + TIME_LIMIT_SECONDS
        while words.encode() not in os.pread(self.stderr.fileno(), 1 << 20, 0):
            if self.handle.poll() is not None or time.monotonic() > deadline:
                raise self.failure(f"never said '{words}'")
            time.sleep(0.005)

    def finish(self) -> str:
        """Waits for a clean exit and returns the standard output."""
        try:
            status = self.handle.wait(TIME_LIMIT_SECONDS)
        except subprocess.TimeoutExpired:
            raise self.failure(f"still running after {TIME_LIMIT_SECONDS} s") from None
        if status != 0:
            raise self.failure(f"exit status {status}")
        self.stdout.seek(0)
        return self.stdout.read()


@contextlib.contextmanager
def started(command: Command, cores: Sequence[int]) -> Iterator[Process]:
    """Starts a program, and kills it with its children if it outlasts the block."""
    pinned = ["taskset", "--cpu-list", ",".join(map(str, cores)), *command]
    with (
        tempfile.TemporaryFile("w+", errors="replace") as stdout,
        tempfile.TemporaryFile("w+", errors="replace") as stderr,
        subprocess.Popen(pinned, stdout=stdout, stderr=stderr, start_new_session=True) as handle,
    ):
        try:
            yield Process(command, handle, stdout, stderr)
        finally:
            if handle.poll() is None:
                os.killpg(handle.pid, signal.SIGKILL)


def is_listening(pid: int, port: int) -> bool:
    """Whether anything listens in the network namespace of a process."""
    for table in Path(f"/proc/{pid}/net").glob("tcp*"):
        for line in table.read_text().splitlines()[1:]:
            _, local, _, state, *_ = line.split()
            if state == TCP_LISTEN and local.endswith(f":{port:04X}"):
                return True
    # The listeners of rdma_cm are named in host/port_claim.cpp.
    sockets = Path(f"/proc/{pid}/net/unix").read_text()
    return re.search(rf" 00010000 .* @farwire/port/\w+/{port}/", sockets) is not None


class Machine:
    """A build of farwire, and the two cores that everything runs on."""

    def __init__(self, build: Path, cores: Sequence[int]) -> None:
        self.build = build
        self.cores = cores
        self.last_port = 20000
        self.enter: Command = []  # Leads into the network namespace of `resident`.
        self.resident = os.getpid()
        self.far: Machine = self  # Where servers run.
        self.address = "127.0.0.1"

    @contextlib.contextmanager
    def in_new_network(self, preparations: Sequence[Command]) -> Iterator["Machine"]:
        """The same machine in a namespace that has loopback alone, once the commands have run."""
        # The user namespace gives an ordinary user the right to prepare the network.
        user = [] if self.enter else ["--map-root-user"]
        # UCX finds its interfaces in /sys. Containers that mask parts of it refuse the mount.
        script = "mount --no-mtab -t sysfs sysfs /sys 2>/dev/null; echo; exec cat"
        holding = [*self.enter, "unshare", *user, "--net", "--mount", "sh", "-c", script]
        with subprocess.Popen(holding, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as holder:
            if holder.stdout is None or not holder.stdout.readline():
                raise Failed("cannot create a network namespace")
            inside = copy.copy(self)
            inside.resident = holder.pid
            inside.far = inside
            inside.enter = [*inside.enter_network(), "--user", "--preserve-credentials"]
            inside.prepare(["ip", "link", "set", "dev", "lo", "up"], *preparations)
            yield inside

    @contextlib.contextmanager
    def with_far_host(self, round_trip_us: int) -> Iterator["Machine"]:
        """Two namespaces and a link with an MTU of 1500: a veth, or a relay that delays packets."""
        with contextlib.ExitStack() as stack:
            near = stack.enter_context(self.in_new_network([]))
            far = near.far = stack.enter_context(near.in_new_network([]))
            near.enter = [*near.enter, "env", f"FAR_NAMESPACE={far.namespace()}"]
            if round_trip_us:
                relay = [*near.enter, self.program("bench-delay"), LINK, str(round_trip_us // 2)]
                stack.enter_context(started(relay, self.cores)).await_words("ready")
            else:
                peer = f"peer name {LINK} index 8 netns {far.resident}"
                near.prepare(f"ip link add name {LINK} index 7 type veth {peer}".split())
            for number, host in enumerate((near, far), 1):
                host.address = f"192.0.2.{number}"
                host.prepare(
                    f"ip address add {host.address}/24 dev {LINK}".split(),
                    f"ip link set dev {LINK} up".split(),
                )
            yield near

    def enter_network(self) -> Command:
        return ["nsenter", f"--target={self.resident}", "--net", "--mount", "--wd"]

    def namespace(self) -> str:
        return f"/proc/{self.resident}/ns/net"

    def prepare(self, *commands: Command) -> None:
        for command in commands:
            self.run(["env", f"PATH={os.environ['PATH']}:/usr/sbin:/sbin", *command], core_count=2)

    def program(self, name: str) -> str:
        return str(self.build / "bin" / name)

    def on_farwire(self, options: Command, command: Command) -> Command:
        return [self.program("farwire"), "run", *options, "--", *command]

    def run(self, command: Command, core_count: int) -> str:
        with started([*self.enter, *command], self.cores[:core_count]) as process:
            return process.finish()

    def run_pair(self, command: Command, address_option: Command = ()) -> str:
        """Runs a server and its client on a core each, and returns the client's output."""
        self.last_port += 1
        command = [*command, "-p", str(self.last_port)]
        with started([*self.far.enter, *command], self.cores[1:]) as server:
            deadline = time.monotonic() + TIME_LIMIT_SECONDS
            while not is_listening(self.far.resident, self.last_port):
                if server.handle.poll() is not None or time.monotonic() > deadline:
                    raise server.failure("never listened")
                time.sleep(0.005)
            output = self.run([*command, *address_option, self.far.address], core_count=1)
            server.finish()
            return output
