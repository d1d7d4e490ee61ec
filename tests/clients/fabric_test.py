"""A network that fails on demand: farwire run --fabric, and farwire fault."""

import json
import os
import select
import signal
import subprocess
import time
from concurrent.futures import ThreadPoolExecutor

from hosts import Host, neighbours
from places import installed
from support import FARWIRE, PATIENCE, PROGRAMS, TestCase, launch

ESTABLISHED, GAVE_UP = "RDMA_CM_EVENT_ESTABLISHED", "transport retry counter exceeded"


class Node:
    """A process of programs/node.c."""

    def __init__(self, test, command):
        pipes = dict(stdin=subprocess.PIPE, stdout=subprocess.PIPE, stderr=subprocess.PIPE)
        self.process = subprocess.Popen(command, text=True, **pipes)
        test.addCleanup(self.end)

    def end(self):
        self.process.kill()
        return self.process.communicate()[1]

    def tell(self, line):
        print(line, file=self.process.stdin, flush=True)

    def has_answered(self, seconds):
        return bool(select.select([self.process.stdout], [], [], seconds)[0])

    def answer(self):
        assert self.has_answered(PATIENCE), self.end()
        return self.process.stdout.readline().strip() or self.end()

    def ask(self, line):
        self.tell(line)
        return self.answer()


class Fabric(TestCase):
    wire = "auto"

    def setUp(self):
        self.folder = self.scratch_folder()
        self.folder.chmod(0o777)
        self.hosts = [Host("127.0.0.1")] * 2
        self.ports = iter(range(7000, 8000))

    def run_on(self, name, *options):
        joined = ["--fabric", self.folder, "--node", name, "--wire", self.wire]
        return [FARWIRE, "run", *joined, "--iwarp-timeout", "2s", *options, "--"]

    def node(self, name, *options, host=0):
        return Node(self, self.hosts[host].plain([*self.run_on(name, *options), PROGRAMS / "node"]))

    def fault(self, words):
        return self.output([FARWIRE, "fault", "--fabric", self.folder, *words.split()])

    def refusal(self, words):
        return self.complaint([FARWIRE, "fault", "--fabric", self.folder, *words.split()], 2)

    def calling(self, client, server, *options, address=None):
        """Gives two new processes, and what the first is told in order to connect."""
        ends, port = (self.node(client, *options), self.node(server, *options, host=1)), next(self.ports)
        self.assertEqual((ends[0].ask("peek"), ends[1].ask(f"listen {port}")), ("0", "listening"))
        ends[1].tell("accept")
        return *ends, f"connect {address or self.hosts[1].ipv4} {port}"

    def pair(self, client="a", server="b", *options, address=None):
        near, far, call = self.calling(client, server, *options, address=address)
        self.assertEqual((near.ask(call), far.answer()), (ESTABLISHED, ESTABLISHED))
        self.assertEqual(near.ask("write 1"), "success")
        return near, far

    def seconds_for(self, action):
        start = time.monotonic()
        action()
        return time.monotonic() - start


