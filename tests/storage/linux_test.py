"""Linux's own NFS client and iSER initiator, in a virtual machine on rxe or siw."""

import hashlib
import os
import random
import subprocess
from pathlib import Path

from guest import farwire
from servers import INITIATOR, LAUNCHER, MIB, SERVERS, TARGET, Servers
from support import PATIENCE

DRIVER = os.environ["TEST_NETWORK"]
WIRE = ["--wire", {"rxe": "roce", "siw": "iwarp"}[DRIVER], "--interface", "wire"]
HOST, GUEST = "192.0.2.1", "192.0.2.2"
SIZES = [0, 1, 3, 1023, 4097, 65539, MIB + 1, 2 * MIB + 4093]
LINKS = {"short": "x", "odd": "a/b/c", "long": "/".join(["n" * 199] * 20)}


def in_guest(script):
    command = ["kernel-peer", "exec", f"set -eo pipefail; {script}"]
    result = subprocess.run(command, capture_output=True, text=True, timeout=300)
    if result.returncode != 0:
        raise AssertionError(f"{script}\n{result.stdout}")
    return result.stdout


def checksum(data):
    return hashlib.md5(data).hexdigest()


class Mounts(Servers):
    def mount(self, version, source=f"{HOST}:/data"):
        # A gateway that is killed on RoCE leaves the client to its timeout, of 60 s by default.
        options = f"vers={version},proto=rdma,port=20049,timeo=50"
        if version == "3":
            options += ",nolock,mountport=20048"
        in_guest(f"{SERVERS}/sbin/mount.nfs {source} /mnt -n -o {options}")
        self.addCleanup(in_guest, "! mountpoint -q /mnt || umount -fl /mnt")
        self.assertRegex(in_guest("grep ' /mnt ' /proc/mounts"), f"vers={version},.*proto=rdma")

    def fill(self, name, size):
        data = random.Random(size).randbytes(size)
        (self.export / name).write_bytes(data)
        return data

    def assert_holds(self, name, data):
        self.assertEqual(checksum((self.export / name).read_bytes()), checksum(data), name)

    def check_files(self, files):
        """The guest reads each file and writes a copy, buffered and then direct at odd offsets."""
        script = "cd /mnt; md5sum " + " ".join(files)
        odd = "iflag=direct,skip_bytes oflag=direct,seek_bytes bs=300007 skip=1 seek=4095"
        script += f"""; for name in {" ".join(files)}; do
            dd status=none if=$name of=$name.buffered bs=1M
            dd status=none if=$name of=$name.direct {odd} conv=notrunc 2>/dev/null
        done"""
        sums = in_guest(script).split()[::2]
        self.assertEqual(sums, [checksum(data) for data in files.values()])
        for name, data in files.items():
            self.assert_holds(f"{name}.buffered", data)
            self.assert_holds(f"{name}.direct", bytes(4095) + data[1:] if data[1:] else b"")

    def check_names(self, entries):
        listing = in_guest("ls -U /mnt/folder | LC_ALL=C sort | md5sum").split()[0]
        self.assertEqual(listing, checksum("".join(f"{name}\n" for name in entries).encode()))
        script = "cd /mnt"
        for name in LINKS:
            script += f'; ln -s "$(readlink {name})" {name}.copy'
        in_guest(script)
        self.assertEqual({name: os.readlink(self.export / f"{name}.copy") for name in LINKS}, LINKS)

    def check_fio(self):
        job = "--name=fio --directory=/mnt --size=2M --rw=randwrite --bsrange=1k-256k"
        how = "--ioengine=libaio --iodepth=16 --direct=1 --verify=crc32c --verify_state_save=0"
        self.assertIn("err= 0", in_guest(f"fio {job} {how} --verify_fatal=1"))

    def check_big_file_across_a_kill(self, gateway, data):
        """Returns the new gateway."""
        copy = self.export / "big.copy"
        block = 4 * MIB - 3
        command = f"dd status=none if=/mnt/big of=/mnt/big.copy bs={block} oflag=direct"
        writer = self.start(["kernel-peer", "exec", command])
        writer.wait_until(lambda: copy.exists() and copy.stat().st_size % block != 0)
        gateway.process.kill()
        gateway.process.wait()
        self.assertLess(copy.stat().st_size, len(data))
        gateway = self.start_gateway(HOST, *WIRE)
        self.assertEqual(writer.process.wait(300), 0, writer.output())
        self.assert_holds("big.copy", data)
        return gateway

    def check_version(self, version):
        self.export.mkdir()
        files = {f"file{size}": self.fill(f"file{size}", size) for size in SIZES}
        big = self.fill("big", 64 * MIB)
        entries = [f"{number:04}{'e' * (number % 41)}" for number in range(2000)]
        (self.export / "folder").mkdir()
        for name in entries:
            (self.export / "folder" / name).touch()
        for name, target in LINKS.items():
            (self.export / name).symlink_to(target)

        self.start_ganesha(*([GUEST] if version == "3" else []))
        gateway = self.start_gateway(HOST, *WIRE)
        self.mount(version)
        self.check_files(files)
        self.check_names(entries)
        self.check_fio()
        self.assertRegex(gateway.output(), r"^.* listening on .*\n.* has connected, .*\n$")
        self.assertEqual(self.counters()["errors"], 0)
        gateway = self.check_big_file_across_a_kill(gateway, big)
        in_guest("umount /mnt")
        counters = self.stop_gateway(gateway)
        self.assertEqual(counters["errors"], 0, gateway.output())
        self.assertGreater(min(counters["invalidations"], counters["bytes_read"]), 0)


