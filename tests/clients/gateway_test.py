"""The options of farwire nfs-gateway. tests/storage has its traffic."""

import json
import os
from pathlib import Path

from support import FARWIRE, TestCase

GATEWAY = [FARWIRE, "nfs-gateway", "--wire", "shm"]
SERVED = [*GATEWAY, "--server", "127.0.0.1"]
ALLOWED = [*SERVED, "--allow", "127.0.0.0/8"]


class Options(TestCase):
    def test_a_wrong_one_is_named(self):
        self.assertIn("--server must name the NFS server", self.complaint(GATEWAY, 2))
        for option, value in (
            ("--server", "127.0.0.1:nfs"),
            ("--listen", "127.0.0.1:65536"),
            ("--allow", "192.0.2.0/33"),
            ("--allow", ","),
            ("--credits", "0"),
            ("--max-message", "1 TB"),
            ("--max-message", "nan"),
            ("--max-clients", "-1"),
            ("--idle-timeout", "soon"),
        ):
            text = self.complaint([*SERVED, f"{option}={value}"], 2)
            self.assertRegex(text, f"^farwire: {option}: .*'{value}'")
        for option in ("--listen", "--allow"):
            self.assertIn(f"{option}: '' is not valid", self.complaint([*SERVED, option, " "], 2))
        self.assertIn(r"'\x1b[2J'", self.complaint([*SERVED, "--allow", "\x1b[2J"], 2))

    def line_to_type(self, *options):
        text = self.complaint([*SERVED, *options], 2)
        self.assertRegex(text, "^farwire: --allow must name the clients")
        self.assertTrue(text.replace("\n", "").isprintable(), text)
        return text.splitlines()[-1].strip()

    def test_without_allow_it_shows_the_line_to_type(self):
        own = "127.0.0.0/8" if os.environ["TEST_NETWORK"] == "loopback" else "192.0.2.0/24"
        start = "farwire nfs-gateway --wire shm"
        self.assertEqual(self.line_to_type(), f"{start} --server 127.0.0.1 --allow {own}")
        for address in ("127.0.0.1", "127.0.0.9:7", "0x7f000001"):
            self.assertEqual(
                self.line_to_type("--listen", address, "--reserved-port"),
                f"{start} --listen {address} --server 127.0.0.1 --reserved-port"
                " --allow 127.0.0.0/8",
            )

    def test_that_line_starts_it_whatever_its_words_hold(self):
        for name in ("it's $HOME; *", "\x1b[2J\n'\\n!é"):
            file = self.scratch_folder() / name
            line = self.line_to_type("--counters", file)
            path = f"PATH={Path(FARWIRE).parent}"
            gateway = self.start(["env", path, "/bin/bash", "-c", f"exec {line}"])
            gateway.wait_until(file.exists)
            gateway.process.terminate()
            self.assertEqual(gateway.process.wait(), 0)

    def test_what_stops_it_from_starting_is_named(self):
        for options, words in (
            (["--listen", "192.0.2.9"], "cannot listen on 192.0.2.9:20049"),
            (["--counters", "/no/folder/file"], "cannot write the counters to '/no/folder/file'"),
            (["--reserved-port"], "needs CAP_NET_BIND_SERVICE"),
        ):
            self.assertIn(words, self.complaint([*ALLOWED, *options], 1))

    def test_it_starts_while_the_server_is_down_and_takes_variables(self):
        file = self.scratch_folder() / "counters.json"
        variables = ["FARWIRE_NFS_LISTEN= *:20050 ", f"FARWIRE_NFS_COUNTERS={file}"]
        gateway = self.start(["env", *variables, *ALLOWED])
        gateway.wait_until(lambda: "127.0.0.1:2049 is down: Connection refused" in gateway.output())
        self.assertIn("listening on :20050 for 127.0.0.0/8", gateway.output())
        self.assertIn("in use", self.complaint([*ALLOWED, "--listen", "20050"], 1))
        gateway.process.terminate()
        self.assertEqual(gateway.process.wait(), 0)
        self.assertEqual(json.loads(file.read_text())["server_failures"], 1)
