"""A fleet's accounts, and the causes of their errors."""

import contextlib
from typing import Any

from acctsched.dashboard.pages.fleets import fleet_status
from acctsched.dashboard.visit import Visit
from acctsched.errors import NotFound

PER_PAGE = 50


def accounts(visit: Visit) -> dict[str, Any]:
    state = visit.optional("state") or "failing"
    return {"fleet": fleet_status(visit), "state": state, "listing": _listing(visit, state)}


def account(visit: Visit) -> dict[str, Any]:
    status, found, its_cause = fleet_status(visit), visit.account, None
    # A park has no traceback, and a rare reason would take a search of all the others.
    if found.cause and found.state != "parked":
        with contextlib.suppress(NotFound):  # Its last account may have just recovered.
            its_cause = visit.fleet.find_cause(found.cause)
    explained = visit.diagnosis.explain(status.name, found)
    return {"fleet": status, "account": found, "explained": explained, "cause": its_cause}


def causes(visit: Visit) -> dict[str, Any]:
    return {"fleet": fleet_status(visit), "paged": visit.paged(visit.fleet.causes(), PER_PAGE)}


def cause(visit: Visit) -> dict[str, Any]:
    found = visit.fleet.find_cause(visit.required("cause"))
    listing = _listing(visit, "parked" if found.parked else "failing")
    return {"fleet": fleet_status(visit), "cause": found, "listing": listing}


def _listing(visit: Visit, state: Any) -> object:
    return visit.fleet.list_accounts(
        state,
        cause=visit.optional("cause"),
        text=visit.query.get("q", "").strip(),
        after=visit.optional("after"),
        limit=PER_PAGE,
    )
