"""farwire under --wire roce, with loss and with many senders, beside itself without."""

from dataclasses import dataclass, field
from statistics import median

from matches import Contender, Match, bandwidth, perftest
from networks import ETHERNET_MTU, ROCE, on_loopback
from report import Target
from running import Machine
from speed import RATIO, Row, figure

FAIR_SHARE = Target("at least", 0.25, RATIO)

# A kernel passes a batch of segments through loopback as one packet, which a filter drops whole.
SINGLE_PACKETS = ["ip", "link", "set", "dev", "lo", "gso_max_segs", "1"]
LOSS = [
    "nft",
    """table inet loss {
      chain input {
        type filter hook input priority filter
        udp dport 4791 numgen random mod 100 < 1 drop
      }
    }""",
]


@dataclass
class Incast:
    """Runs bench-incast for its own fixed time, and keeps the slowest QP's share of each run."""

    senders: int
    qps_each: int
    shares: list[float] = field(default_factory=list)

    def __call__(self, machine: Machine, row: Row, _count: int) -> float:
        program = [machine.program("bench-incast"), str(self.senders), str(self.qps_each)]
        preload = f"LD_PRELOAD={machine.program('bench-small-buffers.so')}"
        output = machine.run(["env", preload, *machine.on_farwire(ROCE, program)], core_count=2)
        seconds = row.size / figure(output, 0)
        self.shares.append(float(output.split()[-1]))
        return seconds

    def fairness(self, label: str) -> list[list[str]]:
        if not self.shares:
            return []
        share = median(self.shares)
        result = [RATIO.format(share), FAIR_SHARE.spread(self.shares)]
        labels = [f"{label}: the slowest", "", "an even share", ""]
        return [[*labels, *result, str(FAIR_SHARE), FAIR_SHARE.verdict(share)]]


def incast(label: str, senders: int, qps_each: int) -> Match:
    many = Incast(senders, qps_each)
    ours, theirs = (Contender(one, [ETHERNET_MTU], True) for one in (many, Incast(1, 1)))
    return Match(bandwidth("one QP", 0.7), ours, theirs, label, lambda: many.fairness(label))


OURS = perftest(ROCE)
ROWS = {
    **on_loopback(ROCE),
    "roce-loss": Match(
        bandwidth("no loss", 0.3),
        perftest(ROCE, SINGLE_PACKETS, LOSS),
        perftest(ROCE, SINGLE_PACKETS),
        "ib_write_bw, 1% of packets lost",
    ),
    "roce-burst-loss": Match(
        bandwidth("no loss", 0.3), perftest(ROCE, LOSS), OURS, "ib_write_bw, 1% of batches lost"
    ),
    "roce-senders": incast("Eight senders", 8, 1),
    "roce-qps": incast("256 QPs", 1, 256),
}
