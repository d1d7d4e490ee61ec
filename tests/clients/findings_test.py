"""What lets a large project fail its builds on findings: suppressions, lists of rules and reports."""

import json
import re
from xml.etree import ElementTree

from support import FARWIRE, PROGRAMS, TestCase, launch

OVERLAPPING = [PROGRAMS / "lucky", "one_buffer_for_all_receives", "wrong"]
CHANGED = [PROGRAMS / "lucky", "buffer_reused", "wrong"]
TRAFFIC = [PROGRAMS / "traffic", "5"]


def checked(*options, command=OVERLAPPING):
    return launch([FARWIRE, "run", "--check", "--error-exitcode=9", *options, "--", *command])


class Suppressions(TestCase):
    def setUp(self):
        self.file = self.scratch_folder() / "known"

    def status_with(self, text, encoding="utf-8"):
        self.file.write_bytes(text.encode(encoding))
        return checked("--suppressions", self.file).returncode

    def test_a_line_names_a_kind_and_maybe_a_place(self):
        for line, status in (
            ("overlapping-receives", 0),
            ("overlapping-receives luck?", 0),
            ("overlapping-receives post_rec*", 0),
            ("* main", 0),
            ("overlapping-receives ibv_rc_*", 9),
            ("leak", 9),
            ("# overlapping-receives", 9),
        ):
            with self.subTest(line):
                self.assertEqual(self.status_with(line), status)

    def test_however_it_was_saved(self):
        text = "# Größe\r\n\r\n  Overlapping_Receives\tlucky  # why \r\n"
        for encoding in ("utf-8", "utf-8-sig", "utf-16", "cp1252"):
            with self.subTest(encoding):
                self.assertEqual(self.status_with(text, encoding), 0)
        self.assertEqual(self.status_with("\ufeff# 上\noverlapping-receives\n", "utf-16-be"), 0)

    def test_generated_lines_keep_the_encoding(self):
        for encoding in ("utf-8", "utf-16-le", "utf-16-be"):
            with self.subTest(encoding):
                self.file.write_bytes("\ufeffleak\r\n".encode(encoding))
                checked(f"--gen-suppressions={self.file}")
                self.assertEqual(checked("--suppressions", self.file).returncode, 0)

    def test_a_wrong_line_is_refused(self):
        self.file.write_text("leak\r\noverlaping-receives\n")
        refusal = self.complaint([FARWIRE, "run", "--suppressions", self.file, "true"], 2)
        self.assertIn("line 2: 'overlaping-receives' is no kind", refusal)

    def test_generated_lines_cover_that_finding_and_no_other(self):
        self.file.write_text("leak libother.so*")
        self.assertIn("\noverlapping-receives post_receive\n", checked("--gen-suppressions").stderr)
        checked(f"--gen-suppressions={self.file}")
        report = self.file.with_name("report.json")
        result = checked("--suppressions", self.file, "--report", report)
        self.assertEqual(result.returncode, 0, result.stderr)
        self.assertIn("suppression unused: line 1, leak libother.so*", result.stderr)
        self.assertNotIn("overlaps", result.stderr)
        found = json.loads(report.read_text())
        self.assertEqual((found["errors"], found["suppressed"]), (0, 1))
        self.assertEqual([line["count"] for line in found["suppressions"]], [0, 1])
        self.assertEqual(checked("--suppressions", self.file, command=CHANGED).returncode, 9)


class Rules(TestCase):
    def test_those_of_check(self):
        for rules, status in (("all,-overlapping-receives", 0), ("leak", 0), ("-leak", 9), ("On", 9)):
            with self.subTest(rules):
                self.assertEqual(checked(f"--check={rules}").returncode, status)

    def test_a_list_needs_its_equals_sign(self):
        self.assertIn("write --check=leak", self.complaint([FARWIRE, "run", "--check", "leak", "--", "true"], 2))
        self.assertEqual(self.output([FARWIRE, "run", "--check", "echo", "--", "a"]), "-- a\n")

    def test_each_of_strict_stands_alone(self):
        for rule, case in (
            ("defer", "polling_once"),
            ("poison", "receive_used_after_posting"),
            ("exact-sizes", "inline_unasked"),
            ("signalling", "never_signalled"),
            ("memlock", "over_the_lock_limit"),
            ("path-mtu", "unequal_mtus"),
        ):
            for rules, fails in ((rule, True), (f"all, -{rule}, -defer", False)):
                with self.subTest(rules):
                    run = [FARWIRE, "run", f"--strict={rules}", PROGRAMS / "lucky", case, "wrong"]
                    self.assertEqual(launch(run).returncode != 0, fails)

    def test_an_unknown_one(self):
        refusal = self.complaint([FARWIRE, "run", "--strict=all,-poisson", "true"], 2)
        self.assertRegex(refusal, "'poisson' is not valid.*defer, poison")


class Runs(TestCase):
    def test_traffic_of_an_amount_and_a_program(self):
        for demand, shortfall in (
            ("6k", ""),
            ("7k", "RDMA moved 6640 bytes, and 7168 were required"),
            ("6 KiB:traf*", ""),
            ("traffic,fio", "no RDMA operation took place in 'fio'"),
        ):
            with self.subTest(demand):
                result = launch([FARWIRE, "run", f"--require-traffic={demand}", *TRAFFIC])
                self.assertEqual(result.stderr, shortfall and f"farwire: {shortfall}\n")
                self.assertEqual(result.returncode, bool(shortfall))

    def test_an_amount_holds_for_each_program_after_it(self):
        result = launch([FARWIRE, "run", "--require-traffic=1M:fio,traf*", *TRAFFIC])
        self.assertIn("in 'traf*', and 1048576 were required", result.stderr)

    def test_traffic_counts_wherever_its_counters_are_kept(self):
        inner = [FARWIRE, "run", "--keep-counters", self.scratch_folder(), *TRAFFIC]
        self.output([FARWIRE, "run", "--require-traffic=6k", *inner])

    def test_an_unknown_variable_gets_one_warning(self):
        warning = "FARWIRE_WIER is no variable of farwire's; the nearest is FARWIRE_WIRE\n"
        for before, after in ((["env", "FARWIRE_WIER=roce"], []), ([], ["env", "FARWIRE_WIER=roce"])):
            result = launch([*before, FARWIRE, "run", *after, "ibv_devinfo"])
            self.assertEqual(re.sub(r"farwire(\[\d+\])?: ", "", result.stderr), warning)

    def test_a_report_as_junit(self):
        folder = self.scratch_folder()
        (folder / 'a<&"\x1b').symlink_to(OVERLAPPING[0])
        checked("--report", folder / "report.XML", command=[folder / 'a<&"\x1b', *OVERLAPPING[1:]])
        suite = ElementTree.parse(folder / "report.XML").getroot()
        self.assertEqual((suite.get("tests"), suite.get("failures")), ("2", "1"))
        self.assertRegex(suite[1].get("name"), r'^overlapping-receives in a<&"\\x1b \(pid')
        self.assertRegex(suite[1][0].text, r"(?s)overlaps one that.*posted at:\n.* post_receive at")
