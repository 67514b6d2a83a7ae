"""The `jobs import` command, which takes over the entries of another scheduler."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator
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

_SOURCES = {"beat": "beat_schedule", "redbeat": "RedBeat", "django": "django-celery-beat"}
_TURNING_OFF = {
    "beat": "Beat still has the old entries. So that nothing runs twice, remove the imported ones"
    " from beat_schedule, with their add_periodic_task calls, and restart beat. Keep beat running:"
    " it sends acctsched's tick.",
    "redbeat": "RedBeat still has the old entries. So that nothing runs twice, remove the imported"
    " ones from beat_schedule and restart beat without RedBeat (its -S option or beat_scheduler)."
    " To keep RedBeat for other entries, delete the imported ones from it instead:"
    " RedBeatSchedulerEntry.from_key(PREFIX + NAME, app=app).delete().",
    "django": "The import disables the rows that it takes over. Start beat again: it sends"
    " acctsched's tick. Remove the imported entries from beat_schedule before you delete their rows"
    " or drop django-celery-beat, or beat will run them again.",
}


@click.command("import")
@click.option(
    "--from",
    "source",
    type=click.Choice(list(_SOURCES)),
    help="beat_schedule, RedBeat or django-celery-beat. Default: the one that the settings name.",
)
@click.option("--redbeat-url", metavar="URL", help="Default: redbeat_redis_url, or the broker.")
@click.option("--redbeat-prefix", metavar="PREFIX", help="Default: redbeat_key_prefix.")
@click.option("--tz", type=ZONE, help="For crontabs with no zone of their own. Default: the app's.")
@click.option("--timeout", type=DURATION, help="For tasks with no time limit. Default: none.")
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
    """Take over the entries of beat_schedule, RedBeat or django-celery-beat.

    Stop beat first. django-celery-beat's rows are disabled; the other sources are only read.
    Exits with 1 if anything cannot be kept; the rest is imported.
    """
    from acctsched.cli.importing import beat, django_beat, redbeat
    from acctsched.cli.importing.importer import Importer
    from acctsched.cli.importing.sources import choose_source, unseen_entries
    from acctsched.cli.importing.translation import Translator

    names_redbeat = redbeat_url is not None or redbeat_prefix is not None
    if source not in (None, "redbeat") and names_redbeat:
        raise click.UsageError(f"The --redbeat options do not go with --from {source}.")
    if timeout is not None and not parse_duration(timeout):
        raise click.BadParameter("It must be above zero, such as 10m.", param_hint="--timeout")
    scheduler, app = project.scheduler, project.app
    source = choose_source(app, "redbeat" if names_redbeat else source)
    translator = Translator(
        app,
        now=scheduler.now,
        step=scheduler.settings.tick,
        zone=zone_named(tz) if tz else app.timezone,
        timeout=None if timeout is None else parse_duration(timeout, "--timeout"),
    )
    disabling = None
    if source == "django":
        entries, disabling = django_beat.read_entries(app, translator.now), django_beat.disabling
    elif source == "redbeat":
        entries = redbeat.read_entries(app, redbeat_url, redbeat_prefix)
    else:
        entries = beat.read_entries(app)
    importer = Importer(scheduler, translator, replace, disabling)
    outcomes = importer.take_over(entries, dry_run=dry_run)

    _report(source, outcomes, dry_run, as_json)
    if faults := list(filter(None, [unseen_entries(app, source), *_shortfalls(outcomes)])):
        raise AcctschedError(" ".join(faults))


def _shortfalls(outcomes: list[Outcome]) -> Iterator[str]:
    if any(outcome.result == "refused" for outcome in outcomes):
        yield "Not every entry can be kept. Leave the refused ones where they are."
    if any(outcome.lost for outcome in outcomes):
        yield "Some jobs do not keep all that their entries did; the report says what."


def _report(source: str, outcomes: list[Outcome], dry_run: bool, as_json: bool) -> None:
    counts: Counter[str] = Counter(outcome.result for outcome in outcomes)
    advice = _TURNING_OFF[source] if counts["imported"] or counts["present"] else None
    if as_json:
        print_json({"source": source, "dry_run": dry_run, "entries": outcomes, "advice": advice})
        return
    _print_outcomes(outcomes, dry_run)
    say(
        f"{'Would import' if dry_run else 'Imported'} {counts['imported']:,} from"
        f" {_SOURCES[source]}; {counts['present']:,} already present,"
        f" {counts['refused']:,} refused."
    )
    if advice and not dry_run:
        say(advice)


def _print_outcomes(outcomes: list[Outcome], dry_run: bool) -> None:
    if not outcomes:
        return
    rows = [["entry", "result", "detail"]]
    for each in outcomes:
        result = "would import" if dry_run and each.result == "imported" else each.result
        rows.append([each.name, result, each.reason or each.schedule or ""])
        rows += (["", "", note] for note in each.notes)
        rows += (["", "not kept", loss] for loss in each.lost)
    print_text_table(rows)
    say()
