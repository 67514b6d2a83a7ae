"""Actions on one account."""

from collections.abc import Callable
from dataclasses import replace

from flask import url_for

from acctsched import Cron
from acctsched.dashboard.actions.fleets import REASON
from acctsched.dashboard.actions.plan import Answers, Field, Plan
from acctsched.dashboard.visit import Visit
from acctsched.diagnosis.wording import PARKED, mid_sentence, moment, sentence
from acctsched.errors import InvalidInput
from acctsched.fleets.schedules import GivenSchedule
from acctsched.fleets.status.accounts import AccountStatus


def refresh_account(visit: Visit) -> Plan:
    force = bool(visit.optional("force"))

    def run(_: Answers) -> str:
        if visit.account.state == "parked":
            raise InvalidInput(f"Account {visit.account.id!r} is parked. Unpark it first.")
        start, now = visit.fleet.refresh_now(visit.account.id, force), visit.scheduler.now
        asked = f"Asked for a refresh of {_named(visit)}."
        if start is None:
            return f"{asked} It waits until the fleet is resumed."
        return f"{asked} It waits until {moment(start, now)}." if start > now else asked

    despite = ", though the provider asked for a wait" if force else ""
    verb = "Lift the RetryAfter of" if force else "Refresh"
    return _for_one(visit, verb, f"It is called at once{despite}. Its regular turn stays.", run)


def park_account(visit: Visit) -> Plan:
    def run(answers: Answers) -> str:
        visit.fleet.park(visit.account.id, answers["reason"] or PARKED)
        return f"Parked {_named(visit)}."

    effect = "It is left out of every refresh until it is unparked."
    plan = _for_one(visit, "Park", effect, run, REASON)
    return replace(plan, overrules=standing_park(visit.account))


def unpark_account(visit: Visit) -> Plan:
    def run(_: Answers) -> str:
        visit.fleet.unpark(visit.account.id)
        return f"Unparked {_named(visit)}."

    plan = _for_one(visit, "Unpark", "It is refreshed from its next turn.", run)
    return replace(plan, overrules=standing_park(visit.account))


def standing_park(account: AccountStatus) -> str:
    return "" if account.parked is None else f"It is now parked: {sentence(account.parked)}"


def reschedule_account(visit: Visit) -> Plan:
    def run(answers: Answers) -> str:
        visit.fleet.reschedule([visit.account.id], _schedule_in(answers))
        schedule = visit.fleet.describe(visit.account.id).schedule
        return f"Set the schedule of {_named(visit)} to {mid_sentence(schedule)}."

    plan = _for_one(
        visit,
        "Change the schedule of",
        "Give a period or a cron, or neither for the fleet's schedule. A source that lists its"
        " schedule will set that again.",
        run,
        Field("every", "Period", "Such as 5m or 1d."),
        Field("cron", "Cron", "Such as 0 9 * * 1-5."),
        Field("tz", "Zone of the cron", "Such as Europe/Paris. The default is UTC."),
        Field("spread", "Spread of the cron", "Such as 30m. The default is none."),
    )
    return replace(plan, overrules=f"It is now refreshed {mid_sentence(visit.account.schedule)}.")


def _schedule_in(answers: Answers) -> GivenSchedule:
    if answers["every"] and answers["cron"]:
        raise InvalidInput("Give a period or a cron, not both.")
    if answers["cron"]:
        return Cron(answers["cron"], answers["tz"] or "UTC", answers["spread"] or None)
    if answers["tz"] or answers["spread"]:
        raise InvalidInput("A zone and a spread go with a cron.")
    return answers["every"] or None


def _named(visit: Visit) -> str:
    return f"account {visit.account.id!r} in {visit.fleet.name}"


def _for_one(
    visit: Visit, verb: str, effect: str, run: Callable[[Answers], str], *fields: Field
) -> Plan:
    back = url_for("account", fleet=visit.fleet.name, account=visit.account.id)
    return Plan(f"{verb} {_named(visit)}", effect, run, back, fields)
