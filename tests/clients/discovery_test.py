"""The device under /sys and /dev, as C, shell and Python programs look for it."""

import re
import sys

from support import FARWIRE, INTERFACE, PROGRAMS, RUN, TestCase, launch, sanitized

CLASS = "/sys/class/infiniband"
DEVICE = f"{CLASS}/farwire0"
PORT = f"{DEVICE}/ports/1"


class C(TestCase):
    def test_the_calls_of_the_c_library(self):
        self.assertEqual(self.output([*RUN, PROGRAMS / "browse"]), "found farwire0\n")

    def test_the_same_under_the_users_sanitizers(self):
        for program in ("browse-asan", "browse-tsan"):
            with self.subTest(program):
                self.assertEqual(self.output([*RUN, *sanitized(program)]), "found farwire0\n")

    def test_the_same_under_a_malloc_that_opens_files_as_it_starts(self):
        text = self.output([*RUN, PROGRAMS / "browse"], LD_PRELOAD="libjemalloc.so.2")
        self.assertEqual(text, "found farwire0\n")


class Shell(TestCase):
    def check(self, script, expected):
        for shell in ("sh", "bash"):
            with self.subTest(shell=shell, script=script):
                self.assertEqual(self.output([*RUN, shell, "-ec", script]).split(), expected)

    def test_listing(self):
        self.check(f"ls {CLASS}", ["farwire0"])
        self.check("ls /dev/infiniband/", ["rdma_cm", "uverbs0"])
        self.check("ls -l /dev/infiniband | grep -c ^crw-rw-rw-", ["2"])
        self.check(f"ls {DEVICE}/device/net/", [INTERFACE])
        self.check("ls /sys/class | grep -xE 'infiniband|net'", ["infiniband", "net"])

    def test_reading(self):
        self.check(f"cat {PORT}/state", ["4:", "ACTIVE"])
        self.check(f"read layer <{PORT}/link_layer; echo $layer", ["InfiniBand"])
        self.check(f"{{ uniq; }} <{PORT}/pkeys/0; uniq {PORT}/lid", ["0xffff", "0x1"])
        self.check("cat /sys/class/infiniband_verbs/uverbs0/ibdev", ["farwire0"])

    def test_conditions(self):
        device = "/dev/infiniband/uverbs0"
        self.check(f"[ -d {CLASS} -a -c {device} -a -r {device} -a -w {device} ]; echo y", ["y"])
        self.check(f"[ ! -e {CLASS}/mlx5_0 -a ! -w {PORT}/lid -a ! -L {PORT} ]; echo y", ["y"])

    def test_globs(self):
        self.check("echo /sys/class/infiniband*/*/ports/*", [PORT])
        self.check("echo /dev/infini*/uverbs*", ["/dev/infiniband/uverbs0"])

    def test_walking(self):
        self.check(f"find {CLASS} -name state -type f", [f"{PORT}/state"])
        self.check(f"grep -rl --exclude-dir=gid_attrs ACTIVE {CLASS}", [f"{PORT}/state"])

    def test_an_empty_gid_has_attributes_that_cannot_be_read(self):
        self.check(f"ls {PORT}/gid_attrs/types | wc -l", ["32"])
        result = launch([*RUN, "cat", f"{PORT}/gid_attrs/types/31"])
        self.assertNotEqual(result.returncode, 0)

    def test_working_directory(self):
        self.check(f"cd {DEVICE}; cd ports; ls; cat 1/lid; env pwd -P", ["1", "0x1", PORT[:-2]])
        self.check(f"cd {PORT}; cd /proc/self; test -e maps -a ! -e lid; echo y", ["y"])
        self.check("cd /sys/class; ls infiniband", ["farwire0"])

    def test_dots_lead_out_again(self):
        self.check(f"realpath {DEVICE}//./../../net", ["/sys/class/net"])
        self.check(f"cat {CLASS}/../net/lo/ifindex", ["1"])

    def test_nothing_can_be_written(self):
        result = launch([*RUN, "sh", "-c", f"echo 1 >{PORT}/lid"])
        self.assertIn("Permission denied", result.stderr)


