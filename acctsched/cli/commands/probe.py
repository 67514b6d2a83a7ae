from datetime import timedelta

import click

from acctsched.cli.commands.values import DURATION
from acctsched.cli.output import json_option, print_json_line, say
from acctsched.core.durations import duration_ms


@click.command()
@click.option("--ready", is_flag=True, help="Pass only while it is consuming and not stopping.")
@click.option("--worker", metavar="NAME", help="Which worker, if this host has several.")
@click.option(
    "--timeout",
    type=DURATION,
    default="60s",
    show_default=True,
    help="How long its main loop may stand still.",
)
@json_option
def probe(ready: bool, worker: str | None, timeout: str, as_json: bool) -> None:
    """Exit with 1 if the worker on this host is gone or hung.

    It reads a local file, and needs neither your app nor Redis nor the broker.
    """
    from acctsched.diagnosis.probe import probe_worker

    verdict = probe_worker(worker, timedelta(milliseconds=duration_ms(timeout)))
    if as_json:
        print_json_line(verdict)
    else:
        say(verdict.reason)
    if not (verdict.ready if ready else verdict.alive):
        raise SystemExit(1)
