"""Each classic mistake gets a message that names it, and its correction gets none."""

import re
from concurrent.futures import ThreadPoolExecutor

from support import FARWIRE, PROGRAMS, TestCase, launch

HEX = "0x[0-9a-f]+"
REGION = rf"region {HEX} \(4096 bytes\)"

# These connect by hand, or meet a rule that iWARP does not have.
INFINIBAND = {
    "missing_attribute": "ibv_modify_qp: INIT to RTR needs IBV_QP_MIN_RNR_TIMER",
    "skipped_state": "ibv_modify_qp: a QP cannot go from RESET to RTR",
    "port_zero": "ibv_modify_qp: IBV_QP_PORT is 0, outside 1 to 1",
    "send_before_rts": "the QP is in RTR, and sends only from RTS on",
    "receive_before_init": "the QP is in RESET, and takes receives only from INIT on",
    "peer_not_ready": "IBV_WC_RETRY_EXC_ERR: .*(has not reached|not in) RTR",
    "psn_mismatch": "has rq_psn 0x0, and .* 0x123456",
    "qp_lacks_access": "qp_access_flags lack IBV_ACCESS_REMOTE_WRITE",
    "no_receive": "has no receive posted, and rnr_retry is 0",
    "wrong_queue_key": "its Q_Key is 0x2222, and this QP's is 0x1111",
    "no_room_for_grh": "needs at least 104 bytes, of which the first 40 are for the GRH",
    "datagram_over_mtu": r"Send of 5000 bytes .* by the port's MTU, has at most \d+ bytes",
    "read_without_resources": "need responder_resources above 0",
}
EVERY_WIRE = {
    "remote_write_alone": "ibv_reg_mr: .* needs IBV_ACCESS_LOCAL_WRITE too",
    "cq_before_its_qp": "ibv_destroy_cq: .* destroy the QPs of the CQ first",
    "qp_before_address": "rdma_create_qp: the id has no device: bind or resolve it first",
    "connect_before_route": "rdma_connect: resolve the route first",
    "write_past_the_end": f"Write of 512 bytes.*: it ends 1 byte past {REGION}",
    "offset_for_address": rf"address 0x0 lies \d+ bytes before {REGION}",
    "stale_rkey": f"rkey {HEX} (was deregistered|is not the key of any region)",
    "region_lacks_access": f"{REGION} lacks IBV_ACCESS_REMOTE_READ",
    "no_lkey": "lkey 0x0 is not the key of any region",
    "read_into_read_only": f"its own buffer is wrong: {REGION} lacks IBV_ACCESS_LOCAL_WRITE",
    "region_of_another_pd": "belongs to another PD than the QP",
    "short_receive": "a receive of 100 bytes .* needs at least 101 bytes",
    "misaligned_atomic": f"address {HEX} is not a multiple of 8",
    "never_polling": "the send queue is full; its 8 slots come free as signalled completions",
    "too_much_inline": "2048 bytes are inline, and max_inline_data is 64",
    "too_many_pieces": "num_sge is 2, and max_send_sge is 1",
    "small_cq": "a CQ of 2 entries has overrun",
}
# These hang until a second thread comes to the rescue.
HANGS = {
    "cm_event_kept": "rdma_destroy_id is waiting for the program to acknowledge 1 event",
    "cq_event_kept": "ibv_destroy_cq is waiting for the program to acknowledge 1 event",
}
CHECKED = {
    "buffer_reused": "the buffer of a Send of 512 bytes .* changed before its completion",
    "deregistered_early": f"{REGION} was deregistered while a Write of 512 bytes",
    "receive_deregistered": f"{REGION} was deregistered while a receive of 512 bytes",
    "unmapped_early": "memory of a Write of 512 bytes .* was unmapped while it was outstanding",
    "receive_unmapped": "memory of a receive of 512 bytes .* was unmapped while it was outstanding",
    "target_unmapped": f"asks for {HEX}, which was unmapped while it was registered",
    # On a network the first requests may still be on their way, and the queue really full.
    "never_signalled": "all 8 slots of the send queue .* can never drain|queue is full",
    "one_buffer_for_all_receives": "overlaps one that is still posted",
    "leaked_region": "2 regions were never destroyed|1 region was never destroyed",
}
CHECKED_ON_SHARED_MEMORY = {
    "unequal_mtus": "Write of 2048 bytes .* path MTU of 1024, and the peer's has 256",
    "unmapped_before_its_turn": "memory of a Send of 512 bytes .* was unmapped while",
    "late_receive": "an adapter would stall for 655 ms",
}
STRICT = {
    "buffer_reused": r"far.buffer\[511\] == 'a' does not hold",
    "deregistered_early": "IBV_WC_LOC_PROT_ERR: its own buffer is wrong",
    "never_signalled": "the send queue is full",
    "unequal_mtus": "IBV_WC_REM_INV_REQ_ERR: its QP has a path MTU of 1024",
    "polling_once": "ibv_poll_cq.* does not hold",
    "read_used_early": r"near.buffer\[0\] == 'a' does not hold",
    "receive_used_after_posting": r"far.buffer\[0\] == 'a' does not hold",
    "more_than_was_asked_for": "the receive queue is full, with 5 requests",
    "inline_unasked": "16 bytes are inline, and max_inline_data is 0",
    "over_the_lock_limit": "RLIMIT_MEMLOCK is 65536",
    "grown_over_the_lock_limit": "ibv_rereg_mr: .*RLIMIT_MEMLOCK is 65536",
    "cq_over_the_lock_limit": "ibv_create_cq.*: .*RLIMIT_MEMLOCK is 65536",
}


