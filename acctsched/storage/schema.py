"""Every Redis key and hash field of the storage format. A name that is not listed here fails.

A script gets a table with `-- schema: NAME`. In `a=b`, the code says `a` and Redis stores `b`. A
stored name that ends in a colon is followed by the name of a fleet, bucket, job or lane.
"""

from collections.abc import Mapping
from typing import Any

# A store has format 1 until it holds what release 0.1.0 would misread. Format 2 only adds.
FORMAT_VERSION = 2
# Every key begins with this. The hash tag keeps them all on one node of a cluster.
ROOT = "{prefix}:{{s}}:"


def _names(*groups: str) -> dict[str, str]:
    pairs = (name.split("=") for group in groups for name in group.split())
    return {pair[0]: pair[-1] for pair in pairs}


ROOT_KEYS = _names(
    "meta",  # hash: META_FIELDS
    "apps",  # hash: the apps that were given a longer prefix than this one
    "alarms",  # sorted set: the instants of the alarms in transit
    "definers",  # sorted set: fleets, quotas and jobs, by the start time of their worker
    "definers_seen=definers:seen",  # sorted set: those start times, by when last heard from
    "workers",  # sorted set: workers, by when last heard from
    "worker_details=workers:details",  # hash: each one's pool, queues and fleets
    "fleets",  # set: the names of the fleets
    "fleet=fleet:",  # hash: FLEET_FIELDS. A copy in progress is a fleet with an unprintable name.
    "cursors=cursors:",  # hash: a fleet's cursors, by token
    "touched=touched:",  # set: the tokens that were added or removed during a fleet's sync
    "moves",  # sorted set: the latest moves, by how many accounts had been moved in all
    "recent=recent: day=day:",  # lists: a fleet's readings, by step and by five minutes
    "quota=quota:",  # hash, for each bucket: QUOTA_FIELDS
    "in_flight=in_flight:",  # hash: a bucket's calls in flight and their deadline, by holder
    # These four sorted sets are for each bucket. See limits/lua/lib/waiters.lua.
    "waiters=waiters: waiters_due=waiters_due:",
    "reservations=reservations: reservations_due=reservations_due:",
    "changed_limits",  # sorted set: the latest buckets whose limits or hold were changed, in order
    "key_overrides=key_overrides:",  # hash: an operator's limits for a quota's keys, as JSON
    "crowded=crowded:",  # sorted set: a quota's most crowded keys, by until when
    "taken_quotas",  # sorted set: the quotas that `take` has used, by when it last did
    "waitlists",  # set: the namespaces that have a waitlist
    "listeners listener=listener:",  # hashes: each listener's subscription; LISTENER_FIELDS
    "recent_events",  # list: the latest events of all listeners, newest first
    # A list and two sorted sets, for each listener. See jobs/lua/lib/listeners.lua.
    "events=events: open_events=open_events: retrying_events=retrying_events:",
)

