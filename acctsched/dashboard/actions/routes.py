"""A GET shows what an action would do, and a POST does it and logs it."""

import logging
from collections.abc import Callable

from flask import Flask, abort, flash, redirect, render_template, request
from flask.typing import ResponseReturnValue
from flask_wtf.csrf import CSRFError

from acctsched import AcctschedError, Scheduler
from acctsched.core.secrets import safe_text
from acctsched.dashboard.actions import accounts, fleets, forgery, jobs, limits
from acctsched.dashboard.actions.plan import Plan, fingerprint
from acctsched.dashboard.refusals import Refusal
from acctsched.dashboard.visit import Visit
from acctsched.fleets.members.removals import is_much

logger = logging.getLogger("acctsched.dashboard.actions")

_PATH = "/actions/<name>"
_PLANNERS: list[Callable[[Visit], Plan]] = [
    fleets.pause_fleet,
    fleets.resume_fleet,
    fleets.refresh_all,
    fleets.retry_accounts,
    fleets.park_accounts,
    fleets.unpark_accounts,
    accounts.refresh_account,
    accounts.park_account,
    accounts.unpark_account,
    accounts.reschedule_account,
    limits.set_limit,
    limits.reset_limit,
    limits.end_hold,
    jobs.run_job,
    jobs.pause_job,
    jobs.resume_job,
    jobs.cancel_job,
]
_ACTIONS = {each.__name__.replace("_", "-"): each for each in _PLANNERS}


def refuse_actions(app: Flask) -> None:
    @app.route(_PATH, methods=["GET", "POST"])
    def action(name: str) -> ResponseReturnValue:
        abort(403, "This dashboard is read-only. Start it with --allow-actions.")


def add_actions(
    app: Flask, scheduler: Scheduler, *, secret_key: str | None, password: str | None
) -> None:
    forgery.protect(app, secret_key, password)
    for each in (fingerprint, limits.key_reference, fleets.standing_pause, accounts.standing_park):
        app.add_template_global(each)

    @app.route(_PATH, methods=["GET", "POST"])
    def action(name: str) -> ResponseReturnValue:
        if name not in _ACTIONS:
            abort(404)
        plan = _ACTIONS[name](Visit(scheduler, request.args))
        if request.method != "POST":
            return _form(plan)
        if plan.overrules and request.form.get("overrules") != fingerprint(plan.overrules):
            return _form(plan, "Nothing was changed yet. Check what is in force, and confirm."), 409
        if not _is_confirmed(plan):
            return _form(plan, "Nothing was changed yet. Check the number, and confirm."), 409
        return _run(plan)

    @app.errorhandler(CSRFError)
    def refuse_forgery(error: CSRFError) -> ResponseReturnValue:
        reason = (
            f"{error.description} The form came from another site or from before a restart, or"
            " cookies are blocked. Go back, reload the page and try again. If several processes"
            " serve this dashboard, give them one password or secret_key."
        )
        refusal = Refusal("Nothing was changed", 400, reason)
        return render_template("refusal.html", refusal=refusal), refusal.status


def _is_confirmed(plan: Plan) -> bool:
    """Whether the form was confirmed, and the count has not grown far beyond what it showed."""
    if plan.count is None:
        return True
    shown = request.form.get("confirmed", type=int)
    return shown is not None and 0 <= shown < 2**63 and not is_much(plan.count - shown, shown)


def _run(plan: Plan) -> ResponseReturnValue:
    answers = {each.name: request.form.get(each.name, "").strip() for each in plan.fields}
    try:
        outcome = safe_text(plan.run(answers))
    except AcctschedError as error:
        refusal = Refusal.of(error)
        _log(f"{plan.title} failed. {refusal.reason}")
        return _form(plan, refusal.reason), refusal.status
    # The outcome names a quota's key in its masked form, so what was typed for it is left out.
    given = "".join(f" {name}={text!r}" for name, text in answers.items() if text and name != "key")
    _log(f"{plan.title}{given}. {outcome}")
    flash(outcome)
    return redirect(plan.onward or plan.back, 303)


def _form(plan: Plan, error: str | None = None) -> str:
    return render_template("action.html", plan=plan, error=error)


def _log(what: str) -> None:
    """Log an action and its user, as a warning so that it shows even if logging is not set up."""
    user = request.remote_user or (request.authorization and request.authorization.username)
    who = f"{user!r:.80}" if user else "an unnamed user"
    line = safe_text(f"Action by {who} from {request.remote_addr}: {what}", 2000)
    logger.warning("%s", "".join(c if c.isprintable() else ascii(c)[1:-1] for c in line))
