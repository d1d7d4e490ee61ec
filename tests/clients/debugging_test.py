"""Faults on demand, captures, live counters, and the options for CI."""

import json
import re
import shutil
import signal
import struct
import time
import unittest

from hosts import Host
from pairs import RPING_PORT, Pairs
from support import FARWIRE, IPV4, PROGRAMS, TestCase, launch

WIRES = ("shm", "roce", "iwarp")
TRAFFIC = PROGRAMS / "traffic"
WRONG = [PROGRAMS / "mistakes", "stale_rkey", "wrong"]


def under(*options):
    return [FARWIRE, "run", *options, "--"]


class Reported(TestCase):
    def reported(self, options, *command):
        """The result of a command, and its report."""
        path = self.scratch_folder() / "report.json"
        result = launch([*under("--report", path, *options), *command])
        return result, json.loads(path.read_text())


class Faults(Reported):
    def outcome(self, wire, fault):
        result = launch([*under("--wire", wire, "--fault", fault), TRAFFIC, "5"])
        self.assertEqual(result.returncode, 0, result.stderr)
        self.assertIn("--fault: ", result.stderr)
        return result.stdout

    def on_every_wire(self, fault, *lines):
        for wire in WIRES:
            with self.subTest(wire):
                outcome = self.outcome(wire, fault)
                for line in lines:
                    self.assertIn(f"{line}\n", outcome)

    def test_a_qp_error(self):
        self.on_every_wire("qp-error=6", "status: transport retry counter exceeded", "succeeded: 6")

    def test_a_disconnect(self):
        self.on_every_wire(" Disconnect = 3 ", "succeeded: 3", "event: RDMA_CM_EVENT_DISCONNECTED")

    def test_a_connection_outlives_a_short_outage(self):
        events = "event: port error\nevent: port active"
        self.on_every_wire("port-down=2, port-up=50 ms", "succeeded: 20", events)

    def test_a_connection_does_not_outlive_a_long_outage(self):
        self.on_every_wire("port-down=2,port-up=1h", "succeeded: 2", "event: port error")

    def test_nor_under_strict(self):
        launcher = under("--strict", "--fault=port-down=2,port-up=1h")
        self.assertIn("retry counter exceeded", launch([*launcher, TRAFFIC, "5"]).stdout)

    def test_a_fatal_error(self):
        self.on_every_wire("device-fatal=4", "succeeded: 4", "event: local catastrophic error")

    def test_a_failing_post(self):
        self.on_every_wire("fail=ibv_post_send:8", "post: ENOMEM", "succeeded: 7")

    def test_a_failing_registration(self):
        text = self.complaint([*under("--fault", "fail=IBV_REG_MR:2"), TRAFFIC, "1"], 1)
        self.assertRegex(text, r"call 2 of ibv_reg_mr fails\n.*ibv_reg_mr.* \(errno 12\)")

    def test_the_very_first_call_failing(self):
        call = "CDLL('librdmacm.so.1').rdma_create_id(None, byref(c_void_p()), None, 0x106)"
        program = ["python3", "-c", f"from ctypes import *; exit({call})"]
        text = self.complaint([*under("--fault", "fail=rdma_create_id:1"), *program], 255)
        self.assertIn("call 1 of rdma_create_id fails", text)

    def counters_under(self, fault, *options, rounds=60):
        options = ["--wire=roce", "--fault", fault, *options]
        result, report = self.reported(options, TRAFFIC, str(rounds))
        self.assertEqual(result.stdout, f"succeeded: {4 * rounds}\n", result.stderr)
        return report["processes"][0]

    def test_lost_packets_are_sent_again(self):
        counters = self.counters_under("loss=5%")
        self.assertGreater(counters["drops"]["injected"], 5)
        self.assertGreater(counters["errors"]["retransmitted"], 5)

    def test_corrupt_packets_change_no_data(self):
        counters = self.counters_under("corrupt=0.05")
        self.assertGreater(counters["drops"]["corrupt"], 5)

    def datagrams_that_arrive(self, *options):
        text = self.output([*under("--wire=roce", *options), TRAFFIC, "datagrams"])
        return [int(word) for word in text.split()]

    def test_duplicates_arrive_but_are_executed_once(self):
        self.assertEqual(self.datagrams_that_arrive("--fault=dup=100%"), sorted([*range(20)] * 2))
        counters = self.counters_under("duplicate=100%")
        self.assertEqual(counters["wires"]["roce"]["atomic"]["operations"], 60)

    def test_the_same_seed_makes_the_same_choices(self):
        first, again, other = (
            self.datagrams_that_arrive("--fault=loss=50%", "--seed", seed) for seed in "778"
        )
        self.assertTrue(0 < len(first) < 20, first)
        self.assertEqual(first, again)
        self.assertNotEqual(first, other)

    def test_reordered_packets_are_sent_again(self):
        command = [*under("--wire=roce", "--fault=reorder=20%"), PROGRAMS / "transfer"]
        result, report = self.reported([], *command)
        self.assertEqual(result.returncode, 0, result.stderr)
        self.assertGreater(sum(one["errors"]["retransmitted"] for one in report["processes"]), 0)

    def test_a_delay(self):
        start = time.monotonic()
        self.counters_under("delay=10ms", rounds=5)
        self.assertGreater(time.monotonic() - start, 20 * 2 * 0.010)

    def test_a_bad_plan_is_refused_before_the_command_starts(self):
        for plan in ("lose=2%", "loss=2", "loss=101%", "delay=5", "qp-error", "fail=ibv_reg:1"):
            with self.subTest(plan):
                text = self.complaint([*under("--fault", plan), "echo", "ran"], 2)
                self.assertRegex(text, rf"'{plan}' .*the forms are loss=2%")
        text = self.complaint([*under("--wire=iwarp", "--fault=loss=1%"), "echo", "ran"], 2)
        self.assertIn("use --wire roce", text)