class EveryWire:
    def assert_lost(self, node):
        """After the QP's own time, which is 2 s."""
        self.assertGreater(self.seconds_for(lambda: self.assertNotEqual(node.answer(), "success")), 1)

    def test_a_short_partition_loses_nothing_and_spares_other_nodes(self):
        (a, b), (c, _), (also_a, _) = self.pair(), self.pair("c", "b"), self.pair("a", "a")
        self.fault("partition a b")
        a.tell("write 2")
        self.assertEqual((c.ask("write 3"), also_a.ask("write 4")), ("success", "success"))
        self.assertFalse(a.has_answered(0.2))
        self.assertEqual(b.ask("peek"), "1")
        self.fault("heal")
        self.assertEqual((a.answer(), b.ask("peek")), ("success", "2"))

    def test_a_long_one_is_explained_and_holds_for_later_processes(self):
        a, b = self.pair()
        self.fault("partition b")
        a.tell("write 2")
        self.assert_lost(a)
        self.assertEqual(b.ask("peek"), "1")
        self.assertIn("the fabric has a partition between a and b", a.end())
        late, _, call = self.calling("a", "b")
        late.tell(call)
        self.assertFalse(late.has_answered(0.2))
        self.fault("heal b")
        self.assertEqual(late.answer(), ESTABLISHED)

    def test_a_stopped_process_holds_nothing_up_and_resumes_under_the_fault(self):
        a, b = self.pair()
        for node in (a, b):
            node.process.send_signal(signal.SIGSTOP)
            os.waitid(os.P_PID, node.process.pid, os.WSTOPPED)
        self.fault("partition a b --one-way")
        a.tell("write 2")
        for node in (a, b):
            node.process.send_signal(signal.SIGCONT)
        self.assertFalse(a.has_answered(0.2))
        self.assertEqual(b.ask("peek"), "1")

    def test_a_death_is_news_only_after_the_partition(self):
        a, b = self.pair()
        self.fault("partition a b")
        b.end()
        a.tell("event")
        self.assertFalse(a.has_answered(0.2))
        self.fault("heal")
        if self.hosts[0] is self.hosts[1] or self.wire == "iwarp":
            self.assertEqual(a.answer(), "RDMA_CM_EVENT_DISCONNECTED")

    def test_a_delay(self):
        (a, _), (late, _, call) = self.pair(), self.calling("a", "b")
        self.fault("set b delay=100ms")
        self.assertGreater(self.seconds_for(lambda: self.assertEqual(late.ask(call), ESTABLISHED)), 0.2)
        self.assertGreater(self.seconds_for(lambda: self.assertEqual(a.ask("write 2"), "success")), 0.2)
        self.fault("set b none")
        self.assertEqual(a.ask("write 3"), "success")

    def test_a_port_that_is_down_says_so_and_carries_nothing_either_way(self):
        a, b = self.pair("a", "b", "--devices", "2")
        self.fault("port-down b:farwire1")
        self.assertEqual((b.ask("port-event 0"), b.ask("port-event 1")), ("none", "port error"))
        self.assertEqual(a.ask("write 2"), "success")
        self.fault("port-down b")
        a.tell("write 3")
        b.tell("write 4")
        self.assertFalse(a.has_answered(0.2) or b.has_answered(0))
        self.fault("port-up b")
        self.assertEqual((a.answer(), b.answer()), ("success", "success"))
        self.assertEqual([b.ask("port-event 0") for _ in range(3)], ["port error", "port active", "none"])


class Packets(EveryWire):
    def test_one_way_lets_requests_in_and_no_answers_out(self):
        a, b = self.pair()
        self.fault("partition b a --one-way")
        self.assertEqual((a.ask("write 2"), b.ask("peek")), (GAVE_UP, "2"))

    def test_lost_packets_are_counted_and_sent_again(self):
        a, b = self.pair()
        self.fault("set b loss=10%, duplicate=10%, reorder=10%")
        self.assertEqual({a.ask(f"write {number}") for number in range(20)}, {"success"})
        counted = json.loads(self.output([FARWIRE, "stat", "--json", "--node", "b", "--process", "no?e"]))
        self.assertEqual([process["pid"] for process in counted["processes"]], [b.process.pid])
        self.assertGreater(counted["processes"][0]["drops"]["injected"], 0)


class Auto(Packets, Fabric):
    def test_a_process_may_have_faults_of_its_own(self):
        near, far, call = self.calling("a", "b", "--fault", "loss=100%")
        self.assertEqual((near.ask(call), near.ask("write 1"), far.answer()), (ESTABLISHED, GAVE_UP, ESTABLISHED))

    def test_a_long_unreliable_message_arrives(self):
        command = [installed("ibv_uc_pingpong"), "-s", "1048576", "-n", "10", "-r", "4", "-p", "7999"]
        server = self.start([*self.run_on("a"), *command])
        server.wait_until(lambda: self.hosts[0].has_tcp_listener(7999))
        self.assertIn("10 iters", self.output([*self.run_on("b"), *command, "127.0.0.1"]))
        self.assertEqual(server.process.wait(PATIENCE), 0)

    def test_a_datagram_stays_cut_off_when_its_sender_has_ended(self):
        receiver, senders = self.node("a"), [self.node("b"), self.node("c")]
        number = receiver.ask("datagrams")
        self.assertTrue(all(sender.ask("datagrams").isdigit() for sender in senders))
        receiver.process.send_signal(signal.SIGSTOP)
        os.waitid(os.P_PID, receiver.process.pid, os.WSTOPPED)
        self.fault("partition a b")
        for sender in senders:
            self.assertEqual(sender.ask(f"send-datagram {number}"), "success")
            sender.end()
        receiver.process.send_signal(signal.SIGCONT)
        self.assertEqual(receiver.ask("count-datagrams"), "1")


class Shm(Packets, Fabric):
    wire = "shm"


class Roce(Packets, Fabric):
    wire = "roce"


class Iwarp(EveryWire, Fabric):
    wire = "iwarp"

    def test_loss_is_refused(self):
        self.pair()
        self.output([*self.run_on("b", "--wire", "auto"), "true"])
        self.assertIn("the node 'b' uses iWARP", self.refusal("set b delay=1ms,loss=1%"))
        self.assertIn("no faults", self.fault("show"))


