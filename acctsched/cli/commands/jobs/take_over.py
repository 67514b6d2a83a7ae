"""The `jobs import` command, which takes over the entries of beat or RedBeat."""

from __future__ import annotations

from collections import Counter
from typing import TYPE_CHECKING

import click

from acctsched.cli.commands.values import DURATION, ZONE
from acctsched.cli.output import dry_run_option, json_option, print_json, print_text_table, say
from acctsched.cli.project import Project
from acctsched.core.checks import zone_named
from acctsched.core.durations import parse_duration
from acctsched.errors import AcctschedError

if TYPE_CHECKING:
    from acctsched.cli.importing.importer import Outcome

_TURNING_OFF = {
    "beat": "Beat still has the old entries. So that nothing runs twice, remove the imported ones"
    " from beat_schedule, with their add_periodic_task calls, and restart beat. Keep beat running:"
    " it sends acctsched's tick.",
    "redbeat": "RedBeat still has the old entries. So that nothing runs twice, remove the imported"
    " ones from beat_schedule and restart beat without RedBeat (its -S option or beat_scheduler)."
    " To keep RedBeat for other entries, delete the imported ones from it instead:"
    " RedBeatSchedulerEntry.from_key(PREFIX + NAME, app=app).delete().",
}


@click.command("import")
@click.option(
    "--from",
    "source",
    type=click.Choice(["beat", "redbeat"]),
    help="The app's beat_schedule, or RedBeat's keys. Default: redbeat if a setting names it.",
)
@click.option("--redbeat-url", metavar="URL", help="Default: redbeat_redis_url, or the broker.")
@click.option("--redbeat-prefix", metavar="PREFIX", help="Default: redbeat_key_prefix.")
@click.option("--tz", type=ZONE, help="The zone of the crontabs. Default: the app's.")
@click.option("--timeout", type=DURATION, help="For tasks with no time limit. Default: 1h.")
@click.option("--replace", is_flag=True, help="Overwrite stored jobs that have the same names.")
@dry_run_option
@json_option
@click.pass_obj
def take_over(
    project: Project,
    source: str | None,
    redbeat_url: str | None,
    redbeat_prefix: str | None,
    tz: str | None,
    timeout: str | None,
    replace: bool,
    dry_run: bool,
    as_json: bool,
) -> None:
    """Take over the entries of beat_schedule or of RedBeat.

    The source is only read. Exits with 1 if an entry cannot be kept; the others are imported.
    """
    from acctsched.cli.importing import beat, redbeat
    from acctsched.cli.importing.importer import Importer

    names_redbeat = redbeat_url is not None or redbeat_prefix is not None
    if source == "beat" and names_redbeat:
        raise click.UsageError("The --redbeat options do not go with --from beat.")
    if timeout is not None and not parse_duration(timeout):
        raise click.BadParameter("It must be above zero, such as 10m.", param_hint="--timeout")
    scheduler, app = project.scheduler, project.app
    importer = Importer(
        scheduler,
        zone=zone_named(tz) if tz else app.timezone,
        timeout=None if timeout is None else parse_duration(timeout, "--timeout"),
        replace=replace,
    )
    source = source or ("redbeat" if names_redbeat or redbeat.is_configured(app) else "beat")
    if source == "redbeat":
        entries = redbeat.read_entries(app, redbeat_url, redbeat_prefix)
    else:
        entries = beat.read_entries(app)
    outcomes = importer.take_over(entries, dry_run=dry_run)

    counts: Counter[str] = Counter(outcome.result for outcome in outcomes)
    advice = _TURNING_OFF[source] if counts["imported"] or counts["present"] else None
    if as_json:
        print_json({"source": source, "dry_run": dry_run, "entries": outcomes, "advice": advice})
    else:
        _print_outcomes(outcomes, dry_run)
        say(
            f"{'Would import' if dry_run else 'Imported'} {counts['imported']:,} from "
            f"{'RedBeat' if source == 'redbeat' else 'beat_schedule'}; "
            f"{counts['present']:,} already present, {counts['refused']:,} refused."
        )
        if advice and not dry_run:
            say(advice)
    if counts["refused"]:
        raise AcctschedError("Not every entry can be kept. Leave the refused ones where they are.")


def _print_outcomes(outcomes: list[Outcome], dry_run: bool) -> None:
    if not outcomes:
        return
    rows = [["entry", "result", "detail"]]
    for each in outcomes:
        result = "would import" if dry_run and each.result == "imported" else each.result
        rows.append([each.name, result, each.reason or each.schedule or ""])
        rows += (["", "", note] for note in each.notes)
    print_text_table(rows)
    say()
