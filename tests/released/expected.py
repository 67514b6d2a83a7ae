"""What release 0.1.0 left behind. Times are seconds after the start of generate.py's history."""

from datetime import UTC, datetime, timedelta
from pathlib import Path

STORE = Path(__file__).parent / "v0_1_0" / "store.json"
BACKUP = STORE.with_name("backup.jsonl")
START = datetime(2025, 1, 6, 8, 59, 40, tzinfo=UTC)
STOPPED = START + timedelta(seconds=12)

PRICES = range(0, 200, 4)
# By fleet and id: state, last success, failures and cursor.
ACCOUNTS = {
    ("orders", 1): ("ok", 9, 0, {"second": 9}),
    ("orders", 2): ("failing", 6, 2, {"second": 6}),
    ("orders", 3): ("parked", 7, 0, {"second": 7}),
    ("orders", 4): ("parked", 8, 0, {"second": 8}),
    ("orders", 5): ("ok", 5, 0, {"second": 5}),
    ("orders", 6): ("ok", 10, 0, {"second": 10}),
    ("orders", 7): ("ok", 11, 0, {"second": 11}),
    ("orders", 101): ("new", None, 0, None),
    ("tenants", "007"): ("ok", 10, 0, {"second": 10}),
    ("tenants", "acme"): ("ok", 10, 0, {"second": 10}),
    ("tenants", "zoë & co"): ("ok", 10, 0, {"second": 10}),
    ("tenants", "late"): ("new", None, 0, None),
    ("devices", -30): ("ok", 9, 0, {"second": 9}),
    ("devices", 10): ("ok", 9, 0, {"second": 9}),
    ("devices", 20): ("ok", 10, 0, {"second": 10}),
    ("devices", 2**70): ("ok", 11, 0, {"second": 11}),
    ("imports", 1): ("ok", 5, 0, {"resume": 1}),
    ("imports", 2): ("ok", 6, 0, {"second": 6}),
    ("imports", 3): ("ok", 7, 0, {"resume": 3}),
    ("imports", 5): ("ok", 5, 0, {"second": 5}),
    ("imports", 6): ("ok", 6, 0, {"resume": 6}),
    ("imports", 10): ("new", None, 0, None),
    ("feeds", 1): ("ok", 9, 0, {"second": 9}),
    ("feeds", 4): ("failing", 8, 1, {"second": 8}),
    ("ledgers", 1): ("ok", 5, 0, {"second": 5}),
    ("ledgers", 2): ("ok", 6, 0, {"second": 6}),
    ("reports", 1): ("ok", 9, 0, {"second": 9}),
    ("reports", 2): ("ok", 10, 0, {"second": 10}),
    ("archives", 1): ("ok", 9, 0, {"second": 9}),
    ("archives", 2): ("ok", 10, 0, {"second": 10}),
    **{("prices", number): ("failing", 8, 1, None) for number in PRICES},
}

# What each account's next call receives: last success, failures and cursor.
NEXT_CALLS = {
    (fleet, account_id): tuple(received)
    for (fleet, account_id), (state, *received) in ACCOUNTS.items()
    if state != "parked" and fleet != "ledgers"
} | {
    # The copy to a new period gives every slot the earliest last success among the old ones.
    ("reports", 2): (9, 0, {"second": 10}),
    ("archives", 2): (9, 0, {"second": 10}),
}

BURST = [f"burst-{number}" for number in range(1, 6)]


def second(moment):
    return moment and (moment - START).total_seconds()
