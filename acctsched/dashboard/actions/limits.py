"""Actions on a quota, or on one key of it."""

import hmac

from flask import current_app, request, url_for

from acctsched.dashboard.actions.plan import Answers, Field, Plan
from acctsched.dashboard.pages.quotas import listed_keys
from acctsched.dashboard.visit import Visit
from acctsched.diagnosis.quotas import quota_in_words, quota_label
from acctsched.errors import InvalidInput, NotFound
from acctsched.limits.quota import name_and_key
from acctsched.limits.stored import QuotaStatus

_KEY = Field("key", "Key", "Leave it empty for the whole quota.")
_LIMITS = [
    Field("rate", "Rate", "Evenly spaced calls, such as 100/m or 20/10s."),
    Field("cap", "Cap", "Calls in any window, with bursts, such as 10000/d."),
    Field("in_flight", "In flight", "Calls at once, across all workers."),
]


def set_limit(visit: Visit) -> Plan:
    quota, key, standing = _chosen(visit)

    def run(answers: Answers) -> str:
        rate, cap, in_flight = (answers[each.name] or None for each in _LIMITS)
        if not (rate or cap or in_flight):
            raise InvalidInput("Give a rate, a cap or a number of calls in flight.")
        if in_flight and not (in_flight.isdecimal() and len(in_flight) < 10):
            raise InvalidInput(f"Calls in flight must be a whole number, not {in_flight!r:.80}.")
        most = int(in_flight) if in_flight else None
        visit.scheduler.set_limit(quota.name, key=key, rate=rate, cap=cap, in_flight=most)
        return _limits_now(visit, quota.name, key)

    return Plan(
        f"Change the limits of quota {quota_label(quota.name, quota.key)}",
        "A limit that is left empty stays as it is. The change outlasts deploys, until a reset.",
        run,
        url_for("quota", quota=quota.name),
        fields=[*_LIMITS, _KEY] if quota.key is None else _LIMITS,
        overrules=standing,
    )


def reset_limit(visit: Visit) -> Plan:
    quota, key, standing = _chosen(visit)

    def run(_: Answers) -> str:
        visit.scheduler.set_limit(quota.name, key=key)
        return _limits_now(visit, quota.name, key)

    return Plan(
        f"Reset the limits of quota {quota_label(quota.name, quota.key)}",
        "A quota goes back to the code's limits, and a key to its quota's.",
        run,
        url_for("quota", quota=quota.name),
        fields=[_KEY] if quota.key is None else [],
        count=1,
        overrules=standing,
    )


def end_hold(visit: Visit) -> Plan:
    quota, key = _linked(visit)
    label = quota_label(quota.name, quota.key)

    def run(_: Answers) -> str:
        visit.scheduler.end_hold(quota.name, key=key)
        if visit.scheduler.quota(quota.name, key=key).held_until:
            return f"All of quota {quota.name} is held, and so this key still is."
        return f"Ended the hold on quota {label}."

    effect = "Calls start again within a step, though the provider asked for a wait."
    back = url_for("quota", quota=quota.name)
    return Plan(f"End the hold on quota {label}", effect, run, back, count=1)


def key_reference(quota: QuotaStatus) -> str | None:
    """What stands for a key in an address. The key itself may be a secret."""
    if quota.key is None:
        return None
    secret = current_app.config["SECRET_KEY"]
    return hmac.digest(secret, b"quota key " + quota.bucket.encode(), "sha256").hex()[:24]


def _linked(visit: Visit) -> tuple[QuotaStatus, str | None]:
    """Return the quota or key that the address names, and that key unmasked."""
    quota = visit.scheduler.quota(visit.required("quota"))
    if (reference := visit.optional("key")) is None:
        return quota, None
    for each in listed_keys(visit, quota):
        if key_reference(each) == reference:
            return each, name_and_key(each.bucket)[1]
    raise NotFound("That key is no longer listed. Change the quota's limits, and type the key.")


def _chosen(visit: Visit) -> tuple[QuotaStatus, str | None, str]:
    """Return what the address names, the linked or typed key, and the limits in force in words."""
    quota, key = _linked(visit)
    in_force = quota
    if key is None and (key := request.form.get(_KEY.name, "").strip() or None):
        # A typed key may have limits of its own, which the form could not show at first.
        of_key = visit.scheduler.quota(quota.name, key=key)
        in_force = of_key if of_key.overridden else quota
    return quota, key, f"It is now {quota_in_words(in_force)}."


def _limits_now(visit: Visit, name: str, key: str | None) -> str:
    return f"Quota {quota_in_words(visit.scheduler.quota(name, key=key))} is now in force."
