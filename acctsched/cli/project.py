"""The user's code, as named by -A and -I."""

from __future__ import annotations

import contextlib
import os
import sys
import traceback
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING

import click

from acctsched.core.secrets import mask_secrets
from acctsched.errors import AcctschedError

if TYPE_CHECKING:
    from celery import Celery

    from acctsched import Fleet, Scheduler

BUNDLED_APP = "acctsched"
NO_FLEETS = "No fleets yet. Name the module that declares them with -I."

fleet_argument = click.argument("fleet_name", metavar="FLEET")
optional_fleet_argument = click.argument("fleet_name", metavar="[FLEET]", required=False)


@dataclass
class Project:
    app_name: str
    modules: list[str]

    @cached_property
    def app(self) -> Celery:
        from celery import Celery
        from celery.app.utils import find_app

        with _importing(self.app_name):
            app = find_app(self.app_name)
            if not isinstance(app, Celery):
                raise AcctschedError(f"-A {self.app_name} is not a Celery app.")
            # Celery reads its settings lazily; a broken settings module should fail here.
            app.conf.get("imports")
        return app

    @cached_property
    def scheduler(self) -> Scheduler:
        """The app's scheduler, with everything declared that a worker would declare."""
        from acctsched import Scheduler

        loader = self.app.loader
        for module in self.modules:
            with _importing(module):
                loader.import_task_module(module)
        with _importing("the modules in Celery's `imports` setting"):
            loader.import_default_modules()
        return Scheduler.of(self.app)

    def fleets(self, name: str | None) -> list[Fleet]:
        """The fleet of that name, or all of them."""
        return self.scheduler.fleets() if name is None else [self.scheduler.get_fleet(name)]


@contextlib.contextmanager
def _importing(what: str) -> Iterator[None]:
    try:
        # What a module prints on import must not end up in a list of ids or in JSON.
        with contextlib.redirect_stdout(sys.stderr):
            yield
    except AcctschedError:
        raise
    except Exception as error:
        cause = mask_secrets(f"{type(error).__name__}: {error}")
        raise AcctschedError(f"Cannot import {what}: {cause}{_where(error)}") from error


def _where(error: Exception) -> str:
    """The line of the user's code that raised, or else a hint, to show in place of a traceback."""
    for frame in reversed(traceback.extract_tb(error.__traceback__)):
        installed = "site-packages" in frame.filename
        if frame.filename.startswith(os.getcwd()) and not installed and frame.filename != __file__:
            return f" ({os.path.relpath(frame.filename)}, line {frame.lineno})"
    if isinstance(error, AttributeError) and error.name == "celery":
        return ". -A names a Celery app; for a module that only declares fleets, use -I."
    if isinstance(error, ModuleNotFoundError):
        return ". Give a module name without .py, and run this in the folder that holds it."
    return ""
