"""Works out where an app's beat keeps its entries."""

from celery import Celery

from acctsched.cli.importing import django_beat, redbeat
from acctsched.errors import InvalidInput

# Subclasses are not among these, as they can take their entries from anywhere.
_SOURCES_OF_SCHEDULERS = {
    "celery.beat.PersistentScheduler": "beat",
    "celery.beat.Scheduler": "beat",
    "redbeat.RedBeatScheduler": "redbeat",
    "redbeat.schedulers.RedBeatScheduler": "redbeat",
    "django": "django",
    "django_celery_beat.schedulers.DatabaseScheduler": "django",
}


def choose_source(app: Celery, asked: str | None) -> str:
    configured = _SOURCES_OF_SCHEDULERS.get(_scheduler_name(app))
    if (asked, configured) == ("beat", "django"):
        raise InvalidInput(
            "django-celery-beat runs its rows, whatever beat_schedule says. Use --from django."
        )
    if asked:
        return asked
    if configured is None:
        raise InvalidInput(
            f"{_cannot_see(app)} If it keeps them in beat_schedule, RedBeat or"
            " django-celery-beat's tables, say which with --from."
        )
    if configured != "beat":
        return configured
    # Beat's -S option outranks the setting, and cannot be seen from here.
    if django_beat.is_installed():
        raise InvalidInput(
            "django-celery-beat is installed, but beat_scheduler does not name it. Give"
            " --from django if beat is started with it (-S), or else --from beat or --from redbeat."
        )
    return "redbeat" if redbeat.is_configured(app) else "beat"


def unseen_entries(app: Celery, source: str) -> str | None:
    """Say so if the app's scheduler may have entries that `source` lacks."""
    configured = _SOURCES_OF_SCHEDULERS.get(_scheduler_name(app))
    if configured is None:
        return f"{_cannot_see(app)} Check the report against them."
    if configured not in ("beat", source):
        return f"Beat uses {_scheduler_name(app)}, whose own entries need --from {configured}."
    return None


def _scheduler_name(app: Celery) -> str:
    scheduler: object = app.conf.beat_scheduler
    if isinstance(scheduler, type):
        return f"{scheduler.__module__}.{scheduler.__qualname__}"
    return str(scheduler).replace(":", ".")


def _cannot_see(app: Celery) -> str:
    return f"Beat uses {_scheduler_name(app)}, whose entries the import cannot see."
