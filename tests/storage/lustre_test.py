"""farwire lnet-router between two virtual machines that run Lustre's own modules.

TEST_LUSTRE names a built source tree of Lustre 2.17, for the kernel of those machines.
"""

import json
import os
import re
import shlex
import signal
import subprocess
import sys
from pathlib import Path

from support import TestCase

LUSTRE, LAUNCHER = os.environ["TEST_LUSTRE"], os.environ["TEST_LAUNCHER"]
WIRE = {"rxe": "roce", "siw": "iwarp"}[os.environ["TEST_NETWORK"]]
CLIENT, RDMA_SIDE = "192.0.2.2@o2ib", "192.0.2.1@o2ib"
SERVER, TCP_SIDE = "203.0.113.2@tcp", "203.0.113.1@tcp"
# Runs each line of its input, and answers with the status and the output.
OBEY = """import json, subprocess, sys
for line in sys.stdin:
    print(json.dumps(subprocess.getstatusoutput(json.loads(line))), flush=True)"""


class Guest:
    def __init__(self, test, *wrapper):
        pipes = dict(stdin=subprocess.PIPE, stdout=subprocess.PIPE)
        here = test.enterContext(open("/proc/self/ns/net")).fileno()
        self.first_namespace = f"/proc/$PPID/fd/{here}"
        self.modules = set()
        command = [*wrapper, sys.executable, "-c", OBEY]
        self.process = subprocess.Popen(command, text=True, pass_fds=[here], **pipes)
        test.addCleanup(self.process.communicate)

    def beside(self, command):
        print(json.dumps(command), file=self.process.stdin, flush=True)
        status, output = json.loads(self.process.stdout.readline())
        assert status == 0, f"{command}\n{output}"
        return output

    def run(self, script):
        path = f"export LUSTRE={LUSTRE}/lustre PATH={LUSTRE}/lnet/utils:{LUSTRE}/lustre/utils:$PATH"
        return self.beside("timeout 200 kernel-peer exec " + shlex.quote(f"set -e; {path}; {script}"))

    def load(self, *names):
        """After what they depend on, of which some is the kernel's own."""
        for name in names:
            if name in self.modules:
                continue
            self.modules.add(name)
            if not (path := next(Path(LUSTRE).rglob(f"{name}.ko"), None)):
                self.run(f"modprobe {name}")
                continue
            self.load(*re.findall(r"[^,\s]+", self.beside(f"modinfo --field depends {path}")))
            self.run(f"insmod {path}")


class Lustre(TestCase):
    def setUp(self):
        self.client = Guest(self)
        self.server = Guest(self, "kernel-peer", "run", "--timeout", "700", "--")
        namespace = self.server.first_namespace
        self.server.beside(f"ip link set wire down name far && ip link set far netns {namespace}")
        self.client.beside("ip address add 203.0.113.1/24 dev far && ip link set far up")
        self.server.run("ip address flush dev eth0; ip address add 203.0.113.2/24 dev eth0")
        self.start_router()
        for guest, driver, near, far, router in (
            (self.client, "ko2iblnd", "o2ib", "tcp", RDMA_SIDE),
            (self.server, "ksocklnd", "tcp", "o2ib", TCP_SIDE),
        ):
            guest.load(driver)
            guest.run(f"lnetctl lnet configure; lnetctl net add --net {near} --if eth0")
            guest.run(f"lnetctl route add --net {far} --gateway {router}")
            guest.load("lnet_selftest")

    def start_router(self):
        command = [LAUNCHER, "lnet-router", "--wire", WIRE, "--nid", RDMA_SIDE, "--nid", TCP_SIDE]
        self.router = self.start([*command, "--allow", "192.0.2.0/24,203.0.113.0/24"])
        self.router.wait_until(lambda: "routing between" in self.router.output())

    def check_pings(self):
        for guest, other in ((self.server, CLIENT), (self.client, SERVER)):
            again = f"until lnetctl ping {other} 2>&1 | grep -q 'primary nid'; do sleep 1; done"
            self.assertIn(other, guest.run(f"{again}; lnetctl ping {other}"))

    def forwarded_bytes(self):
        count = self.router.output().count("forwarded_bytes")
        self.router.process.send_signal(signal.SIGUSR1)
        self.router.wait_until(lambda: self.router.output().count("forwarded_bytes") > count)
        return int(re.findall(r'"forwarded_bytes": ?(\d+)', self.router.output())[-1])

    def check_selftest(self):
        before = self.forwarded_bytes()
        tests = "; ".join(
            f"lst add_test --batch all --loop 4 --from {near} --to {far} brw {way} check=full size={size}"
            for near, far in (("rdma", "tcp"), ("tcp", "rdma"))
            for way in ("read", "write")
            for size in ("4k", "1M")
        )
        errors = self.server.run(
            f"""export LST_SESSION=1; lst new_session test; lst add_batch all
            lst add_group rdma {CLIENT}; lst add_group tcp {SERVER}; {tests}; lst run all
            while lst query all | grep -q running; do sleep 1; done
            lst show_error rdma tcp; lst end_session"""
        )
        self.assertEqual(errors.count("Total 0 error nodes"), 2, errors)
        self.assertGreater(self.forwarded_bytes() - before, 16 << 20)

    def check_file_system(self):
        self.client.load("crc32_generic", "lustre", "mgc", "osc")
        self.server.load("crc32_generic", "lustre", "mgc", "osd_wbcfs", "mgs", "mdt", "mdd", "lod", "ofd", "osp")
        for name in ("mdt", "ost"):
            facts = f"OSD_WBC_TGT_TYPE={name.upper()} OSD_WBC_INDEX=0 OSD_WBC_MGS_NID={SERVER}"
            facts += f" OSD_WBC_PRIMARY_MDT={int(name == 'mdt')} OSD_WBC_FSNAME=lustre"
            self.server.run(f"mkdir /tmp/{name}; {facts} mount.lustre lustre-wbcfs /tmp/{name}")
        mount = f"mount.lustre {SERVER}:/lustre /mnt"
        before = self.forwarded_bytes()
        sums = self.client.run(
            f"""{mount}; head -c 5000001 /dev/urandom >/tmp/file; md5sum </tmp/file
            mkdir /mnt/folder; cp /tmp/file /mnt/folder; umount /mnt
            {mount}; md5sum </mnt/folder/file; umount /mnt"""
        )
        written, read = re.findall(r"\w{32}", sums)
        self.assertEqual(read, written)
        self.assertGreater(self.forwarded_bytes() - before, 10_000_000)

    def test_pings_selftest_and_files_pass_before_and_after_a_restart(self):
        for nid in (CLIENT, SERVER):
            self.assertIn(f"  {nid} up", self.output([LAUNCHER, "lnet-ping", "--wire", WIRE, nid]))
        self.check_pings()
        self.check_selftest()
        self.router.process.kill()
        self.router.process.wait()
        self.start_router()
        self.check_pings()
        self.check_selftest()
        self.check_file_system()
