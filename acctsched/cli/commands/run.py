from __future__ import annotations

import contextlib
import json
import logging
import signal
import sys
from collections.abc import Iterator
from typing import TYPE_CHECKING

import click

from acctsched.cli.commands.id_arguments import TakesIds, parsed_ids
from acctsched.cli.output import json_option, print_json, printable, say, say_each, warn
from acctsched.cli.project import Project, fleet_argument
from acctsched.core.durations import to_datetime
from acctsched.core.secrets import mask_secrets, own_frames, safe_traceback
from acctsched.diagnosis.accounts import ACCOUNT_WAITS
from acctsched.diagnosis.wording import moment
from acctsched.errors import NotFound
from acctsched.limits.quota import name_and_key

if TYPE_CHECKING:
    from acctsched import Fleet, Scheduler
    from acctsched.fleets.refresh.by_hand import Wait
    from acctsched.fleets.refresh.by_hand_batch import CallResult

_OUTCOMES = {
    "ok": "succeeded",
    "failed": "failed",
    "put_off": "was put off",
    "parked": "raised Park",
}


@click.command(cls=TakesIds)
@fleet_argument
@click.argument("account_id", metavar="ID")
@click.option("--no-save", is_flag=True, help="Store nothing of what the call does.")
@click.option("--pdb", "debugs", is_flag=True, help="Open the debugger at a failure.")
@json_option
@click.pass_obj
def run(
    project: Project, fleet_name: str, account_id: str, no_save: bool, debugs: bool, as_json: bool
) -> None:
    """Call one account's handler in this process, and show what happened."""
    from acctsched.fleets.refresh.by_hand import called_by_hand

    scheduler = project.scheduler
    fleet, runtime = scheduler.get_fleet(fleet_name), scheduler._runtime()
    if (code := runtime.fleets.get(fleet.name)) is None:
        raise NotFound(
            f"The handler of fleet {fleet.name!r} is not in this process. Import it with -I MODULE."
        )
    [checked_id] = parsed_ids(fleet, [account_id])
    for notice in _notices(fleet, checked_id):
        warn(notice)

    output = sys.stdout
    with (
        _as_command(),
        # What the handler prints must not end up in JSON.
        contextlib.redirect_stdout(sys.stderr if as_json else output),
        called_by_hand(
            runtime,
            code,
            checked_id,
            saves=not no_save,
            on_wait=lambda wait: click.echo(printable(_wait_in_words(wait, scheduler)), err=True),
        ) as result,
    ):
        with contextlib.redirect_stdout(output):
            (_print_as_json if as_json else _print)(fleet.name, checked_id, result)
        if not (result.is_saved or no_save):
            warn("Its lease was lost, so a worker is to call it again.")
        if debugs and result.error:
            import pdb

            pdb.post_mortem(own_frames(result.error) or result.error.__traceback__)
    if result.outcome == "failed" or not (result.is_saved or no_save):
        raise SystemExit(1)


def _notices(fleet: Fleet, account_id: int | str) -> Iterator[str]:
    account, status = fleet.describe(account_id), fleet.status()
    if account.parked is not None:
        yield f"The account is parked, and stays so: {account.parked}"
    if status.paused is not None:
        yield f"The fleet is paused, and stays so: {status.paused}"
    if status.breaker == "open":
        yield "The fleet's breaker is open, so its provider may be down."


def _wait_in_words(wait: Wait, scheduler: Scheduler) -> str:
    what = ACCOUNT_WAITS[wait.waits_for][0]
    if wait.waits_for == "worker":
        what = "the process that has this account now"
    elif wait.bucket:
        what = f"quota {name_and_key(wait.bucket)[0]}"
    until = f", until {moment(to_datetime(wait.ends), scheduler.now)}" if wait.ends else ""
    return f"Waiting for {what}{until}."


def _print(fleet: str, account_id: int | str, result: CallResult) -> None:
    if result.error:
        say_each(safe_traceback(result.error).split("\n"))
    ending = f": {result.reason}" if result.reason else "."
    outcome = _OUTCOMES[result.outcome]
    say(f"Account {account_id} of {fleet} {outcome} after {result.seconds:.2f} s{ending}")
    say(f"Cursor: {mask_secrets(json.dumps(result.cursor, ensure_ascii=False))}")
    if not result.is_saved:
        say("The outcome was not saved.")


def _print_as_json(fleet: str, account_id: int | str, result: CallResult) -> None:
    print_json(
        {
            "fleet": fleet,
            "id": account_id,
            "outcome": result.outcome,
            "reason": result.reason,
            "traceback": safe_traceback(result.error) if result.error else None,
            "seconds": round(result.seconds, 6),
            "cursor": result.cursor,
            "saved": result.is_saved,
        }
    )


@contextlib.contextmanager
def _as_command() -> Iterator[None]:
    """Take SIGTERM and a closed terminal as Ctrl-C, and log nothing that the result will say."""

    def is_not_about_account(record: logging.LogRecord) -> bool:
        return not hasattr(record, "account_id")

    with contextlib.ExitStack() as stack:
        for number in (signal.SIGTERM, signal.SIGHUP):
            if signal.getsignal(number) == signal.SIG_DFL:
                signal.signal(number, signal.default_int_handler)
                stack.callback(signal.signal, number, signal.SIG_DFL)
        logger = logging.getLogger("acctsched")
        logger.addFilter(is_not_about_account)
        stack.callback(logger.removeFilter, is_not_about_account)
        yield
