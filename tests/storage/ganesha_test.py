"""Many clients of our own, through the gateway to NFS-Ganesha."""

import os
import signal

from servers import LAUNCHER, MIB, Servers
from support import PATIENCE


class Crowd(Servers):
    def await_progress(self, clients, words="verified"):
        for client, known in [(client, client.output().count(words)) for client in clients]:
            client.wait_until(lambda: client.output().count(words) > known + 1)

    def test_32_clients_go_on_while_one_stalls_and_the_server_restarts(self):
        ganesha = self.start_ganesha()
        gateway = self.start_gateway("127.0.0.1", "--credits", "2")
        for number in range(32):
            (self.export / str(number)).touch()
        load = [LAUNCHER.with_name("nfs-load"), "rdma", "127.0.0.1:20049", "127.0.0.1:20048"]
        clients = [self.start([*load, "/data", str(number), "churn"]) for number in range(32)]
        stalled, *others = clients
        self.await_progress(clients)

        os.kill(stalled.process.pid, signal.SIGSTOP)
        self.await_progress(others)
        self.assertLessEqual(self.counters()["buffer_bytes"], 32 * 2 * (MIB + 65536))
        self.kill(ganesha, 2049)
        gateway.wait_until(lambda: "is down: Connection refused" in gateway.output())
        self.start_ganesha()
        self.await_progress(others)
        self.assertIn("is back", gateway.output())
        os.kill(stalled.process.pid, signal.SIGCONT)
        self.await_progress([stalled])

        for client in clients:
            client.process.stdin.close()
            client.process.stdin = None
        for client in clients:
            self.assertEqual(client.process.wait(PATIENCE), 0, client.last_output())
            self.assertNotIn("connection 1\n", client.output().splitlines(keepends=True)[-1])
        self.assertEqual(self.stop_gateway(gateway)["errors"], 0)
