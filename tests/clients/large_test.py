"""Debian's Ceph, QEMU, PyTorch and iperf3, with the settings of docs/compatibility.md."""

import json
import random
import socket
import uuid
from pathlib import Path

from hosts import switched
from places import MIB, Placed, installed, on
from support import STAGE, launch


def noise(size, seed):
    return random.Random(seed).randbytes(size)


CEPH_CONF = """\
[global]
ms_type = async+rdma
ms_async_rdma_device_name = farwire0
ms_async_rdma_gid_idx = 1
ms_async_rdma_receive_buffers = 1024
ms_async_rdma_receive_queue_len = 512
ms_async_rdma_send_buffers = 256

fsid = {fsid}
mon_host = v2:{monitor}:3300
public_network = 192.0.2.0/24
auth_cluster_required = none
auth_service_required = none
auth_client_required = none
ms_mon_client_mode = crc
run_dir = {folder}
crash_dir = {folder}
keyring = /dev/null
log_file = {folder}/$name.log
mon_cluster_log_file = {folder}/cluster.log
mon_data = {folder}/$name
mon_data_avail_crit = 1
osd_data = {folder}/$name
osd_objectstore = memstore
osd_crush_chooseleaf_type = 0
"""


class Ceph(Placed):
    """A monitor and three OSDs, each of which gets a copy of every object."""

    def run_on(self, host, *command):
        result = launch(host.command([*command, "-c", self.folder / "ceph.conf"]))
        self.assertEqual(result.returncode, 0, result.stderr)
        return result.stdout

    def start_on(self, host, *command):
        return self.start(host.command([*command, "-f", "-c", self.folder / "ceph.conf"]))

    def start_cluster(self, nodes):
        conf = CEPH_CONF.format(fsid=uuid.uuid4(), monitor=nodes[0].ipv4, folder=self.folder)
        (self.folder / "ceph.conf").write_text(conf)
        self.run_on(nodes[0], installed("ceph-mon"), "--mkfs", "-i", "a")
        monitor = self.start_on(nodes[0], "ceph-mon", "-i", "a")
        monitor.wait_until(lambda: nodes[0].has_tcp_listener(3300))
        osds = []
        for node in nodes:
            identity = str(uuid.uuid4())
            number = self.run_on(node, "ceph", "osd", "new", identity).strip()
            launch(node.plain(["mkdir", self.folder / f"osd.{number}"]))
            self.run_on(node, installed("ceph-osd"), "--mkfs", "-i", number, "--osd-uuid", identity)
            osds.append(self.start_on(node, "ceph-osd", "-i", number))
        status = lambda: json.loads(self.run_on(nodes[0], "ceph", "osd", "stat", "-f", "json"))
        monitor.wait_until(lambda: status()["num_up_osds"] == len(nodes))
        self.run_on(nodes[0], "ceph", "osd", "pool", "create", "objects", "8")
        return osds

    @on("auto", "hosts")
    def test_objects_outlive_an_osd(self):
        is_one_host = self.server is self.client
        nodes = [self.client] * 3 if is_one_host else switched(self, 3, self.client.options)
        osds = self.start_cluster(nodes)
        objects = {f"object-{seed}": noise(4 * MIB + seed, seed) for seed in range(6)}
        for name, data in objects.items():
            (self.folder / name).write_bytes(data)
            self.run_on(nodes[0], "rados", "-p", "objects", "put", name, self.folder / name)
        osds[2].process.kill()
        self.run_on(nodes[0], "ceph", "osd", "down", "2")
        for name, data in objects.items():
            self.run_on(nodes[1], "rados", "-p", "objects", "get", name, self.folder / "copy")
            self.assertTrue((self.folder / "copy").read_bytes() == data, name)
        self.assert_carried(send=2 * 6 * 4 * MIB)


class Machine:
    """A virtual machine of 64 MiB that is paused, and its monitor."""

    def __init__(self, test, host, name, *options):
        path = test.folder / name
        command = [installed("qemu-system-x86_64"), *"-S -m 64 -nodefaults -display none".split()]
        self.qemu = test.start(host.command([*command, "-qmp", f"unix:{path},server", *options]))
        self.socket = test.enterContext(socket.socket(socket.AF_UNIX))
        self.socket.settimeout(30)
        self.qemu.wait_until(lambda: self.socket.connect_ex(str(path)) == 0)
        self.answers = map(json.loads, test.enterContext(self.socket.makefile()))
        next(self.answers)
        self.ask("qmp_capabilities")

    def ask(self, command, **arguments):
        self.socket.sendall(json.dumps({"execute": command, "arguments": arguments}).encode())
        answer = next(answer for answer in self.answers if "event" not in answer)
        assert "return" in answer, f"{answer}\n{self.qemu.output()}"
        return answer["return"]

    def await_migration(self):
        self.qemu.wait_until(lambda: self.ask("query-migrate").get("status") == "completed")


class Qemu(Placed):
    def check_migration(self, pins_all):
        memory, address = noise(40 * MIB, 1), 16 * MIB
        (self.folder / "memory").write_bytes(memory)
        loader = f"loader,file={self.folder}/memory,addr={address},force-raw=on"
        source = Machine(self, self.client, "source", "-device", loader)
        target = Machine(self, self.server, "target", "-incoming", "defer")
        uri = f"rdma:{self.server.ipv4}:4444"
        capabilities = [{"capability": "rdma-pin-all", "state": pins_all}]
        source.ask("migrate-set-capabilities", capabilities=capabilities)
        target.ask("migrate-incoming", uri=uri)
        source.ask("migrate", uri=uri)
        source.await_migration()
        target.await_migration()
        target.ask("pmemsave", val=address, size=len(memory), filename=f"{self.folder}/copy")
        self.assertTrue((self.folder / "copy").read_bytes() == memory)
        self.assert_carried(write=len(memory))

    @on("auto", "roce", "iwarp", "hosts")
    def test_migration(self):
        self.check_migration(pins_all=False)

    @on("auto", "hosts")
    def test_migration_with_all_memory_registered(self):
        self.check_migration(pins_all=True)


class TensorPipe(Placed):
    @on("auto", "roce", "hosts")
    def test_remote_calls(self):
        if launch(["/usr/bin/python3", "-c", "import torch"]).returncode != 0:
            self.skipTest("PyTorch is not installed")
        interface = ["env", "GLOO_SOCKET_IFNAME=eth0", "TP_SOCKET_IFNAME=eth0"]
        command = [*interface, "/usr/bin/python3", STAGE / "torch_rpc.py", self.server.ipv4]
        for text in self.pair([*command, "0"], self.tcp_listener(29500), [*command, "1"]):
            self.assertIn("all is right", text)
        self.assert_carried(write=2 * 2 * 10 * 4 * MIB)


class Iperf(Placed):
    @on("auto", "roce", "iwarp", "hosts")
    def test_under_librspreload(self):
        """Its --file garbles what follows a short write, so only the amount is checked."""
        preload = next(Path("/usr/lib").glob("*/rsocket/librspreload.so"))
        command = ["sh", "-c", f'LD_PRELOAD="$LD_PRELOAD {preload}" exec "$@"', "sh", installed("iperf3")]
        client = [*command, "--client", self.server.ipv4, "--bytes", "8M"]
        _, text = self.pair([*command, "--server", "--one-off"], self.rdma_listener(5201), client)
        self.assertIn("iperf Done.", text)
        self.assert_carried(write=7 * MIB)
