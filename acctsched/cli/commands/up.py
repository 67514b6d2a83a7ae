import contextlib
import os
from pathlib import Path

import click

from acctsched.cli.local import celery_commands, redis_server
from acctsched.cli.local.ports import LOOPBACK, is_free
from acctsched.cli.local.supervisor import Interrupted, Supervisor
from acctsched.cli.output import printable, say, warn
from acctsched.cli.project import Project
from acctsched.core.durations import format_duration
from acctsched.core.secrets import mask_secrets
from acctsched.diagnosis.notes import other_schedules_note
from acctsched.diagnosis.wording import mid_sentence
from acctsched.errors import AcctschedError

PORT = click.IntRange(1, 65535)
REDIS_PORT = 6379
DATA_FOLDER = Path(".acctsched")


@click.command()
@click.option("--concurrency", "-c", type=click.IntRange(1), help="Worker processes [one a core].")
@click.option(
    "--loglevel",
    "-l",
    type=click.Choice(["debug", "info", "warning", "error"], case_sensitive=False),
    default="warning",
    help="How much the worker logs; info adds each tick and task [warning].",
)
@click.option("--flower", is_flag=True, help="Also run Flower, on loopback.")
@click.option("--flower-port", type=PORT, default=5555, help="Flower's port [5555].")
@click.option("--port", type=PORT, help=f"The port of the Redis it starts [{REDIS_PORT}].")
@click.option(
    "--data",
    type=click.Path(file_okay=False, path_type=Path),
    help=f"Where that Redis keeps its data [{DATA_FOLDER}].",
)
@click.option("--in-memory", is_flag=True, help="Start fakeredis instead, which keeps nothing.")
@click.pass_obj
def up(
    project: Project,
    concurrency: int | None,
    loglevel: str,
    flower: bool,
    flower_port: int,
    port: int | None,
    data: Path | None,
    in_memory: bool,
) -> None:
    """Run beat and a worker, and Redis if none is configured."""
    has_broker = _has_broker(project)
    if has_broker and (port or data or in_memory):
        raise click.UsageError(
            "--port, --data and --in-memory are for a Redis that `up` starts, but a broker is "
            "configured. Drop them, or unset CELERY_BROKER_URL and broker_url."
        )
    flower_command = celery_commands.flower(project, flower_port) if flower else None
    with contextlib.ExitStack() as locks, Supervisor() as supervisor:
        if not has_broker:
            folder = None if in_memory else data or DATA_FOLDER
            _start_redis(supervisor, locks, port or REDIS_PORT, folder)
        _announce_fleets(project)
        supervisor.start("worker", celery_commands.worker(project, concurrency, loglevel), _relay)
        supervisor.start("beat", celery_commands.beat(project), _relay)
        if flower_command:
            supervisor.start("flower", flower_command, _relay)
            say(f"Flower: http://{LOOPBACK}:{flower_port}")
        say("Press Ctrl-C to stop.")
        with contextlib.suppress(Interrupted):
            supervisor.watch(until=lambda: False)
        with contextlib.suppress(OSError):
            say("Stopping once the calls in flight end. Press Ctrl-C again not to wait.")


def _has_broker(project: Project) -> bool:
    from acctsched.defaults import LOCAL_BROKER

    # Identity tells the default from the same URL set by a user, who means their own Redis.
    broker = project.app.conf.broker_write_url
    return bool(broker) and broker is not LOCAL_BROKER


def _start_redis(
    supervisor: Supervisor, locks: contextlib.ExitStack, port: int, folder: Path | None
) -> None:
    if folder:
        command = redis_server.real_server(port, folder)
    else:
        command = redis_server.in_memory_server(port)
    # A worker on an unknown Redis could consume, and so discard, another app's Celery messages.
    if not is_free(port):
        raise AcctschedError(
            f"Cannot start Redis: port {port} is taken. To use a Redis that runs there, "
            f"export CELERY_BROKER_URL=redis://localhost:{port}/0; otherwise pass --port."
        )
    if folder:
        locks.enter_context(redis_server.reserved(folder))
    url = os.environ["CELERY_BROKER_URL"] = redis_server.start_server(supervisor, command, port)
    say(f"Redis: {url}, " + (f"with its data in {folder}" if folder else "in memory only"))
    if port != REDIS_PORT:
        say(f"For commands in another terminal: export CELERY_BROKER_URL={url}")


def _announce_fleets(project: Project) -> None:
    """Print the tick and the fleets. Reading them checks Redis before the worker starts."""
    report = project.scheduler.status()
    say(f"Tick: every {format_duration(report.tick)}")
    for fleet in report.fleets:
        if fleet.name in project.scheduler.declared_fleets:
            others = other_schedules_note(fleet)
            accounts = f"{fleet.accounts:,}" + (f" ({others})" if others else "")
            say(f"Fleet {fleet.name}: {mid_sentence(fleet.schedule)}, accounts: {accounts}")
    if not project.scheduler.declared_fleets:
        warn("No fleet is declared. Name your module, as in `acctsched -I shop up`.")


def _relay(name: str, line: str) -> None:
    label = click.style(f"{name:<6} |", dim=True)
    click.echo(f"{label} {printable(mask_secrets(line.expandtabs()))}")
