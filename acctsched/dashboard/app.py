"""The web application: its parts, and what it shows when a page cannot be read."""

from collections.abc import Iterable
from urllib.parse import quote, urlsplit

from flask import Flask, Response, render_template
from prometheus_client import CONTENT_TYPE_LATEST, generate_latest
from werkzeug import exceptions

from acctsched import AcctschedError, Scheduler
from acctsched.dashboard import words
from acctsched.dashboard.actions.routes import add_actions, refuse_actions
from acctsched.dashboard.guard import guard
from acctsched.dashboard.metrics import Metrics
from acctsched.dashboard.pages.routes import add_pages
from acctsched.dashboard.refusals import Refusal


def create_app(
    scheduler: Scheduler,
    *,
    password: str | None = None,
    allowed_hosts: Iterable[str] = (),
    flower_url: str | None = None,
    allow_actions: bool = False,
    secret_key: str | None = None,
) -> Flask:
    """A WSGI application. Without a password it answers only to loopback and `allowed_hosts`.

    `secret_key` signs the forms of actions. Several processes need one if they have no password.
    """
    app = Flask(__name__)
    guard(app, password, allowed_hosts)
    flower = _flower_address(flower_url) if flower_url else None
    app.jinja_options = {"trim_blocks": True, "lstrip_blocks": True}
    app.jinja_env.filters.update(words.FILTERS)
    app.jinja_env.globals.update(
        flower=flower,
        task_link=lambda task_id: f"{flower}/task/{quote(task_id, safe='')}",
        allow_actions=allow_actions,
    )
    add_pages(app, scheduler)
    if allow_actions:
        add_actions(app, scheduler, secret_key=secret_key, password=password)
    else:
        refuse_actions(app)
    for error in (AcctschedError, exceptions.NotFound, exceptions.Forbidden):
        app.register_error_handler(error, _show_refusal)

    @app.get("/metrics")
    def metrics() -> Response:
        return Response(generate_latest(Metrics(scheduler)), content_type=CONTENT_TYPE_LATEST)

    return app


def _show_refusal(error: Exception) -> tuple[str, int]:
    refusal = Refusal.of(error)
    return render_template("refusal.html", refusal=refusal), refusal.status


def _flower_address(url: str) -> str:
    try:
        parts = urlsplit(url)
        usable = parts.scheme in ("http", "https") and parts.hostname and "@" not in parts.netloc
    except ValueError:
        usable = False
    if not usable:
        raise AcctschedError(
            "Flower's URL must look like http://localhost:5555, with no user or password in it."
        )
    return url.rstrip("/")
