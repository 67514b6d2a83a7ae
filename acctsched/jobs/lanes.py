"""A lane is the runs of one task for one queue and priority. Each lane is paced by itself."""

from typing import NamedTuple

from acctsched.jobs.definition import Policy

# Runs with track=False share this lane, as nothing reports their arrival.
UNTRACKED = ""


class Route(NamedTuple):
    """What the host knows of a job's messages."""

    queue: str
    priority: int | None = None
    #: The seconds for which a message may wait.
    expires: float | None = None
    #: False if each run is known to need a message of its own.
    may_batch: bool = True


def lane_of(policy: Policy, route: Route) -> str:
    if not policy.track:
        return UNTRACKED
    # lua/lib/outcomes.lua reads the task and the "batch" suffix from this name.
    lane = f"{route.queue}\t{policy.task}\t{'' if route.priority is None else route.priority}"
    return f"{lane}\tbatch" if policy.batch and route.may_batch else lane


def queue_of_lane(lane: str) -> str:
    return lane.partition("\t")[0]
