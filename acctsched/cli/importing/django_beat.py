"""The rows of django-celery-beat, read and disabled through the project's own models.

Its scheduler copies `beat_schedule` into the table when it starts, leaves `enabled` as it is, and
never deletes a row. So the table alone says what runs, and only a disabled row stays stopped.
"""

import contextlib
import importlib
import sys
from collections.abc import Iterator, Mapping
from datetime import UTC, datetime, timedelta
from typing import Any

from celery import Celery
from celery.schedules import ParseException, crontab, schedule
from kombu.utils.json import loads

from acctsched.celery_integration.names import TICK_TASK
from acctsched.cli.importing.beat import declared_entries
from acctsched.cli.importing.entry import Entry, LeftOut, kept_by_beat
from acctsched.cli.importing.schedules import NO_SOLAR
from acctsched.core.secrets import describe_error
from acctsched.errors import AcctschedError, InvalidInput

# This line in a row's description tells a later import that the job's absence is no accident.
_MARK = "Taken over by acctsched. Enabling this row would run its task twice."
_APP = "django_celery_beat"
_ROUTING = ("queue", "exchange", "routing_key", "priority")
_AT_ONCE = 500


def is_installed() -> bool:
    """Whether Django has django-celery-beat. Loading the app's tasks has set Django up by now."""
    registry = sys.modules.get("django.apps")
    return bool(registry and registry.apps.ready and registry.apps.is_installed(_APP))


def read_entries(app: Celery, now: datetime) -> list[Entry | LeftOut]:
    if not is_installed():
        raise InvalidInput(
            f"This app has no Django project with {_APP} in INSTALLED_APPS."
            " Check -A and DJANGO_SETTINGS_MODULE."
        )
    with _translating_errors("read"):
        rows = list(_rows().select_related("interval", "crontab", "clocked").order_by("name"))
    ticks = [row.enabled for row in rows if row.task == TICK_TASK]
    if ticks and not any(ticks):
        raise InvalidInput(f"The row {TICK_TASK} is disabled, so no job would run. Enable it.")
    declared = declared_entries(app)
    entries = [_read(row, declared.get(row.name), now) for row in rows]
    uncopied = sorted(declared.keys() - {row.name for row in rows} - {TICK_TASK})
    reason = "It is in beat_schedule but has no row yet. Start beat once, then import again."
    return entries + [LeftOut(name, "refused", reason) for name in uncopied]


@contextlib.contextmanager
def disabling(names: list[str]) -> Iterator[None]:
    """Disable these rows for good, unless the block raises.

    The rows are written first, so that a database that refuses does so before any job is stored.
    """
    from django.db import transaction

    rows = _rows()
    with _translating_errors("changed"), transaction.atomic(using=rows.db):
        for start in range(0, len(names), _AT_ONCE):
            some = list(rows.filter(name__in=names[start : start + _AT_ONCE]))
            for row in some:
                row.enabled = False
                if _MARK not in row.description:
                    row.description = f"{row.description}\n{_MARK}".lstrip()
            rows.bulk_update(some, ["enabled", "description"])
        if names:
            # A beat that is still running reads the table again only when it is told to.
            _model("PeriodicTasks").update_changed()
        yield


def _model(name: str) -> Any:
    from django.apps import apps

    return apps.get_model(_APP, name)


def _rows() -> Any:
    """Return the periodic tasks in the primary database, as a replica may lag behind beat."""
    from django.db import router

    model = _model("PeriodicTask")
    return model.objects.using(router.db_for_write(model))


@contextlib.contextmanager
def _translating_errors(verb: str) -> Iterator[None]:
    from django.core.exceptions import ImproperlyConfigured, ValidationError
    from django.db import Error

    try:
        yield
    except (Error, ImproperlyConfigured, ValidationError) as error:
        raise AcctschedError(
            f"django-celery-beat's tables cannot be {verb}. {describe_error(error)}"
        ) from None


