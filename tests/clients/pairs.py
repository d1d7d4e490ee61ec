"""Runs Debian's own RDMA programs, unmodified, as a server on one host and a client on another."""

import re
import subprocess

from support import PATIENCE, TestCase

# The programs' default ports.
PINGPONG_PORT = PERFTEST_PORT = 18515
RPING_PORT = UDADDY_PORT = 7174
RDMA_SERVER_PORT = RSTREAM_PORT = UCMATOSE_PORT = 7471


class Pairs(TestCase):
    """A subclass sets `server` and `client`, each a Host."""

    real_bugs = "^$"

    def serve(self, command, is_ready):
        server = self.start(self.server.command(command))
        server.wait_until(is_ready)
        return server

    def assert_no_word(self, output):
        """From farwire, apart from the summary of --check and the subclass's `real_bugs`."""
        messages = re.findall(r"farwire\[\d+\]: (?!check: | )(.*)", output)
        self.assertFalse([line for line in messages if not re.search(self.real_bugs, line)], output)

    def pair(self, server_command, is_ready, client_command, may_warn=False):
        """Runs both ends, which must succeed with no word from farwire. Returns their outputs."""
        server = self.start(self.server.command(server_command))
        try:
            server.wait_until(is_ready)
            client = self.start(self.client.command(client_command))
            try:
                succeeded = client.process.wait(PATIENCE) == server.process.wait(PATIENCE) == 0
            except subprocess.TimeoutExpired:
                succeeded = False
            client.process.kill()
        finally:
            server.process.kill()
            server.process.wait()
        both = f"\nserver:\n{server.output()}\nclient:\n{client.output()}"
        self.assertTrue(succeeded, f"{server.process.returncode}, {client.process.poll()}{both}")
        if not may_warn:
            self.assert_no_word(both)
        return server.output(), client.output()

    def tcp_listener(self, port):
        return lambda: self.server.has_tcp_listener(port)

    def rdma_listener(self, port):
        return lambda: self.server.has_rdma_listener(port)

    def check_pingpong(self, kind, *options, iterations=600):
        """These programs post 500 receives at first, and then more."""
        command = [f"ibv_{kind}_pingpong", "-c", "-n", str(iterations), *options]
        ends = self.pair(command, self.tcp_listener(PINGPONG_PORT), [*command, self.server.ipv4])
        for text in ends:
            self.assertIn(f"\n{iterations} iters in ", text)
            self.assertNotIn("invalid data", text)

    def check_rping(self, address, *options):
        options = ["-a", address, "-C", "5", "-V", "-v", *options]
        ends = self.pair(
            ["rping", "-s", *options], self.rdma_listener(RPING_PORT), ["rping", "-c", *options]
        )
        for text in ends:
            self.assertEqual(re.findall(r"ping data: rdma-ping-(\d): ", text), list("01234"))
            self.assertNotIn("mismatch", text)

    def check_rstream(self, *options):
        """Several rings' worth, in transfers that do not divide a ring."""
        command = ["rstream", "-S", "50001", "-C", "4", "-I", "3", "-T", "v", *options]
        client = [*command, "-s", self.server.ipv4]
        for text in self.pair(command, self.rdma_listener(RSTREAM_PORT), client):
            self.assertRegex(text, r"custom +48k +4 +3 ")

    def check_perftest(self, program, *options):
        command = [program, *options]
        listener = self.rdma_listener if "-R" in options else self.tcp_listener
        for tries_left in (2, 1, 0):
            try:
                _, client = self.pair(command, listener(PERFTEST_PORT), [*command, self.server.ipv4])
                break
            except AssertionError as failure:
                # With -R the client makes a second connection without waiting for the server's
                # second listener, and an emulated server can lose that race by any margin.
                is_early = re.search(r"RDMA_CM_EVENT_REJECTED; error: (8|-111)\.", str(failure))
                if not (tries_left and is_early and self.server.is_emulated):
                    raise
        # Bytes, iterations, and then the figures, of which some may round to 0.
        row = re.search(r"#bytes.*\n(?:[A-Z].*\n)* \d+\s+\d+\s+([\d. \t]*)", client)
        # On a busy or emulated CPU, perftest may fail to time its own clock.
        has_figure = row and re.search("[1-9]", row[1])
        self.assertTrue(has_figure or "Correlation coefficient" in client, client)
