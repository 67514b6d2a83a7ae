"""RedBeat with an entry for each slot. Its lock lets a second beat stand by."""

import os
from datetime import UTC, datetime
from urllib.parse import urlsplit

from redbeat.schedules import rrule

from chaos.plan import LEASE, MASTER_NAME, PERIOD
from chaos.workloads.common import new_alternative, refresh_slot

app = new_alternative("red_beat")
store = urlsplit(os.environ["ACCTSCHED_REDIS_URL"])
first_turn = int(os.environ["CHAOS_BEGAN"]) // PERIOD * PERIOD
app.conf.update(
    beat_scheduler="redbeat.RedBeatScheduler",
    beat_max_loop_interval=1,
    # Its data takes the store's relay, so that a fault of the broker spares it too.
    redbeat_redis_url="redis-sentinel://",
    redbeat_redis_options={
        "sentinels": [(store.hostname, store.port)],
        "service_name": MASTER_NAME,
        "retry_period": -1,
    },
    redbeat_lock_timeout=LEASE,
    # A rule keeps each slot to its own step, where a plain interval would drift.
    beat_schedule={
        f"slot-{slot}": {
            "task": "refresh",
            "args": [slot],
            "schedule": rrule(
                "SECONDLY", interval=PERIOD, dtstart=datetime.fromtimestamp(first_turn + slot, UTC)
            ),
        }
        for slot in range(PERIOD)
    },
)


@app.task(name="refresh")
def refresh(slot):
    refresh_slot(slot)