class Rping(Pairs):
    def test_it_survives_a_bad_network(self):
        folder = self.scratch_folder()
        fault = ["--fault", "loss=5%,reorder=5%,duplicate=5%", "--keep-counters", folder]
        self.server = self.client = Host(IPV4, options=["--wire=roce", *fault])
        rping = ["rping", "-a", IPV4, "-C", "40", "-V", "-v", "-S", "5000"]
        # The last acknowledgement may be lost, when nobody is left to repeat it.
        ends = self.pair([*rping, "-s"], self.rdma_listener(RPING_PORT), [*rping, "-c"], True)
        for text in ends:
            self.assertEqual(text.count("ping data: rdma-ping-"), 40)
            self.assertNotIn("mismatch", text)
        kept = json.loads(self.output([FARWIRE, "stat", "--json", "--from", folder]))
        for process in kept["processes"]:
            self.assertGreater(process["errors"]["retransmitted"], 0)


@unittest.skipUnless(shutil.which("tshark"), "tshark is not installed")
class Captures(Pairs):
    def decode(self, path):
        """A line for each packet, none of which may be malformed."""
        guesses = ["rpcordma", "iser", "nvme-rdma", "smb_direct", "smc", "lnet", "fcoib"]
        options = [word for name in guesses for word in ("--disable-protocol", name)]
        fields = ["-Tfields", "-e_ws.col.Protocol", "-e_ws.col.Info", "-e_ws.malformed"]
        result = launch(["tshark", "-r", path, *options, *fields], HOME=str(path.parent))
        self.assertEqual(result.returncode, 0, result.stderr)
        self.assertNotIn("malformed", result.stdout.lower())
        return result.stdout

    def capture_rping(self, wire):
        path = self.scratch_folder() / "rping.pcap"
        rping = f"rping -a {IPV4} -C 5 -V -S 3000"
        script = f"{rping} -s & until {rping} -c; do sleep 0.05; done; wait $!"
        result = launch([*under("--wire", wire, "--capture", path), "timeout", "20", "sh", "-c", script])
        self.assertEqual(result.returncode, 0, result.stderr)
        return self.decode(path)

    def check_infiniband(self, text):
        counts = {"RC Send Only": 20, "RC RDMA Read Request": 5, "RC RDMA Write (Last|Only)": 5}
        for words, least in counts.items():
            self.assertGreaterEqual(len(re.findall(words, text)), least, text)

    def test_shared_memory_appears_as_roce(self):
        self.check_infiniband(self.capture_rping("shm"))

    def test_roce(self):
        text = self.capture_rping("roce")
        self.check_infiniband(text)
        self.assertIn("RC Acknowledge", text)

    def test_iwarp(self):
        text = self.capture_rping("iwarp")
        self.assertIn("MPA Request Frame", text)
        for words, count in {"Send ": 20, "Read Request": 5, "Write ": 5}.items():
            self.assertGreaterEqual(text.count(words), count, text)

    def test_it_is_readable_after_a_kill(self):
        path = self.scratch_folder() / "killed.pcap"
        program = self.start([*under("--capture", path), TRAFFIC, "3", "linger"])
        program.wait_until(lambda: "succeeded" in program.output())
        program.process.kill()
        program.process.wait()
        self.assertEqual(self.decode(path).count("RC RDMA Write Only"), 3)

    def check_harmless(self, command):
        result = launch([*command, TRAFFIC, "10"])
        self.assertEqual((result.returncode, result.stdout), (0, "succeeded: 40\n"), result.stderr)
        self.assertRegex(result.stderr, r"\A.*capture.*\n\Z")

    def test_a_missing_folder_harms_no_traffic(self):
        self.check_harmless(under("--capture", "/no/such/folder/x.pcap"))

    def test_nor_does_a_full_disk(self):
        folder = self.scratch_folder()
        script = 'mount -t tmpfs -o size=8k none "$0" && exec "$@"'
        small = ["unshare", "--map-root-user", "--mount", "sh", "-c", script, folder]
        if launch([*small, "true"]).returncode != 0:
            self.skipTest("an ordinary user may not mount a small file system here")
        self.check_harmless([*small, *under("--capture", folder / "x.pcap")])