class Mistakes(TestCase):
    def each(self, program, cases, version, *options):
        """Runs the cases, some at once, and gives the name and the result of each."""

        def run(name):
            return launch([FARWIRE, "run", *options, "--", PROGRAMS / program, name, version])

        with ThreadPoolExecutor(2) as pool:
            return list(zip(cases, pool.map(run, cases)))

    def check_named(self, program, cases, *options):
        for name, result in self.each(program, cases, "wrong", "--error-exitcode=9", *options):
            with self.subTest(name, options=options):
                self.assertRegex(result.stderr, rf"farwire\[\d+\]: .*({cases[name]})")
                is_a_note = name in ("wrong_queue_key", "late_receive")
                self.assertEqual(result.returncode == 9, not is_a_note, result.stderr)
                if "unmapped" in name:
                    self.assertRegex(result.stderr, r"check: \d+ error", "it has crashed")

    def check_silent(self, program, cases, *options):
        for name, result in self.each(program, cases, "right", "--check", "--strict", *options):
            with self.subTest(name, options=options):
                self.assertRegex(result.stderr, r"\Afarwire\[\d+\]: check: no errors\n\Z")
                self.assertEqual(result.returncode, 0)

    def test_every_case_has_an_expectation(self):
        listed = {name: self.output([PROGRAMS / name]).split() for name in ("mistakes", "lucky")}
        self.assertCountEqual(listed["mistakes"], INFINIBAND | EVERY_WIRE | HANGS)
        lucky = [*CHECKED | CHECKED_ON_SHARED_MEMORY | STRICT, "fetched_without_a_fence"]
        self.assertCountEqual(listed["lucky"], lucky)

    def test_failures_are_explained(self):
        self.check_named("mistakes", INFINIBAND | EVERY_WIRE | HANGS)
        self.check_named("mistakes", INFINIBAND | EVERY_WIRE, "--wire=roce")
        self.check_named("mistakes", EVERY_WIRE, "--wire=iwarp")

    def test_the_checker_finds_what_passes(self):
        self.check_named("lucky", CHECKED | CHECKED_ON_SHARED_MEMORY, "--check")
        for wire in ("roce", "iwarp"):
            self.check_named("lucky", CHECKED, "--check", "--wire", wire)

    def test_the_corrections_get_no_message(self):
        for wire in ("auto", "roce"):
            self.check_silent("mistakes", INFINIBAND | EVERY_WIRE | HANGS, "--wire", wire)
            self.check_silent("lucky", CHECKED | CHECKED_ON_SHARED_MEMORY | STRICT, "--wire", wire)
        self.check_silent("mistakes", EVERY_WIRE | HANGS, "--wire=iwarp")
        self.check_silent("lucky", CHECKED, "--wire=iwarp")

    def test_each_strict_rule_fails_a_program_that_otherwise_passes(self):
        for name, result in self.each("lucky", STRICT, "wrong"):
            with self.subTest(name):
                self.assertEqual((result.returncode, result.stderr), (0, ""))
        for name, result in self.each("lucky", STRICT, "wrong", "--strict"):
            with self.subTest(name):
                self.assertRegex(result.stderr, STRICT[name])
                self.assertEqual(result.returncode, 1)

    def test_a_finding_has_the_stacks_of_the_post_and_the_registration(self):
        [(_, result)] = self.each("lucky", ["buffer_reused"], "wrong", "--check")
        text = re.sub(r"farwire\[\d+\]: ", "", result.stderr)
        self.assertRegex(text, r"posted at:\n(    .*\n)*    buffer_reused .*lucky\.c:\d+")
        self.assertRegex(text, r"registered at:\n    register_buffer .*\n    open_device .*scene\.h:\d+")
        self.assertRegex(text, r"check: 1 error\n\Z")

    def test_a_fence_is_told_from_its_absence(self):
        cases = {"fetched_without_a_fence": "the buffer of a Write of 8 bytes .* changed"}
        self.check_named("lucky", cases, "--check", "--strict")
        self.check_silent("lucky", cases)

    def test_quiet(self):
        [(_, result)] = self.each("mistakes", ["stale_rkey"], "wrong", "--quiet")
        self.assertEqual(result.returncode, 1)
        self.assertNotIn("farwire[", result.stderr)
