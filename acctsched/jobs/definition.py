"""A job's definition: checked when it is scheduled, and kept as three pieces of JSON."""

import functools
import json
import zlib
from collections.abc import Callable, Mapping, Sequence
from datetime import datetime
from typing import Any, Literal, NamedTuple, TypedDict

from acctsched.core.checks import check_choice, check_count, check_name
from acctsched.core.cron import CronRule
from acctsched.core.durations import Duration, duration_ms, instant_ms
from acctsched.core.json_text import encode, to_json
from acctsched.errors import InvalidInput, unknown_name
from acctsched.jobs.timing import Subscription, Timing

# The generated names of `call_soon` and `call_later` begin with this.
CALL_PREFIX = "~call-"
# A listener's task name is this prefix and the listener's name. The app has no such task.
LISTENER_PREFIX = "acctsched.listener:"
MAX_ARGUMENT_BYTES = 256_000
DEFAULT_TIMEOUT = 3_600_000
# A task that has only a soft time limit gets this long after it to end.
_AFTER_SOFT_LIMIT = 60_000
MAX_OPEN_RUNS = 100
CORRUPT = "Its stored definition is corrupt, or its time zone unknown here. Cancel or replace it."

# Release 0.1.0 takes a timing or policy that has any of these fields for corrupt.
_FORMAT_2_FIELDS = ("tz", "grace", "batch", "on")
# The scheduler sets these options of `apply_async` itself, so a job may not give them.
_OURS_TO_SET = (
    "args",
    "kwargs",
    "task_id",
    "eta",
    "countdown",
    "retries",
    "producer",
    "serializer",
)


class JobOptions(TypedDict, total=False):
    """The options that every way of scheduling a job takes. See docs/reference/jobs.md."""

    args: Sequence[Any]
    kwargs: Mapping[str, Any]
    timeout: Duration | Literal[False] | None
    track: bool
    batch: bool
    retries: int
    missed: Literal["once", "skip", "all"]
    grace: Duration | None
    max_missed: int
    overlap: Literal["skip", "allow"]
    jitter: Duration | None
    until: datetime | None
    max_runs: int | None
    options: Mapping[str, Any] | None


class Policy(NamedTuple):
    """How a job is run: its task, and what happens on a failure, an overlap or a missed turn."""

    task: str
    # False stands for no timeout but Celery's own limits.
    timeout: int | Literal[False] | None = None
    track: bool = True
    retries: int = 0
    missed: str = "once"
    max_missed: int = 10
    overlap: str = "skip"
    # These options are passed to `apply_async`.
    options: dict[str, Any] | None = None
    grace: int | None = None
    batch: bool = True


class Job(NamedTuple):
    """A job that has been checked, and is ready to be stored."""

    name: str
    timing: Timing
    # These are the timing, the policy and the arguments, as Redis stores them.
    texts: tuple[str, str, str]
    # This is called with each event, if the timing is `on` events.
    listener: Callable[[Any], object] | None = None

    @property
    def policy(self) -> Policy:
        return load_policy(self.texts[1])


def define_job(name: str, task: str, timing: Timing, options: JobOptions) -> Job:
    check_name(name, "job")
    check_name(task, "task")
    arguments = _dump_arguments(options.get("args") or (), options.get("kwargs") or {})
    # Most jobs have no other option, and scheduling in bulk should not pay for checking them.
    if options.keys() <= {"args", "kwargs"}:
        return Job(name, timing, (_dump_timing(timing), _dump_plain_policy(task), arguments))
    for option in options.keys() - JobOptions.__optional_keys__:
        advice = f"If it is one of Celery's, write options={{{option!r}: ...}}."
        raise unknown_name("job option", option, JobOptions.__optional_keys__, advice)
    timing = _with_jitter_and_end(timing, name, options)
    return Job(name, timing, (_dump_timing(timing), _dump(_policy(task, options)), arguments))


@functools.lru_cache(maxsize=1024)
def load_timing(text: str) -> Timing:
    """Decode a stored timing. Like the other loaders, this may raise anything on corrupt text."""
    timing = Timing(**json.loads(text))
    if timing.on:
        return timing._replace(on=Subscription(*timing.on))
    return timing._replace(cron=CronRule(*timing.cron)) if timing.cron else timing


