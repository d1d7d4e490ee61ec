"""The options of farwire nfs-gateway. tests/storage has its traffic."""

import json

from support import FARWIRE, TestCase

GATEWAY = [FARWIRE, "nfs-gateway", "--wire", "shm"]
SERVED = [*GATEWAY, "--server", "127.0.0.1"]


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

    def test_what_stops_it_from_starting_is_named(self):
        for options, words in (
            (["--listen", "192.0.2.9"], "cannot listen on 192.0.2.9:20049"),
            (["--counters", "/no/folder/file"], "cannot write the counters to '/no/folder/file'"),
            (["--reserved-port"], "needs CAP_NET_BIND_SERVICE"),
        ):
            self.assertIn(words, self.complaint([*SERVED, *options], 1))

    def test_it_starts_while_the_server_is_down_and_takes_variables(self):
        file = self.scratch_folder() / "counters.json"
        variables = ["FARWIRE_NFS_LISTEN= *:20050 ", f"FARWIRE_NFS_COUNTERS={file}"]
        gateway = self.start(["env", *variables, *SERVED])
        gateway.wait_until(lambda: "127.0.0.1:2049 is down: Connection refused" in gateway.output())
        self.assertIn("listening on :20050 for 127.0.0.0/8", gateway.output())
        self.assertIn("in use", self.complaint([*SERVED, "--listen", "20050"], 1))
        gateway.process.terminate()
        self.assertEqual(gateway.process.wait(), 0)
        self.assertEqual(json.loads(file.read_text())["server_failures"], 1)