class Usual(Mounts):
    @classmethod
    def setUpClass(cls):
        # The emulated CPU's time goes by the packet. The other class has the usual MTU.
        subprocess.run("ip link set dev wire mtu 9000".split(), check=True)
        in_guest("ip link set dev eth0 mtu 9000")

    def test_version_3(self):
        self.check_version("3")

    def test_version_4_2(self):
        self.check_version("4.2")


class More(Mounts):
    def test_version_4_0(self):
        self.check_version("4.0")

    def test_version_4_1(self):
        self.check_version("4.1")

    def test_the_client_recovers_when_the_server_returns(self):
        ganesha = self.start_ganesha(GUEST)
        data = self.fill("file", 3 * MIB)
        gateway = self.start_gateway(HOST, *WIRE)
        self.mount("3")
        self.kill(ganesha, 2049)
        copier = self.start(["kernel-peer", "exec", "cp /mnt/file /mnt/copy"])
        gateway.wait_until(lambda: "is down" in gateway.output())
        self.start_ganesha(GUEST)
        self.assertEqual(copier.process.wait(120), 0, copier.output())
        self.assert_holds("copy", data)
        in_guest("umount /mnt")

    def test_the_gateway_on_the_guests_own_device(self):
        self.export.mkdir()
        files = {f"file{size}": self.fill(f"file{size}", size) for size in SIZES}
        self.start_ganesha(GUEST)
        command = f"exec {LAUNCHER} nfs-gateway --listen {GUEST} --server {HOST} --allow {GUEST}"
        gateway = self.start(["kernel-peer", "exec", f"echo $$ >/run/gateway.pid; {command}"])
        gateway.wait_until(lambda: "listening on" in gateway.output())
        self.mount("4.2", f"{GUEST}:/data")
        self.check_files(files)
        in_guest("umount /mnt; kill $(</run/gateway.pid)")
        self.assertEqual(gateway.process.wait(PATIENCE), 0)
        self.assertRegex(gateway.output(), f'(?s)has connected, by .* on {DRIVER}0.*"errors": 0')

    def test_linuxs_server_recalls_a_delegation_on_the_back_channel(self):
        # Ganesha's VFS gives no delegations.
        in_guest(
            f"""export PATH={SERVERS}/usr/sbin:$PATH
            modprobe nfsd; mount -t nfsd nfsd /proc/fs/nfsd
            mkdir -p /run/export /var/lib/nfs; mount -t tmpfs tmpfs /run/export
            echo before >/run/export/file; touch /var/lib/nfs/{{etab,rmtab}} /etc/exports
            exportfs -o rw,fsid=0,no_root_squash {HOST}:/run/export
            rpc.mountd -N 3 </dev/null >/dev/null 2>&1; rpc.nfsd -N 3 -G 10 2"""
        )
        self.addCleanup(in_guest, "echo 0 >/proc/fs/nfsd/threads")
        gateway = self.start_gateway(HOST, *WIRE, "--reserved-port", server=GUEST)
        self.mount("4.1", f"{HOST}:/")
        # A local writer waits until the reader has given its delegation back.
        script = "exec 3</mnt/file; grep -c DELEG /proc/locks; timeout 8 tee /run/export/file <<<after"
        self.assertEqual(in_guest(f"{script}; cat /mnt/file"), "1\nafter\nafter\n")
        in_guest("umount /mnt")
        counters = self.stop_gateway(gateway)
        self.assertEqual((counters["callbacks"] > 0, counters["errors"]), (True, 0))

    def test_linuxs_iser_initiator_writes_a_disk_of_tgtd(self):
        disk = self.start_tgtd(farwire(*WIRE[:2]), 8 * MIB)
        source = Path(os.environ["KERNEL_PEER_SHARE"]) / "source"
        data = random.Random(1).randbytes(8 * MIB)
        source.write_bytes(data)
        output = in_guest(
            f"""export PATH={SERVERS}/sbin:{SERVERS}/usr/sbin:$PATH
            export LD_LIBRARY_PATH=$(echo {SERVERS}/usr/lib/*-linux-gnu)
            modprobe -a ib_iser sd_mod; mkdir -p /etc/iscsi /run/lock/iscsi
            echo InitiatorName={INITIATOR} >/etc/iscsi/initiatorname.iscsi; touch /etc/iscsi/iscsid.conf
            iscsid </dev/null >/dev/null 2>&1
            node="iscsiadm --mode node --targetname {TARGET} --portal {HOST}:3260 --interface iser"
            $node --op new; timeout 60 $node --login
            for _ in {{1..100}}; do [[ -b /dev/sda ]] || sleep 0.1; done
            dd status=none if={source} of=/dev/sda bs=128k oflag=direct
            dd status=none if=/dev/sda bs=512k iflag=direct | md5sum"""
        )
        self.assertIn(checksum(data), output)
        self.assertEqual(checksum(disk.read_bytes()), checksum(data))
        in_guest("mkfs.ext4 -q /dev/sda && mount /dev/sda /mnt; echo a-new-file >/mnt/file; umount /mnt")
        self.assertIn(b"a-new-file", disk.read_bytes())