@functools.lru_cache(maxsize=1024)
def load_policy(text: str) -> Policy:
    return Policy(**json.loads(text))


@functools.lru_cache(maxsize=1024)
def needs_format_2(text: str) -> bool:
    """Whether a stored timing or policy has a field that format 1 lacks."""
    try:
        # The first test spares most jobs the cost of being parsed.
        return any(f'"{field}"' in text and field in json.loads(text) for field in _FORMAT_2_FIELDS)
    except (ValueError, TypeError):
        return False


def load_arguments(text: str) -> tuple[list[Any], dict[str, Any]]:
    args, kwargs = json.loads(text)
    return args, kwargs


def source_job(fleet: str) -> str:
    return f"{fleet}.source"


class TimeLimits(NamedTuple):
    """Celery's time limits for a task, in seconds."""

    hard: float | None = None
    soft: float | None = None


def timeout_of(policy: Policy, limits: TimeLimits) -> int | None:
    """Return the job's timeout in milliseconds: its own, or Celery's hard limit, or the default."""
    if policy.timeout:
        return policy.timeout
    if limits.hard:
        return round(limits.hard * 1000)
    if policy.timeout is False:
        return None
    return max(DEFAULT_TIMEOUT, round((limits.soft or 0) * 1000) + _AFTER_SOFT_LIMIT)


def _with_jitter_and_end(timing: Timing, name: str, options: JobOptions) -> Timing:
    jitter, until, max_runs = options.get("jitter"), options.get("until"), options.get("max_runs")
    if max_runs is not None:
        check_count(max_runs, "max_runs", least=1)
    spread = 0 if jitter is None else duration_ms(jitter, "jitter")
    return timing._replace(
        # The offset comes from the name, so that scheduling the job again does not move its turns.
        offset=zlib.crc32(name.encode()) * spread >> 32,
        until=None if until is None else instant_ms(until, "until"),
        max_runs=max_runs,
    )


def _policy(task: str, options: JobOptions) -> Policy:
    given: dict[str, Any] = {key: value for key, value in options.items() if key in Policy._fields}
    for name in ("timeout", "grace"):
        if given.get(name) is not None and not (name == "timeout" and given[name] is False):
            given[name] = duration_ms(given[name], name)
            if not given[name]:
                raise InvalidInput(f'{name} must be above zero, such as "10m".')
    policy = Policy(task, **given)
    if policy.grace and policy.missed != "skip":
        raise InvalidInput('grace goes with missed="skip".')
    check_count(policy.retries, "retries")
    check_count(policy.max_missed, "max_missed", least=1, most=MAX_OPEN_RUNS)
    check_choice(policy.missed, "missed", "once", "skip", "all")
    check_choice(policy.overlap, "overlap", "skip", "allow")
    if not isinstance(policy.options, Mapping | None):
        raise InvalidInput('options must be a dict for apply_async, such as {"queue": "slow"}.')
    if ours := [key for key in _OURS_TO_SET if key in (policy.options or ())]:
        raise InvalidInput(f"The scheduler sets {ours[0]!r} itself. Give options without it.")
    to_json(sending := dict(policy.options or {}), "A job's options", MAX_ARGUMENT_BYTES)
    return policy._replace(
        track=bool(policy.track), batch=bool(policy.batch), options=sending or None
    )


def _dump(fields: Timing | Policy) -> str:
    """Leave out the defaults, which keeps a stored job small."""
    defaults = fields._field_defaults
    named = zip(fields._fields, fields, strict=True)
    return encode({key: value for key, value in named if value != defaults.get(key)})


_dump_timing = functools.lru_cache(maxsize=1024)(_dump)


@functools.lru_cache(maxsize=1024)
def _dump_plain_policy(task: str) -> str:
    return _dump(Policy(task))


def _dump_arguments(args: Sequence[Any], kwargs: Mapping[str, Any]) -> str:
    if not isinstance(args, list | tuple) or not isinstance(kwargs, Mapping):
        raise InvalidInput("args must be a list or tuple, and kwargs a dict.")
    arguments = [args, dict(sorted(kwargs.items(), key=str)) if kwargs else {}]
    return to_json(arguments, "A job's arguments", MAX_ARGUMENT_BYTES)
