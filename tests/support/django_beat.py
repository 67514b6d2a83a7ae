"""A Django project on SQLite, whose tables the real django-celery-beat writes."""

import json
import shutil
import textwrap

from tests.support.deployment import Deployment
from tests.support.shops import scheduler_of

SETTINGS = """
SECRET_KEY = "test"
INSTALLED_APPS = ["django_celery_beat"]
DATABASES = {"default": {"ENGINE": "django.db.backends.sqlite3", "NAME": "db.sqlite3"}}
USE_TZ = True
TIME_ZONE = CELERY_TIMEZONE = "Europe/Paris"
CELERY_BEAT_SCHEDULER = "django_celery_beat.schedulers:DatabaseScheduler"
"""

APP = """
from celery import Celery
from acctsched import Scheduler
from ledger import note

app = Celery("proj")
app.config_from_object("django.conf:settings", namespace="CELERY")
scheduler = Scheduler(app)

@app.task(name="greet", bind=True)
def greet(task, *args, **kwargs):
    request = task.request
    note(
        entry=request.get("periodic_task_name"),
        by="beat" if request.get("acctsched") is None else "job",
        args=list(args),
        kwargs=kwargs,
        queue=request.delivery_info["routing_key"],
        priority=request.delivery_info["priority"],
        tenant=request.get("tenant"),
        from_beat=request.get("celery_beat_task"),
        expires=request.expires,
    )
"""

SHELL = """
import django, json
django.setup()
from datetime import UTC, datetime, timedelta
from django_celery_beat.models import *
from django_celery_beat.schedulers import DatabaseScheduler
from proj import app

now, hour = datetime.now(UTC), timedelta(hours=1)
rows = PeriodicTask.objects

def every(count, period="seconds"):
    return {"interval": IntervalSchedule.objects.create(every=count, period=period)}

def cron(minute="*", hour="*", **fields):
    return {"crontab": CrontabSchedule.objects.create(minute=minute, hour=hour, **fields)}

def once(at):
    return {"clocked": ClockedSchedule.objects.create(clocked_time=at), "one_off": True}

def add(name, when, task="greet", **fields):
    return rows.create(name=name, task=task, **when, **fields)

def copy_beat_schedule():
    app.finalize()
    DatabaseScheduler(app)
"""


class DjangoSite:
    def __init__(self, deployment, database=None):
        self.deployment = deployment
        self.scheduler = scheduler_of(deployment)
        # A module that is written again within a second must not be read from its old bytecode.
        deployment.env |= {"DJANGO_SETTINGS_MODULE": "settings", "PYTHONDONTWRITEBYTECODE": "1"}
        deployment.write("proj", APP)
        self.configure("")
        if database:
            shutil.copy(database, deployment.folder / "db.sqlite3")

    def configure(self, settings):
        self.deployment.write("settings", SETTINGS + textwrap.dedent(settings))

    def shell(self, code):
        result = self.deployment.run("-c", SHELL + textwrap.dedent(code))
        assert result.returncode == 0, result.stderr
        return result.stdout

    def enabled_rows(self):
        query = "rows.filter(enabled=True).values_list('name', flat=True)"
        return set(json.loads(self.shell(f"print(json.dumps(list({query})))")))

    def run_import(self, *options):
        return self.deployment.run("-m", "acctsched", "-A", "proj", "jobs", "import", *options)

    def imported(self, *options, status=0):
        result = self.run_import("--json", *options)
        assert result.returncode == status, result.stdout + result.stderr
        return {entry["name"]: entry for entry in json.loads(result.stdout)["entries"]}


def migrated_database(folder):
    with Deployment(folder, "memory://") as deployment:
        DjangoSite(deployment).shell(
            "from django.core.management import call_command; call_command('migrate')"
        )
    return folder / "db.sqlite3"


def results_of(entries):
    return {name: entry["result"] for name, entry in entries.items()}
