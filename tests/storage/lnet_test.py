"""farwire lnet-router between scripted nodes, all on loopback."""

import contextlib
import json
import os
import random
import re
import select
import signal
import socket
import struct
import subprocess
from pathlib import Path

from support import PATIENCE, TestCase

LAUNCHER = Path(os.environ["TEST_LAUNCHER"])
PEER = LAUNCHER.with_name("lnet-peer")
RDMA_SIDE, TCP_SIDE = "127.0.0.1@o2ib", "127.0.1.1@tcp"
CLIENT, SERVER = "127.0.0.3@o2ib", "127.0.1.3@tcp"
MIB = 1 << 20
# Around each length at which a driver or the router goes another way.
SIZES = [0, 1, 1023, 1024, 3976, 3977, 4096, 4097, 16384, 65537, MIB - 1, MIB]
ACK, PUT, GET, REPLY = range(4)


def bits_of(nid):
    address, network = nid.split("@")
    driver = {"tcp": 2, "o2ib": 5}[network]
    return driver << 48 | int.from_bytes(socket.inet_aton(address), "big")


class Peer:
    """A process of lnet_peer.cpp."""

    def __init__(self, test, nid):
        router = TCP_SIDE if nid.endswith("tcp") else RDMA_SIDE
        command = [LAUNCHER, "run", "--wire", test.wire, "--", PEER, nid, router]
        pipes = dict(stdin=subprocess.PIPE, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL)
        self.process = subprocess.Popen(command, text=True, **pipes)
        test.addCleanup(self.kill)
        test.assertEqual(self.answer(), "ready")

    def kill(self):
        self.process.kill()
        self.process.communicate()

    def tell(self, line):
        print(line, file=self.process.stdin, flush=True)

    def answer(self):
        assert select.select([self.process.stdout], [], [], PATIENCE)[0]
        return re.sub("^ok .*", "ok", self.process.stdout.readline().strip())

    def ask(self, line):
        self.tell(line)
        return self.answer()


class RawNode:
    """A node of socklnd that shares no code with the router, and can break the rules."""

    def __init__(self, test, address, port=1023):
        self.nid = f"{address}@tcp"
        self.socket = test.enterContext(socket.socket())
        self.socket.settimeout(PATIENCE)
        self.socket.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        self.socket.bind((address, port))
        self.socket.connect((TCP_SIDE.split("@")[0], 988))

    def hello(self, sender=None):
        router, own = bits_of(TCP_SIDE), bits_of(sender or self.nid)
        request = struct.pack("<IIQ", 0xACCE7100, 1, router)
        self.socket.sendall(request + struct.pack("<IIQQI4xQ8xI4x", 0x45726963, 3, own, router, 12345, 7, 1))
        return self

    def read(self, size):
        data = b""
        with contextlib.suppress(ConnectionResetError):
            while len(data) < size and (more := self.socket.recv(size - len(data))):
                data += more
        return data

    def message(self, kind, to, length=0, source=None, cookie=0, wanted=0):
        ends = bits_of(to), bits_of(source or self.nid)
        header = struct.pack("<QQ4I16xQ8xI4x", *ends, 12345, 12345, kind, length, 1 << 63, wanted)
        return struct.pack("<I4xQ8x", 0xC1, cookie) + header


class Routed(TestCase):
    wire = "roce"

    def start_router(self, *options):
        self.counter_file = self.scratch_folder() / "counters"
        command = [LAUNCHER, "lnet-router", "--wire", self.wire, "--counters", self.counter_file]
        # As people type them.
        command += ["--nid", "127.0.0.1@o2ib0", "--nid", "127.0.1.1@TCP", "--allow", "127.0.0.0/22"]
        self.router = self.start([*command, *options])
        self.await_words("routing between")

    def await_words(self, words):
        self.router.wait_until(lambda: words in self.router.output())

    def await_counters(self, condition):
        self.router.wait_until(lambda: condition(json.loads(self.counter_file.read_text())))

    def kibibytes(self, name):
        status = Path(f"/proc/{self.router.process.pid}/status").read_text()
        return int(re.search(rf"{name}:\s+(\d+)", status)[1])

    def assert_routes(self, client, server, sizes=(100, MIB)):
        for size in sizes:
            for verb in ("put", "get"):
                client.tell(f"{verb} {SERVER} {size} 10")
                server.tell(f"{verb} {CLIENT} {size} 10")
                self.assertEqual((client.answer(), server.answer()), ("ok", "ok"), self.router.output())


