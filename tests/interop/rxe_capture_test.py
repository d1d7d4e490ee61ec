"""What tshark makes of the packets that farwire sent during rxe_test."""

import os
import unittest

from dissection import dissect

OURS = "udp.dstport == 4791 && !icmp && !icmpv6 && (ip.src == 192.0.2.1 || ipv6.src == 2001:db8::1)"
FIELDS = {
    "frame": "frame.number",
    "opcode": "infiniband.bth.opcode",
    "asks": "infiniband.bth.a",
    "attribute": "infiniband.mad.attributeid",
    "malformed": "_ws.malformed",
}


class Capture(unittest.TestCase):
    @classmethod
    def setUpClass(cls):
        cls.packets = dissect(os.environ["TEST_CAPTURE"], OURS, FIELDS)

    def numbers(self, field):
        return {int(packet[field], 0) for packet in self.packets if packet[field]}

    def test_every_packet_is_well_formed_infiniband(self):
        bad = [packet for packet in self.packets if packet["malformed"] or not packet["opcode"]]
        self.assertEqual(bad[:10], [])

    def test_the_capture_has_each_kind_of_packet(self):
        # InfiniBand Architecture Specification, volume 1, 9.2.1.
        opcodes = {
            "RC Send": {0x00, 0x01, 0x02, 0x04},
            "RC Write": {0x06, 0x07, 0x08, 0x0A},
            "Read request and responses": {0x0C, 0x0D, 0x0E, 0x0F},
            "acknowledgements": {0x11, 0x12},
            "atomics": {0x13, 0x14},
            "UC Send": {0x20, 0x21, 0x22},
            "UD Send": {0x64},
        }
        for kind, wanted in opcodes.items():
            self.assertEqual(wanted - self.numbers("opcode"), set(), kind)

    def test_most_writes_of_a_burst_ask_for_no_ack(self):
        asks = [packet["asks"] for packet in self.packets if int(packet["opcode"], 0) == 0x0A]
        self.assertGreater(asks.count("0"), len(asks) / 2)

    def test_the_capture_has_each_step_of_a_connection(self):
        req, rej, rep, rtu, dreq, sidr_req, sidr_rep = 0x10, 0x12, 0x13, 0x14, 0x15, 0x17, 0x18
        wanted = {req, rej, rep, rtu, dreq, sidr_req, sidr_rep}
        self.assertEqual(wanted - self.numbers("attribute"), set())
