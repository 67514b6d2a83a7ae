"""Actions on a whole fleet, or on all the accounts of a cause."""

import contextlib
from collections.abc import Callable
from dataclasses import replace

from flask import url_for

from acctsched.core.durations import parse_duration
from acctsched.dashboard.actions.plan import Answers, Field, Plan
from acctsched.dashboard.visit import Visit
from acctsched.diagnosis.wording import PARKED, PAUSED, counted, moment, sentence, utc
from acctsched.errors import InvalidInput, NotFound
from acctsched.fleets.status.models import FleetStatus

REASON = Field("reason", "Reason", "Others will see it.")
_MOST_REASONS_SHOWN = 5


def pause_fleet(visit: Visit) -> Plan:
    fleet = visit.fleet

    def run(answers: Answers) -> str:
        now = visit.scheduler.now
        until = now + parse_duration(answers["length"]) if answers["length"] else None
        if until == now:
            raise InvalidInput("A pause must last longer than that.")
        fleet.pause(answers["reason"] or PAUSED, until=until)
        return f"Paused {fleet.name} until {moment(until, now) if until else 'it is resumed'}."

    status = fleet.status()
    count = status.accounts
    return Plan(
        f"Pause {fleet.name}",
        f"No call will start for its {counted(count, 'account')}. It catches up afterwards.",
        run,
        url_for("fleet", fleet=fleet.name),
        fields=[
            REASON,
            Field("length", "For", "Such as 30m or 2h. Leave it empty to pause until resumed."),
        ],
        count=count,
        overrules=standing_pause(status),
    )


def resume_fleet(visit: Visit) -> Plan:
    fleet = visit.fleet

    def run(_: Answers) -> str:
        fleet.resume()
        return f"Resumed {fleet.name}."

    effect = "This ends its pause, and any hold from a RetryAfter."
    back, pause = url_for("fleet", fleet=fleet.name), standing_pause(fleet.status())
    return Plan(f"Resume {fleet.name}", effect, run, back, overrules=pause)


def standing_pause(fleet: FleetStatus) -> str:
    if fleet.paused is None:
        return ""
    end = utc(fleet.paused_until) if fleet.paused_until else "it is resumed"
    return f"It is now paused until {end}: {sentence(fleet.paused)}"


def refresh_all(visit: Visit) -> Plan:
    fleet, status = visit.fleet, visit.fleet.status()
    count = status.accounts - status.parked
    if not count:
        raise InvalidInput(f"{fleet.name} has no account to refresh, apart from any parked ones.")

    def run(_: Answers) -> str:
        fleet.refresh_all()
        return f"Asked for a refresh of {counted(count, 'account')} in {fleet.name}."

    return Plan(
        f"Refresh {counted(count, 'account')} of {fleet.name}",
        "Each that is not parked is called once more, behind the regular work. Once begun, this"
        " cannot be called off.",
        run,
        url_for("fleet", fleet=fleet.name),
        count=count,
    )


def retry_accounts(visit: Visit) -> Plan:
    def run(_: Answers) -> str:
        retried = visit.fleet.retry(visit.optional("cause"))
        return f"Made {counted(retried, 'failing account')} of {visit.fleet.name} due now."

    return _for_many(visit, "Retry", "failing", "They become due at once.", run)


def park_accounts(visit: Visit) -> Plan:
    fleet, cause = visit.fleet, visit.required("cause")

    def run(answers: Answers) -> str:
        # The ids are listed first, as parking an account would shift the rest.
        ids = [each.id for each in fleet.errors(cause) if each.state != "parked"]
        parked = 0
        for account_id in ids:
            with contextlib.suppress(NotFound):  # It has been removed meanwhile.
                fleet.park(account_id, answers["reason"] or PARKED)
                parked += 1
        return f"Parked {counted(parked, 'account')} in {fleet.name}."

    effect = "They are left out of every refresh until they are unparked."
    return _for_many(visit, "Park", "failing", effect, run, REASON)


def unpark_accounts(visit: Visit) -> Plan:
    def run(_: Answers) -> str:
        unparked = visit.fleet.unpark_all(visit.optional("cause"))
        return f"Unparked {counted(unparked, 'account')} in {visit.fleet.name}."

    effect = "Each is refreshed from its next turn, and the reason for its park is forgotten."
    plan = _for_many(visit, "Unpark", "parked", effect, run)
    return plan if visit.optional("cause") else replace(plan, overrules=_park_reasons(visit))


def _park_reasons(visit: Visit) -> str:
    # Sampled causes are left out: they may differ at each look, so no form would ever match them.
    causes = (each for each in visit.fleet.causes() if each.parked and not each.estimated)
    reasons = sorted(sentence(each.error) for each in causes)
    shown = " ".join(reasons[:_MOST_REASONS_SHOWN])
    return f"They are parked for {counted(len(reasons), 'reason')}: {shown}" if reasons else ""


def _for_many(
    visit: Visit, verb: str, state: str, effect: str, run: Callable[[Answers], str], *fields: Field
) -> Plan:
    """A plan for the fleet's accounts in that state, or only for those of the query's cause."""
    fleet, about, of_cause = visit.fleet, "", ""
    if cause_id := visit.optional("cause"):
        cause = fleet.find_cause(cause_id)
        if cause.parked != (state == "parked"):
            raise InvalidInput(f"The accounts of cause {cause.id} are not {state}.")
        count, about, of_cause = cause.accounts, "about " * cause.estimated, f" (cause {cause.id})"
        effect += f" Their cause is: {cause.error}"
        back = url_for("cause", fleet=fleet.name, cause=cause.id)
    else:
        count = getattr(fleet.status(), state)
        back = url_for("accounts", fleet=fleet.name, state=state)
    title = f"{verb} {about}{counted(count, f'{state} account')} of {fleet.name}{of_cause}"
    return Plan(title, effect, run, back, fields, count, url_for("fleet", fleet=fleet.name))