class Python(TestCase):
    def value_of(self, expression):
        program = f"import glob, os, pathlib; print({expression})"
        return self.output([*RUN, sys.executable, "-c", program]).strip()

    def test_the_usual_ways_to_look(self):
        for expression, expected in (
            (f"os.listdir('{CLASS}')", "['farwire0']"),
            (f"[(e.name, e.is_dir()) for e in os.scandir('{CLASS}')]", "[('farwire0', True)]"),
            (f"glob.glob('{CLASS}/*/ports/*')", f"['{PORT}']"),
            (f"open('{PORT}/state').read()", "4: ACTIVE"),
            (f"*pathlib.Path('{CLASS}').rglob('lid')", f"{PORT}/lid"),
            ("pathlib.Path('/dev/infiniband/rdma_cm').is_char_device()", "True"),
            (f"os.path.realpath('{PORT}/../..')", DEVICE),
            (f"[w[0] for w in os.fwalk('{DEVICE}/ports')][1]", PORT),
            (f"os.chdir('{CLASS}') or os.listdir(), os.getcwd()", f"['farwire0'] {CLASS}"),
        ):
            with self.subTest(expression):
                self.assertEqual(self.value_of(expression), expected)


class Contents(TestCase):
    def test_they_agree_with_verbs_and_follow_the_options(self):
        options = ["--device-name", "mlx5_3", "--vendor-id", "0x15b3", "--interface", "lo"]
        run = [FARWIRE, "run", *options]
        verbs = self.output([*run, "ibv_devinfo", "-v"])
        for file, field in (
            ("node_guid", "node_guid"),
            ("sys_image_guid", "sys_image_guid"),
            ("fw_ver", "fw_ver"),
            ("board_id", "board_id"),
            ("device/vendor", "vendor_id"),
            ("ports/1/link_layer", "link_layer"),
            ("ports/1/gids/1", "GID[  1]"),
        ):
            with self.subTest(file):
                text = self.output([*run, "cat", f"{CLASS}/mlx5_3/{file}"]).strip()
                self.assertRegex(verbs, rf"{re.escape(field)}:\s+{re.escape(text)}\b")

    def test_the_link_layer_and_mtu_follow_the_wire_and_the_link(self):
        for options, layer, gid_type, mtu in (
            ([], "InfiniBand", "IB/RoCE v1", 1024),
            (["--interface", "lo"], "InfiniBand", "IB/RoCE v1", 4096),
            (["--wire", "shm"], "InfiniBand", "IB/RoCE v1", 4096),
            (["--wire", "roce"], "Ethernet", "RoCE v2", 1024),
            (["--link", "ethernet"], "Ethernet", "RoCE v2", 1024),
        ):
            with self.subTest(options):
                run = [FARWIRE, "run", *options]
                files = [f"{PORT}/{name}" for name in ("link_layer", "gid_attrs/types/1", "lid")]
                lid = "0x0" if layer == "Ethernet" else "0x1"
                self.assertEqual(self.output([*run, "cat", *files]), f"{layer}\n{gid_type}\n{lid}\n")
                verbs = self.output([*run, "ibv_devinfo", "-v"])
                self.assertRegex(verbs, rf"(?s)active_mtu:\s+{mtu} .*link_layer:\s+{layer}\n")
                self.assertEqual("RoCE v2" in verbs, gid_type == "RoCE v2")

    def test_other_paths_with_the_word_in_them_are_left_alone(self):
        folder = self.scratch_folder() / "sys/class/infiniband"
        folder.mkdir(parents=True)
        script = 'cd "$0/.."; umask 077; echo real >infiniband/x; cat "$0/x"; stat -c %a "$0/x"'
        self.assertEqual(self.output([*RUN, "sh", "-ec", script, folder]), "real\n600\n")

    def test_looking_starts_no_thread_and_keeps_no_descriptor(self):
        script = f"ls /proc/$$/task /proc/$$/fd; : {PORT}/*; read x <{PORT}/lid; echo; eval $0"
        text = self.output([*RUN, "sh", "-c", script, "ls /proc/$$/task /proc/$$/fd"])
        before, after = text[: len(text) // 2], text[len(text) // 2 + 1 :]
        self.assertEqual(before, after)
        self.assertRegex(after, r"task:\n\d+\n$")