class Roce(Routed):
    def setUp(self):
        self.start_router("--buffers", "32M")
        self.client, self.server = Peer(self, CLIENT), Peer(self, SERVER)

    def test_every_size_passes_both_ways_at_once(self):
        self.assert_routes(self.client, self.server, SIZES)

    def test_restarted_nodes(self):
        self.assert_routes(self.client, self.server)
        self.client.kill()
        self.client = Peer(self, CLIENT)
        self.assertEqual(self.client.ask(f"get {SERVER} {MIB} 10"), "ok")
        self.server.kill()
        self.await_words(f"a connection to {SERVER} has ended")
        self.client.tell(f"put {SERVER} {MIB} 10")
        self.await_words(f"cannot connect to {SERVER}")
        self.server = Peer(self, SERVER)
        self.assertEqual(self.client.answer(), "ok")
        self.assert_routes(self.client, self.server)

    def test_a_restarted_router(self):
        self.assert_routes(self.client, self.server)
        self.router.process.kill()
        self.router.process.wait()
        self.start_router()
        self.assertEqual(self.server.ask(f"put {CLIENT} {MIB} 10"), "ok")
        self.assert_routes(self.client, self.server)

    def test_a_stopped_node_holds_up_only_its_own_traffic(self):
        slow, sender = Peer(self, "127.0.0.4@o2ib"), Peer(self, "127.0.1.4@tcp")
        self.assertEqual(sender.ask("put 127.0.0.4@o2ib 1 1"), "ok")
        slow.process.send_signal(signal.SIGSTOP)
        sender.tell(f"put 127.0.0.4@o2ib {MIB} 20")
        self.assert_routes(self.client, self.server)
        slow.process.send_signal(signal.SIGCONT)
        self.assertEqual(sender.answer(), "ok")

    def test_ping(self):
        for nid in (RDMA_SIDE, TCP_SIDE):
            found = json.loads(self.output([LAUNCHER, "lnet-ping", "--wire", self.wire, "--json", nid]))
            self.assertEqual(found["nids"], [{"nid": it, "state": "up"} for it in (RDMA_SIDE, TCP_SIDE)])
            self.assertTrue(found["routing"] and found["round_trip_us"] > 0)


class Iwarp(Roce):
    wire = "iwarp"


class Crowd(Routed):
    wire = "iwarp"

    def test_256_rdma_peers_cost_no_more_than_the_stated_memory(self):
        self.start_router("--buffers", "16M")
        _, before = Peer(self, SERVER), self.kibibytes("VmRSS")
        peers = [Peer(self, f"127.0.2.{number}@o2ib") for number in range(256)]
        for verb in ("put", "get"):
            for peer in peers:
                peer.tell(f"{verb} {SERVER} {MIB} 1")
            self.assertEqual({peer.answer() for peer in peers}, {"ok"}, self.router.last_output())
        self.assertLess(self.kibibytes("VmHWM") - before, 16 * 1024 + 256 * 200)

    def test_calls_to_silent_nodes_keep_no_caller_out(self):
        self.start_router()
        _, node = Peer(self, SERVER), RawNode(self, "127.0.1.9").hello()
        for number in range(257):
            address = f"127.0.{2 + number // 256}.{number % 256}"
            self.enterContext(socket.create_server((address, 987)))
            node.socket.sendall(node.message(PUT, f"{address}@o2ib"))
        self.await_words("there are too many connections")
        self.assertEqual(Peer(self, CLIENT).ask(f"put {SERVER} 1 1"), "ok")
        self.assertNotIn("is refused", self.router.output())


