"""ibv_wr_* posting beside ibv_post_send."""

from matches import Match, perftest
from report import Target
from speed import RATIO, Row

TITLE = "The two ways to post"
NO_LATER = Target("at most", 1.0, RATIO)
NO_FEWER = Target("at least", 0.95, RATIO)


def wr_beside_post_send(program: str) -> Match:
    # perftest uses ibv_wr_* only on adapters that it knows, such as a ConnectX-5.
    known = ["--part-id", "4119", "--shm-tier", "map"]
    row = Row(program, 8, "ibv_post_send", NO_LATER if program.endswith("_lat") else NO_FEWER)
    old = perftest(known, arguments=["--use_old_post_send"])
    return Match(row, perftest(known), old, f"{program} -s 8 by ibv_wr_*")


ROWS = {
    "wr-write-lat": wr_beside_post_send("ib_write_lat"),
    "wr-write-rate": wr_beside_post_send("ib_write_bw"),
    "wr-send-rate": wr_beside_post_send("ib_send_bw"),
}