# A fleet's accounts are under its random namespace, so that a copy can be swapped in at once.
NAMESPACE_KEYS = _names(
    "pages",  # hash: the text of each page of ids
    "page_index=fences",  # sorted set: each page's last key, id, size and sweep number
    "sizes slots",  # hashes, by slot: its accounts; its sweep number and times
    "new_counts=waiting first_sweep_counts=firsts",  # hashes, by slot: accounts in that join state
    "turns sweeps",  # sorted sets: slots by next turn; open sweeps by the turn that they serve
    "coming_turns",  # sorted set: slots that are not plain, by their first turn from this step on
    "catch_ups",  # sorted set: the overdue slots that may open in this step, in order
    "schedules schedule_sizes",  # hashes, by number: see fleets/lua/lib/schedules.lua; its accounts
    "schedule_numbers reviews",  # hash: numbers by text; sorted set: by when a tick must look at it
    "directory",  # hash: see fleets/members/lua/lib/directory.lua
    "reschedules",  # hash, by key: the slot that a leased account is to change to
    "owed_turns",  # hash, by key: the turn of its old schedule that a rescheduled account is owed
    "served_turns",  # see fleets/refresh/lua/lib/served_turns.lua
    "departed",  # hash, by token: the keys that an account had when it was removed in mid-call
    "next_in next_in_turns next_in_counts",  # see fleets/lua/lib/next_in.lua; the last is by slot
    "newcomers first_runs extra_sweeps",  # see fleets/refresh/lua/lib/extra_work.lua
    "passes owed_to_refresh_all owed_to_cron",  # see fleets/refresh/lua/lib/passes.lua
    "pending_ranges=todo leased_ranges=held",  # sorted sets: the unfinished parts of open sweeps
    "leases batches",  # sorted set and hash, by holder: its deadline; its work
    "leased_accounts=busy",  # hash: the holder of each account that is leased outside a range
    "stuck",  # set: the accounts whose call has timed out and not ended
    "records parked",  # hashes, by key: its record; why it is parked
    "irregular=flagged",  # sorted set: the keys in records, parked or leased_accounts, in order
    "by_age=aged",  # sorted set: the accounts that have a record and are not parked, stalest first
    "failing_since=failure_runs",  # sorted set: failing accounts, by their first failure
    "parked_failing",  # sorted set: those of `failing` that are parked, which its counts leave out
    "passed_over",  # sorted set: see fleets/refresh/lua/lib/failures.lua
    "open_requests",  # sorted set: those whose call for a `refresh_now` has not ended
    "failing tracebacks",  # sorted set and hash: failing accounts by cause; a traceback by cause
    "origins",  # hash, by cause: where its exception was raised and its status, as JSON
    "retry requested=asked rerun slow",  # sorted sets: the four due sets
    "unfinished",  # hash: when each refresh began that is taking several calls
    "waiting_since put_off line",  # hash and sorted sets: see fleets/refresh/lua/lib/line.lua
    "waitlist waitlisted waitlist_checks",  # see fleets/lua/lib/waitlist.lua
    "canaries",  # list: up to eight accounts that succeeded lately, for the breaker
)

JOB_KEYS = _names(
    "table=jobs:table states=jobs:states",  # hashes, by name: definition; pause, counts and error
    "due=jobs:due ended=jobs:ended",  # sorted sets: jobs by next step; others by when to drop them
    "planned=jobs:planned",  # sorted set: names, by when their next turn was planned
    "declared=jobs:declared",  # sorted set: names, by when a worker last declared them
    "failing=jobs:failing halted=jobs:halted",  # sorted sets: names, by since when
    "history=jobs:history:",  # list: a job's last 20 runs
    "runs=jobs:runs open=jobs:open",  # hashes: each open run by id; the ids by job
    "ready=jobs:ready: resend=jobs:resend leases=jobs:leases",  # sorted sets: run ids in each state
    "put_off=jobs:put_off",  # sorted set: the instants at which runs that were put off are due
    "held_up=jobs:held_up",  # sorted set: jobs that skip turns for a put-off run, by until when
    "stuck=jobs:stuck",  # sorted set: the runs that have timed out and not ended, by since when
    "lanes=jobs:queues lane=jobs:queue:",  # set and hash: the lanes with ready runs; LANE_FIELDS
    "holders=jobs:holders:",  # sorted set: those that are busy with a lane's runs, by deadline
    "active=jobs:active:",  # sorted set: a queue's lanes with ready runs, by when one last started
    "tasks=jobs:tasks routes=jobs:routes",  # by task: when last announced; the queue that it names
)

META_FIELDS = _names(
    "format tick owner",  # what every script checks first
    "last_tick undispatched_since",  # when a tick last began, and one that has not finished
    "resumed_at",  # when a tick last came after more than three steps with none
    "last_beat has_had_workers",  # the last tick that was no alarm; whether any has reported
    "event_counter",  # the last event's number
    "moved",  # how many accounts have been moved between fleets
    "used lost_at",  # whether workers have used this store, and when they last found it empty
    "job_counter job_table restored_job_table",  # the last job's number, and job tables' ids
)

# storage/lua/lib/in_transit.lua counts messages with these.
_IN_TRANSIT = "sent arrived sent_step probes"
# A quota has these, and so has a fleet without one. See limits/lua/lib/sweep_delay.lua.
_PROVIDER = "hold_until sweep_delay_ends sweep_delay_gap next_sweep_delay line_served_in"