class Apart:
    def setUp(self):
        super().setUp()
        self.addCleanup(os.umask, os.umask(0))  # Root gives the commands, and nobody runs the nodes.
        self.hosts = neighbours(self)


class Hosts(Apart, Packets, Fabric):
    pass


class IwarpHosts(Apart, EveryWire, Fabric):
    wire = "iwarp"


class Rails(Fabric):
    def test_the_second_is_the_second_at_both_ends(self):
        for self.wire in ("auto", "roce", "iwarp"):
            with self.subTest(self.wire):
                a, _ = self.pair("a", "b", "--devices", "2", address="127.0.0.2")
                self.fault("port-down a:farwire0")
                self.assertEqual(a.ask("write 2"), "success")
                self.fault("port-down a:farwire1")
                a.tell("write 3")
                self.assertFalse(a.has_answered(0.1))
                self.fault("heal")
                self.assertEqual(a.answer(), "success")


class NewConnections(Fabric):
    def test_they_are_unreachable_on_every_wire(self):
        callers = []
        for self.wire in ("auto", "roce", "iwarp"):
            for name, fault in (("cut", "partition {}"), ("down", "port-down {}:farwire1")):
                node = f"{name}-{self.wire}"
                caller, _, call = self.calling("a", node, "--devices", "2", address="127.0.0.2")
                self.fault(fault.format(node))
                caller.tell(call)
                callers.append(caller)
        self.assertEqual([caller.answer() for caller in callers], ["RDMA_CM_EVENT_UNREACHABLE"] * 6)


class Commands(Fabric):
    def setUp(self):
        super().setUp()
        for name in "abc":
            self.output([*self.run_on(name), "true"])

    def faults(self):
        return [line for line in self.fault("show").splitlines() if not line.startswith("node ")]

    def test_show_gives_the_commands_that_are_in_effect(self):
        for words in ("Partition a b, c", "partition c b --one-way", "set a Delay = 5 ms", "port_down c"):
            self.fault(words)
        shown = ["partition a b", "partition a c", "partition c b --one-way"]
        self.assertEqual(self.faults(), [*shown, "set a Delay = 5 ms", "port-down c:farwire0"])
        self.fault("heal c")
        self.assertEqual(self.faults(), ["partition a b", "set a Delay = 5 ms"])
        self.fault("set a delay=5ms loss=1%")
        self.assertIn("set a delay=5ms,loss=1%", self.faults())

    def test_a_mistake_is_named_and_changes_nothing(self):
        self.fault("partition a")
        for words, cause in (
            ("partition b c,d", "no process has joined as the node 'd'; the nodes are a, b, c"),
            ("partition b b,c", "on two sides"),
            ("partion a b", "'partion' is not valid"),
            ("set b,c los=1%", "'los=1%' is no fault"),
            ("set b qp-error=3", "is for one process's --fault"),
            ("port-down b a:farwire1", "no device 'farwire1'; it has farwire0"),
            ("heal a,d", "'d'"),
            ("show a", "show takes no arguments"),
            ("partition a b --oneway", "unknown option '--oneway'"),
        ):
            with self.subTest(words):
                self.assertIn(cause, self.refusal(words))
                self.assertEqual(self.faults(), ["partition a"])

    def test_commands_at_the_same_time_all_count(self):
        with ThreadPoolExecutor(3) as pool:
            list(pool.map(self.fault, [f"port-down {name}" for name in "abc"]))
        self.assertEqual(len(self.faults()), 3)

    def test_a_port_is_down_for_a_process_that_starts_later(self):
        self.fault("port-down a")
        self.assertIn("PORT_DOWN", self.output([*self.run_on("a"), "ibv_devinfo"]))
        self.assertIn("PORT_ACTIVE", self.output([*self.run_on("b"), "ibv_devinfo"]))

    def test_a_fabric_that_cannot_be_used(self):
        run = [FARWIRE, "run", "--fabric"]
        self.assertIn("need each other", self.complaint([*run, self.folder, "true"], 2))
        self.assertIn("cannot use '/proc/x'", self.complaint([*run, "/proc/x", "--node=a", "true"], 2))
        self.assertIn("is not valid", self.complaint([*run, self.folder, "--node=a,b", "true"], 2))
        self.assertIn("there is no fabric", launch([FARWIRE, "fault", "--fabric=/tmp", "heal"]).stderr)
        (self.folder / "farwire-fabric-9").mkdir()
        self.assertIn("is a farwire-fabric-9", self.refusal("show"))
