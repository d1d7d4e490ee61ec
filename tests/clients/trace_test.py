"""--trace, and what AddressSanitizer and Valgrind see of requests."""

import json
import re
from collections import Counter
from concurrent.futures import ThreadPoolExecutor

from hosts import Host
from pairs import RPING_PORT, Pairs
from places import installed
from support import FARWIRE, IPV4, PROGRAMS, TestCase, launch, sanitized

WIRES = ("shm", "roce", "iwarp")


class Trace(TestCase):
    def trace(self, name, *command, options=()):
        path = self.scratch_folder() / name
        launch([FARWIRE, "run", "--trace", path, *options, "--", *command])
        return path.read_text()

    def test_calls_events_and_completions_have_a_line_each(self):
        text = self.trace("calls", PROGRAMS / "traffic", "2")
        for line in text.splitlines():
            self.assertRegex(line, r"^\d+\.\d{6} traffic\[\d+/\d+\] ")
        for pattern, count in (
            (r"ibv_reg_mr\w*\(.*access=IBV_ACCESS_LOCAL_WRITE\|IBV_ACCESS_REMOTE_WRITE.* = {.*rkey=0x", 2),
            (r"rdma_bind_addr\(id=0x\w+, address=127.0.0.1:0\) = 0 <\d+ us>", 1),
            (r"cm-event event=RDMA_CM_EVENT_ESTABLISHED", 2),
            (r"ibv_post_send\(.*opcode=IBV_WR_RDMA_READ, send_flags=IBV_SEND_SIGNALED.*length=20,", 2),
            (r"completion .*status=IBV_WC_SUCCESS, opcode=IBV_WC_RECV, byte_len=1000", 2),
        ):
            self.assertEqual(len(re.findall(pattern, text)), count, f"{pattern}\n{text}")

    def test_it_adds_to_a_log_that_has_the_program_s_output(self):
        log = self.scratch_folder() / "log"
        for name in ("/dev/stdout", "-"):
            script = f'{{ echo first; "$0" run --trace {name} ibv_devices; }} >"$1" 2>&1'
            self.output(["sh", "-c", script, FARWIRE, log])
            self.assertRegex(log.read_text(), r"(?s)^first\n\d.*ibv_get_device_list.*node GUID")

    def test_it_can_leave_out_the_data_path(self):
        text = self.trace("calls", PROGRAMS / "traffic", "2", options=["--trace-data", "off"])
        self.assertIn("rdma_connect(", text)
        self.assertNotRegex(text, "ibv_post|completion ")

    def test_a_failure_has_its_cause_and_survives_the_end(self):
        text = self.trace("calls", PROGRAMS / "mistakes", "missing_attribute", "wrong")
        last = text.splitlines()[-1]
        self.assertRegex(last, r"ibv_modify_qp\(.*qp_state=IBV_QPS_RTR.*mask=IBV_QP_STATE\|.* = 22 \(.* needs ")

    def test_for_perfetto_each_request_is_a_span(self):
        program = self.scratch_folder() / 'a"\\\n'
        program.symlink_to(PROGRAMS / "traffic")
        for wire in WIRES:
            with self.subTest(wire):
                text = self.trace("run.json", program, "2", options=["--wire", wire])
                events = json.loads(text.rstrip(",\n") + "]")
                self.assertEqual(events[0]["args"]["name"], 'a"\\\\x0a')
                begun, ended = ({e["id"]: e for e in events if e["ph"] == edge} for edge in "be")
                names = Counter(event["name"] for event in begun.values())
                self.assertEqual(names, dict.fromkeys(["receive", "Send", "Write", "Read", "fetch-and-add"], 2))
                for key, event in begun.items():
                    self.assertEqual(ended[key]["name"], event["name"])
                    self.assertLessEqual(event["ts"], ended[key]["ts"])


class Sanitizers(Pairs):
    def test_asan_reports_requests_on_freed_memory(self):
        for wire in WIRES:
            for case in ("source", "target", "posted_receive"):
                with self.subTest(case, wire=wire):
                    run = ["env", "ASAN_OPTIONS=detect_leaks=0", FARWIRE, "run", "--wire", wire]
                    self.output([*run, *sanitized("freed-asan"), case, "right"])
                    report = launch([*run, *sanitized("freed-asan"), case, "wrong"]).stderr
                    self.assertRegex(report, rf"(?s)heap-use-after-free.*freed by.* in {case} .*allocate_for")

    def test_under_valgrind_just_what_has_arrived_is_defined(self):
        def run(case):
            wire, *arguments = case
            valgrind = [installed("valgrind"), "--quiet", "--error-exitcode=9"]
            return launch([FARWIRE, "run", "--wire", wire, *valgrind, PROGRAMS / "freed", *arguments])

        cases = [(wire, "target", "right") for wire in WIRES]
        cases += [("roce", "source", "right"), ("iwarp", "source", "right")]
        cases += [("shm", "beyond_the_message", version) for version in ("right", "wrong")]
        with ThreadPoolExecutor(2) as pool:
            for case, result in zip(cases, pool.map(run, cases)):
                with self.subTest(case):
                    self.assertEqual(result.returncode, 9 * ("wrong" in case), result.stderr)

    def test_valgrind_sees_what_another_process_writes(self):
        self.server = self.client = Host(IPV4)
        valgrind = [installed("valgrind"), "--quiet", "--error-exitcode=9"]
        command = ["rping", "-a", IPV4, "-C", "2", "-V", "-S", "30000"]
        self.pair([*command, "-s"], self.rdma_listener(RPING_PORT), [*valgrind, *command, "-c"])