class Counters(TestCase):
    def lingering(self, wire, program=TRAFFIC):
        running = self.start([*under("--wire", wire), program, "25", "linger"])
        running.wait_until(lambda: "succeeded: 100" in running.output())
        return running.process.pid

    def reading_of(self, pid, *options):
        text = self.output([FARWIRE, "stat", "--json", *options])
        return next(one for one in json.loads(text)["processes"] if one["pid"] == pid)

    def test_they_match_known_traffic(self):
        for wire in WIRES:
            with self.subTest(wire):
                process = self.reading_of(self.lingering(wire), "--detail")
                self.assertEqual(process["regions"], {"count": 2, "bytes": 8192})
                near, far = process["qps"]
                self.assertEqual((near["type"], near["state"]), ("RC", "RTS"))
                if wire != "iwarp":
                    self.assertEqual(near["peer"], {"number": far["number"], "address": "127.0.0.1"})
                for counted in (process["wires"][wire], near["wires"][wire]):
                    ways = counted.values() if wire == "shm" else [counted]
                    for name, size in {"send": 1000, "write": 300, "read": 20, "atomic": 8}.items():
                        self.assertEqual(sum(way[name]["operations"] for way in ways), 25)
                        self.assertEqual(sum(way[name]["bytes"] for way in ways), 25 * size)

    def test_watching_gives_rates(self):
        pid = self.lingering("roce")
        sends = self.reading_of(pid, "--watch", "20 ms", "--count=1")["wires"]["roce"]["send"]
        self.assertEqual((sends["operations"], sends["operations_per_second"]), (25, 0))
        text = self.output([FARWIRE, "stat", "--detail", "--watch=20ms", "--count=2"])
        self.assertEqual(len(re.findall(r"roce +send +25 +25000 +0 +0\.0\n", text)), 2, text)
        self.assertRegex(text, r"0x\w+ +RC +RTS +0x\w+ 127\.0\.0\.1 +roce +100 +33200 ")

    def test_a_kept_file_of_layout_4_still_opens(self):
        header = struct.pack("<IIi16sIQQ16x", 4, 1, 4242, b"old", 0, 3, 12288)
        numbers = [0] * 64
        numbers[32:34] = 5, 5000  # Writes over RoCEv2.
        numbers[54], numbers[63] = 2, 9
        folder = self.scratch_folder()
        (folder / "old.farwire-counters").write_bytes(header + struct.pack("<64Q64x", *numbers))
        process = self.reading_of(4242, "--from", folder)
        self.assertEqual((process["name"], process["regions"]["bytes"]), ("old", 12288))
        self.assertEqual(process["wires"]["roce"]["write"], {"operations": 5, "bytes": 5000})
        self.assertEqual((process["errors"]["retransmitted"], process["drops"]["injected"]), (2, 9))

    def test_a_name_stays_text(self):
        program = self.scratch_folder() / 'a\x1b[2J"b'
        shutil.copy(TRAFFIC, program)
        pid = self.lingering("shm", program)
        self.assertNotIn("\x1b", self.reading_of(pid)["name"] + self.output([FARWIRE, "stat"]))