def _read(row: Any, declared: object, now: datetime) -> Entry | LeftOut:
    if kept := kept_by_beat(row.name, row.task):
        return kept
    if isinstance(declared, Mapping) and declared.get("enabled"):
        reason = 'Beat would enable its row again. Remove "enabled" from its beat_schedule entry.'
        return LeftOut(row.name, "refused", reason)
    if not row.enabled and _MARK in row.description:
        return LeftOut(row.name, "ignored", "An earlier import took it over.")
    if row.one_off and row.total_run_count:
        return LeftOut(row.name, "ignored", "It is one-off, and has run.")
    if row.one_off and not row.enabled and not _is_still_to_come(row, now):
        # Beat disables a one-off row that has run, and then erases every sign of the run.
        return LeftOut(row.name, "ignored", "It is one-off and disabled, so it may have run.")
    try:
        return _entry(row)
    except InvalidInput as error:
        return LeftOut(row.name, "refused", str(error))
    except (ArithmeticError, LookupError, ParseException, TypeError, ValueError) as error:
        return LeftOut(row.name, "refused", f"Its row cannot be read. {describe_error(error)}")


def _is_still_to_come(row: Any, now: datetime) -> bool:
    times = (row.start_time, row.clocked and row.clocked.clocked_time)
    return any(_aware(time) > now for time in times if time)


def _entry(row: Any) -> Entry:
    # A row that has never run counts from its last change, unless it has a start time.
    last_run = row.last_run_at or (None if row.start_time else row.date_changed)
    return Entry(
        row.name,
        row.task,
        _schedule(row),
        loads(row.args or "[]"),
        loads(row.kwargs or "{}"),
        _options(row),
        enabled=row.enabled,
        last_run=last_run and _aware(last_run),
        start=row.start_time and _aware(row.start_time),
        end=row.expires and _aware(row.expires),
        one_off=row.one_off,
    )


def _schedule(row: Any) -> schedule | crontab | datetime:
    """Return a row's schedule as Celery's own object: the package's has a clock of its own."""
    from django.conf import settings

    if row.interval:
        return schedule(timedelta(**{row.interval.period: row.interval.every}))
    if fields := row.crontab:
        when: Any = crontab(
            minute=fields.minute,
            hour=fields.hour,
            day_of_week=fields.day_of_week,
            day_of_month=fields.day_of_month,
            month_of_year=fields.month_of_year,
        )
        if getattr(settings, "DJANGO_CELERY_BEAT_TZ_AWARE", True):
            when.tz = fields.timezone
        return when  # type: ignore[no-any-return]
    if row.solar_id:
        raise InvalidInput(NO_SOLAR)
    if not row.clocked:
        raise InvalidInput("Its row has no schedule.")
    if not row.one_off:
        raise InvalidInput("It is clocked but not one-off, so beat sends it again and again.")
    return _clocked_time(row.clocked.clocked_time)


def _clocked_time(moment: datetime) -> datetime:
    """When beat would send a clocked row.

    Newer releases load a row only as its time nears, and for that they take a naive time for local.
    West of UTC it then waits for the local time, although it is due by UTC.
    """
    from django.utils.timezone import get_default_timezone

    schedulers = importlib.import_module(f"{_APP}.schedulers")
    if moment.tzinfo or not hasattr(schedulers, "SCHEDULE_SYNC_MAX_INTERVAL"):
        return _aware(moment)
    return max(_aware(moment), moment.replace(tzinfo=get_default_timezone()))


def _options(row: Any) -> dict[str, Any]:
    options = {name: value for name in _ROUTING if (value := getattr(row, name)) not in (None, "")}
    if row.expires:
        options["expires"] = _aware(row.expires).isoformat()
    elif row.expire_seconds:
        options["expires"] = row.expire_seconds
    headers = loads(row.headers or "{}")
    if not isinstance(headers, dict):
        raise InvalidInput("Its headers must be a JSON object.")
    # django-celery-results stores this header with each result.
    return options | {"headers": headers | {"periodic_task_name": row.name}}


def _aware(moment: datetime) -> datetime:
    """Without USE_TZ the table's times are naive, and beat takes them for UTC."""
    return moment if moment.tzinfo else moment.replace(tzinfo=UTC)
