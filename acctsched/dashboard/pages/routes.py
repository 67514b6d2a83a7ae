"""The pages' addresses, and those of release 0.1.0, which had one page."""

from collections.abc import Callable
from typing import Any

from flask import Flask, get_flashed_messages, redirect, render_template, request, url_for
from flask.typing import ResponseReturnValue

from acctsched import Scheduler
from acctsched.dashboard.pages import accounts, fleets, jobs, quotas, search, workers
from acctsched.dashboard.visit import Visit
from acctsched.errors import NotFound

Page = Callable[[Visit], dict[str, Any]]

_PAGES: list[Page] = [
    fleets.overview,
    fleets.fleet,
    accounts.accounts,
    accounts.account,
    accounts.causes,
    accounts.cause,
    jobs.jobs,
    jobs.job,
    jobs.events,
    quotas.quotas,
    quotas.quota,
    workers.workers,
    search.search,
]


def add_pages(app: Flask, scheduler: Scheduler) -> None:
    for page in _PAGES:
        path = "/" if page is fleets.overview else f"/{page.__name__}"
        app.add_url_rule(path, page.__name__, lambda page=page: _show(page, scheduler))
    app.jinja_env.globals["link"] = _link


def _show(page: Page, scheduler: Scheduler) -> ResponseReturnValue:
    visit, is_update = Visit(scheduler, request.args), "X-Update" in request.headers
    if page is fleets.overview and (moved := _new_address(visit)):
        return redirect(moved)
    try:
        shown = page(visit)
    except NotFound:
        if page is accounts.account and not is_update:
            # The id may be another fleet's, or have a stray space.
            return redirect(
                url_for("search", q=visit.optional("account"), fleet=visit.optional("fleet"))
            )
        raise
    return render_template(
        f"{page.__name__}.html",
        diagnosis=visit.diagnosis,
        status=visit.diagnosis.status,
        now=visit.diagnosis.status.now,
        # Another tab's update must not take the outcome of an action that was done in this one.
        outcomes=[] if is_update else get_flashed_messages(),
        **shown,
    )


def _new_address(visit: Visit) -> str | None:
    """Return where a link to release 0.1.0's one page now leads, if not to the overview."""
    fleet, account = visit.optional("fleet"), visit.optional("account")
    if account and fleet:
        return url_for("account", fleet=fleet, account=account)
    if account:
        return url_for("search", q=account)
    if fleet:
        return url_for("fleet", fleet=fleet, slots=visit.optional("slots"))
    return url_for("jobs") if visit.optional("jobs") else None


def _link(**changes: Any) -> str:
    """This page with some of its query changed. None drops a value."""
    # `url_for` would take names such as `_scheme` and `endpoint` as its own arguments.
    names = ("fleet", "cause", "quota", "state", "q", "slots")
    kept: dict[str, Any] = {name: request.args.get(name) or None for name in names}
    return url_for(request.endpoint or "overview", **(kept | changes))
