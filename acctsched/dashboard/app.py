"""The web application: its two routes, and what it shows when Redis cannot be read."""

from collections.abc import Iterable
from urllib.parse import quote, urlsplit

from flask import Flask, Response, render_template, request, url_for
from prometheus_client import CONTENT_TYPE_LATEST, generate_latest

from acctsched import AcctschedError, Scheduler
from acctsched.core.secrets import mask_secrets
from acctsched.dashboard import words
from acctsched.dashboard.guard import guard
from acctsched.dashboard.metrics import Metrics
from acctsched.dashboard.page import Query, read_page


def create_app(
    scheduler: Scheduler,
    *,
    password: str | None = None,
    allowed_hosts: Iterable[str] = (),
    flower_url: str | None = None,
) -> Flask:
    """A WSGI application. Without a password it answers only to loopback and `allowed_hosts`."""
    app = Flask(__name__)
    guard(app, password, allowed_hosts)
    flower = _flower_address(flower_url) if flower_url else None
    app.jinja_options = {"trim_blocks": True, "lstrip_blocks": True}
    app.jinja_env.filters.update(words.FILTERS)
    app.jinja_env.globals.update(
        flower=flower,
        task_link=lambda task_id: f"{flower}/task/{quote(task_id, safe='')}",
        link=_link,
    )

    @app.get("/")
    def page() -> tuple[str, int]:
        try:
            shown = read_page(scheduler, Query.of(request.args))
        except AcctschedError as error:
            return render_template("down.html", reason=mask_secrets(str(error))), 503
        return render_template("page.html", page=shown, now=shown.status.now), 200

    @app.get("/metrics")
    def metrics() -> Response:
        return Response(generate_latest(Metrics(scheduler)), content_type=CONTENT_TYPE_LATEST)

    return app


def _link(**changes: object) -> str:
    """This page with some of its query changed. None drops a value."""
    kept = {name: request.args.get(name) for name in Query.NAMES}
    return url_for("page", **(kept | changes))  # type: ignore[arg-type]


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