class ForCi(Reported):
    def test_the_report_covers_a_killed_grandchild(self):
        script = f"sh -c '{' '.join(map(str, WRONG))}; kill -9 $$'; {TRAFFIC} 2"
        result, report = self.reported(["--error-exitcode", "42"], "sh", "-c", script)
        self.assertEqual((result.returncode, report["status"]), (42, 0))
        finding = report["findings"][0]
        self.assertEqual((finding["process"], finding["severity"]), ("mistakes", "error"))
        self.assertEqual([one["name"] for one in report["processes"]], ["mistakes", "traffic"])

    def test_it_covers_another_launcher(self):
        inner = [*under("--error-exitcode=7"), *WRONG]
        self.assertEqual(launch([*under("--error-exitcode=42"), *inner]).returncode, 42)

    def test_the_traffic_of_a_killed_process_counts(self):
        script = f"mkfifo $0.in; {TRAFFIC} 2 linger <>$0.in >$0 &"
        script += " until grep -q succ $0; do sleep 0.01; done"
        output = self.scratch_folder() / "output"
        output.touch()
        options = ["--require-traffic"]
        result, report = self.reported(options, "sh", "-c", f"{script}; kill -9 $!", output)
        self.assertEqual((result.returncode, report["operations"]), (0, 10), result.stderr)

    def test_a_clean_run_keeps_its_status(self):
        launcher = under("--check", "--quiet", "--error-exitcode=42", "--require-traffic")
        self.assertEqual(self.output([*launcher, TRAFFIC, "1"]), "succeeded: 4\n")
        self.assertEqual(launch([*launcher, "sh", "-c", f"{TRAFFIC} 1; exit 3"]).returncode, 3)
        self.assertEqual(launch([*launcher, "sh", "-c", "kill $$"]).returncode, -signal.SIGTERM)

    def test_a_folder_may_hold_an_earlier_run_with_the_same_process_ids(self):
        container = ["unshare", "--map-root-user", "--pid", "--fork", "--mount-proc"]
        if launch([*container, "true"]).returncode != 0:
            self.skipTest("this user may not make a PID namespace")
        launcher = under("--require-traffic", "--keep-counters", self.scratch_folder())
        for _ in range(2):
            self.assertEqual(self.output([*container, *launcher, TRAFFIC, "1"]), "succeeded: 4\n")

    def test_a_run_without_traffic_fails(self):
        text = self.complaint([*under("--require-traffic"), "true"], 1)
        self.assertEqual(text, "farwire: no RDMA operation took place\n")

    def test_a_signal_reaches_the_command(self):
        script = "trap 'exit 5' TERM; echo ready; for _ in $(seq 300); do sleep 0.1; done"
        command = self.start([*under("--error-exitcode=42"), "sh", "-c", script])
        command.wait_until(lambda: "ready" in command.output())
        command.process.terminate()
        self.assertEqual(command.process.wait(), 5)

    def test_bad_options_are_refused(self):
        self.assertIn("1 to 255", self.complaint([*under("--error-exitcode=256"), "true"], 2))
        text = self.complaint([*under("--report=/no/such/report"), "echo", "ran"], 2)
        self.assertIn("cannot write the report '/no/such/report'", text)
