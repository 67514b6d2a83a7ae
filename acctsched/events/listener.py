"""Checks what `scheduler.on` is given, and makes the job that stands for a listener."""

import inspect
from collections.abc import Callable, Container
from typing import Any, get_args

from acctsched.core.checks import check_count, check_name
from acctsched.core.durations import Duration, duration_ms, format_ms
from acctsched.core.lazy_code import check_runnable
from acctsched.errors import InvalidInput, unknown_name
from acctsched.events.event import Event, EventKind
from acctsched.jobs.definition import LISTENER_PREFIX, Job, JobOptions, define_job
from acctsched.jobs.timing import Subscription, Timing

Listener = Callable[[Event], object]

_KINDS = get_args(EventKind)
_KINDS_WITH_AFTER = ("account_failing", "account_recovered")
# A job's name has 200 characters at most, and its task's name has a prefix within that.
_LONGEST_NAME = 170


def subscribe(
    kind: Any, fleet: str | None, job: str | None, after: Duration | None, max_backlog: int
) -> Subscription:
    """Check which events a listener asks for."""
    if callable(kind):
        raise InvalidInput('Name the kind of event, as in @scheduler.on("account_failing").')
    if kind not in _KINDS:
        advice = f"The kinds are {', '.join(_KINDS)}."
        raise InvalidInput(str(unknown_name("kind of event", kind, _KINDS, advice)))
    is_about_job = kind.startswith("job_")
    subject, other = (job, fleet) if is_about_job else (fleet, job)
    subject_is, other_is = ("job", "fleet") if is_about_job else ("fleet", "job")
    if other is not None:
        raise InvalidInput(f"{kind} is about a {subject_is}. Give {subject_is}=, not {other_is}=.")
    if subject is not None:
        check_name(subject, subject_is)
    if after is not None and kind not in _KINDS_WITH_AFTER:
        raise InvalidInput(f"after= goes with {' and '.join(_KINDS_WITH_AFTER)}, not with {kind}.")
    check_count(max_backlog, "max_backlog", least=1)
    lasted = 0 if after is None else duration_ms(after, "after")
    return Subscription(kind, subject or "", lasted, max_backlog)


def _check_listener(listener: Any) -> None:
    if not callable(listener):
        raise InvalidInput("A listener must be a function that takes the event.")
    if hasattr(listener, "apply_async"):
        raise InvalidInput(
            "A listener is a plain or async function, not a Celery task. It already runs on a"
            " worker, with retries, and it may send a task."
        )
    check_runnable(listener, "A listener", may_await=True)
    try:
        inspect.signature(listener).bind(None)
    except TypeError:
        raise InvalidInput("A listener must take one argument, the event.") from None
    except ValueError:  # Some built-in functions do not tell their parameters.
        pass


def listener_job(
    listener: Listener,
    on: Subscription,
    options: JobOptions,
    own_name: str | None,
    taken: Container[str],
) -> Job:
    """Return a listener's job. Its name is from its events and function, which deploys keep."""
    _check_listener(listener)
    if own_name is not None:
        check_name(own_name, "listener")
    if not options.get("timeout"):
        raise InvalidInput('A listener needs a timeout above zero, such as "60s".')
    parts = (on.subject, on.kind, on.after and f"after_{format_ms(on.after)}")
    events = ".".join(part for part in parts if part)
    first_name = name = f"{events}:{own_name or _path_of(listener)}"[-_LONGEST_NAME:]
    if own_name and name in taken:
        raise InvalidInput(f"A listener named {name!r} is declared already. Use another name.")
    count = 1
    while name in taken:
        count += 1
        name = f"{first_name}:{count}"
    job = define_job(name, LISTENER_PREFIX + name, Timing(on=on), options)
    return job._replace(listener=listener)


def _path_of(listener: Listener) -> str:
    function = getattr(listener, "func", listener)  # A functools.partial has no name.
    named = function if hasattr(function, "__name__") else type(function)
    return f"{getattr(named, '__module__', None) or 'builtins'}.{named.__name__}"