FLEET_FIELDS = _names(
    "timeout catch_up queue bulk concurrency breaker first_run paced",  # the definition
    "quota",  # the ids of the buckets that each call takes from, one to a line
    "wanted_ids wanted_slots wanted_placement wanted_cron",  # the layout that the code declares
    "ids slots placement cron space last_page",  # the stored layout, its namespace and last page id
    "scheduled",  # the accounts that have their own schedule; absent if there has never been one
    "scheduled_rate next_in_rate",  # their turns in a step, and how many more `next_in` makes
    "planned_in",  # the latest step in which a turn was planned
    "pass_began pass_ended pass_from pass_done",  # a `refresh_all`: its next slot, and its accounts
    "latest_match",  # the step of the latest turn of its own cron that a sweep has opened for
    "first_step inherited",  # a copy's first turn, and its accounts' shared last success
    "copier copier_until copy syncer syncer_until",  # the two leased roles, and the copy's name
    "created accounts refreshed failed moved_away call_us timed_calls",  # counts, and call time
    "removals",  # how many swaps have removed accounts, so that a batch can tell if any has
    "parks",  # how many times an operator has parked accounts, for the same purpose
    "announced progress read_at",  # when it was last declared, worked on, and given a reading
    "read_stale read_judged",  # the counts of accounts in its latest reading
    "paused paused_until resumed source_error",  # what status reports
    "moved_calls_end",  # when the calls must have ended that a move left in another fleet
    "batch_size last_lane catch_ups catch_up_step seed",  # how the next claim is chosen
    "stalls stalled_until slow_share_used_until",  # limits on calls that time out or fail slowly
    "paced_step paced_left paced_next",  # see fleets/refresh/lua/lib/pacing.lua
    "seen_change waitlist_reset_at waitlist_seen_at waitlist_yields_until",  # see releases.lua
    "line_yields_to served_turn succeeded_at",  # when the line of put-off accounts must yield
    "evidence repeats repeats_step threshold unconfirmed breaker_probes",  # the breaker's verdict
    "breaker_opened_at breaker_news",  # the second is "opened" or "closed", until it is logged
    # The breaker limits calls in rounds. See limits/lua/lib/breaker.lua.
    "allowance allowance_left allowance_after_check round round_ends round_ok round_calls",
    _IN_TRANSIT,
    _PROVIDER,
)

QUOTA_FIELDS = _names(
    # These are only in a quota's own hash, and not in those of its keys.
    "calls window cap cap_window in_flight",  # the limits that a fleet has declared
    "taken",  # those that `take` has been given, as JSON
    "set_calls set_window set_cap set_cap_window set_in_flight has_key_overrides",  # overrides
    # These are in every bucket's hash.
    "next last_cost rate_log cap_log",  # see limits/lua/lib/limiter.lua
    "waiters_until reservations_until",  # until when it may have any
    "waiters_cost reservations_cost",  # the cost of each, if all have the same
    "newcomers_until",  # until when it may have waiters that are not calls under way
    "crowded_until place_time",  # until when anyone is put off; how long a place is held
    "next_told",  # the time to tell the next caller that is put off with no reservation
    "short_until starved",  # until when fleets find it short, and whether in_flight is used up
    "level used: waits: lot:",  # how fleets share it
    _PROVIDER,
)

LANE_FIELDS = _names(
    "started_at unanswered_since",  # when a message last arrived, and one was first sent after that
    "wait waited_at",  # the longest recent time between those two, and when it ended
    "run_time timed_runs",  # the mean milliseconds of a run, and how many runs that is over
    "last_run_time",  # that mean in the last report alone
    "refuses_batches spacing",  # what the last worker said of the task, and of its rate limit
    "batching",  # whether the present backlog goes in batches
    _IN_TRANSIT,
)

LISTENER_FIELDS = _names(
    "lane declared_at",  # that of its runs; when it was first stored
    "dropped dropped_at",  # how many events it will never get, and when the last was dropped
    "mark=mark:",  # for each fleet: see fleets/refresh/lua/lib/failures.lua
)


class HashFields(dict[str, str]):
    """A hash that has been read. Asking for a field that its schema lacks raises KeyError."""

    def __init__(self, schema: Mapping[str, str], fields: Mapping[str, str]) -> None:
        super().__init__(fields)
        self._schema = schema

    def __contains__(self, field: object) -> bool:
        return super().__contains__(self._schema[str(field)])

    def get(self, field: str, default: Any = None, /) -> Any:
        """Return a field, or `default` if the schema lists it and the hash lacks it."""
        return super().get(self._schema[field], default)


def root_key(key_prefix: str, name: str) -> str:
    return ROOT.format(prefix=key_prefix) + ROOT_KEYS[name]
