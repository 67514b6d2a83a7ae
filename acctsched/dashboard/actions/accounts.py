"""Actions on one account."""

from collections.abc import Callable

from flask import url_for

from acctsched import Cron
from acctsched.dashboard.actions.fleets import PARK_REASON, PARKED
from acctsched.dashboard.actions.plan import Answers, Field, Plan
from acctsched.dashboard.visit import Visit
from acctsched.diagnosis.wording import mid_sentence, moment
from acctsched.errors import InvalidInput
from acctsched.fleets.schedules import GivenSchedule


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

    verb = "Lift the RetryAfter of, and refresh," if force else "Refresh"
    return _for_one(visit, verb, "It is called at once. Its regular turn stays.", run)


def park_account(visit: Visit) -> Plan:
    def run(answers: Answers) -> str:
        visit.fleet.park(visit.account.id, answers["reason"] or PARKED)
        return f"Parked {_named(visit)}."

    effect = "It is left out of every refresh until it is unparked."
    return _for_one(visit, "Park", effect, run, PARK_REASON)


def unpark_account(visit: Visit) -> Plan:
    def run(_: Answers) -> str:
        visit.fleet.unpark(visit.account.id)
        return f"Unparked {_named(visit)}."

    return _for_one(visit, "Unpark", "It is refreshed from its next turn.", run)


def reschedule_account(visit: Visit) -> Plan:
    def run(answers: Answers) -> str:
        visit.fleet.reschedule([visit.account.id], _schedule_in(answers))
        return f"Set the schedule of {_named(visit)}."

    return _for_one(
        visit,
        "Change the schedule of",
        f"It is now refreshed {mid_sentence(visit.account.schedule)}. Give a period or a cron, or"
        " neither for the fleet's schedule. A source that lists its schedule will set that again.",
        run,
        Field("every", "Period", "Such as 5m or 1d."),
        Field("cron", "Cron", "Such as 0 9 * * 1-5."),
        Field("tz", "Zone of the cron", "Such as Europe/Paris. The default is UTC."),
        Field("spread", "Spread of the cron", "Such as 30m. The default is none."),
    )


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