class Rules(Routed):
    def test_a_wrong_message_ends_its_connection_and_no_other(self):
        self.start_router()
        client, server = Peer(self, CLIENT), Peer(self, SERVER)
        self.assert_routes(client, server, [100])
        for number, (wrong, cause) in enumerate(
            (
                (dict(kind=PUT, to=CLIENT, source=SERVER), f"claims to be from {SERVER}"),
                (dict(kind=PUT, to=SERVER), "on the sender's own network"),
                (dict(kind=PUT, to=RDMA_SIDE), "the router's NID on another network"),
                (dict(kind=PUT, to=CLIENT, length=MIB + 1), "the limit is 1048576"),
                (dict(kind=GET, to=CLIENT, length=1), "a GET or an ACK has a payload"),
                (dict(kind=9, to=CLIENT), "has the type 9"),
            )
        ):
            node = RawNode(self, f"127.0.2.{number + 1}").hello()
            self.assertEqual(len(node.read(56)), 56)
            node.socket.sendall(node.message(**wrong))
            self.assertEqual(node.read(1), b"")
            self.await_words(cause)
        self.assert_routes(client, server, [100])
        self.assertNotIn(f"connection to {SERVER}", self.router.output())

    def test_who_is_refused(self):
        self.start_router()
        for address, port, sender, cause in (
            ("127.0.9.1", 1023, None, "--allow does not name it"),
            ("127.0.2.1", 1024, None, "its port is above 1023"),
            ("127.0.2.2", 1023, SERVER, f"it calls itself {SERVER}"),
        ):
            self.assertEqual(RawNode(self, address, port).hello(sender).read(1), b"")
            self.await_words(cause)
        Peer(self, "127.0.9.1@o2ib").tell(f"put {SERVER} 1 1")
        self.await_words("127.0.9.1@o2ib is refused: --allow does not name it")

    def test_a_cookie_is_acknowledged(self):
        self.start_router()
        node = RawNode(self, "127.0.2.1").hello()
        node.socket.sendall(node.message(PUT, CLIENT, 16384, cookie=77) + bytes(16384))
        self.assertEqual(node.read(80)[56:], struct.pack("<I12xQ", 0xC0, 77))

    def test_256_peers_cost_no_more_than_the_stated_memory(self):
        self.start_router("--buffers", "16M")
        before, payload = self.kibibytes("VmRSS"), random.Random(1).randbytes(MIB)
        for number in range(256):
            node = RawNode(self, f"127.0.2.{number}").hello()
            node.socket.setsockopt(socket.SOL_SOCKET, socket.SO_SNDBUF, 2 * MIB)
            node.socket.setblocking(False)
            node.socket.send(node.message(PUT, f"127.0.3.{number % 16}@o2ib", MIB) + payload)
        self.await_counters(lambda now: now["connections"] == 256 and now["buffer_bytes"] >= 13 * MIB)
        self.assertLess(self.kibibytes("VmHWM") - before, 16 * 1024 + 256 * 8 + 16 * 256)

    def test_a_caller_past_the_limit_is_refused_until_another_leaves(self):
        self.start_router("--max-connections", "4")
        nodes = [RawNode(self, f"127.0.2.{number}").hello() for number in range(4)]
        self.assertEqual([len(node.read(56)) for node in nodes], [56] * 4)
        self.assertEqual(RawNode(self, "127.0.2.4").read(1), b"")
        self.await_words("127.0.2.4@tcp is refused: there are too many connections")
        nodes[0].socket.close()
        self.await_words("a connection to 127.0.2.0@tcp has ended")
        self.assertEqual(len(RawNode(self, "127.0.2.5").hello().read(56)), 56)

    def test_absent_nodes_cannot_keep_all_buffers(self):
        self.start_router("--buffers", "8M")
        client, _, node = Peer(self, CLIENT), Peer(self, SERVER), RawNode(self, "127.0.2.1").hello()
        for number in range(7):
            node.socket.sendall(node.message(PUT, f"127.0.3.{number}@o2ib", MIB) + bytes(MIB))
        self.await_counters(lambda now: now["forwarded"] == 7)
        self.assertEqual(client.ask(f"put {SERVER} {MIB} 1"), "ok")
        self.await_words("have waited too long")

    def test_it_says_what_it_lacks(self):
        router = [LAUNCHER, "lnet-router", "--nid", RDMA_SIDE]
        self.assertIn("from 2 to 16 networks", self.complaint(router, 2))
        self.assertIn("'1.2.3@tcp' is not valid", self.complaint([*router, "--nid", "1.2.3@tcp"], 2))
        router += ["--nid", TCP_SIDE]
        self.assertIn("--allow must name", self.complaint(router, 2))
        self.assertIn("addresses of IPv4", self.complaint([*router, "--allow", "::1"], 2))
        weak = ["setpriv", "--bounding-set=-net_bind_service", *router, "--allow", "127.0.0.1"]
        self.assertRegex(self.complaint(weak, 1), "(?s)CAP_NET_BIND_SERVICE.*Grant it.*--tcp-port")
        self.assertIn("no answer from 127.0.0.9@tcp", self.complaint([LAUNCHER, "lnet-ping", "127.0.0.9"], 1))

    def test_a_side_is_down_with_its_interface(self):
        for words in ("link add near type veth peer far", "address add 192.0.2.1/24 dev near"):
            self.output(["ip", *words.split()])
        self.addCleanup(self.output, ["ip", "link", "delete", "near"])
        self.start_router("--nid", "192.0.2.1@tcp1")
        self.await_words("192.0.2.1@tcp1 is down, as its interface is")
        self.assertIn("  192.0.2.1@tcp1 down\n", self.output([LAUNCHER, "lnet-ping", TCP_SIDE]))
