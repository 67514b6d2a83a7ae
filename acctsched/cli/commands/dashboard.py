import os

import click

from acctsched.cli.output import say
from acctsched.cli.project import Project
from acctsched.errors import AcctschedError

EXTRA_MODULES = ("flask", "flask_wtf", "prometheus_client", "waitress")


@click.command()
@click.option(
    "--host",
    default="127.0.0.1",
    show_default=True,
    help="The address to listen on. Any but loopback needs ACCTSCHED_DASHBOARD_PASSWORD.",
)
@click.option("--port", type=click.IntRange(1, 65535), default=8050, show_default=True)
@click.option(
    "--allow-host",
    multiple=True,
    metavar="NAME",
    help="A host name to answer to besides loopback, such as a proxy's. Repeat it for more.",
)
@click.option("--flower-url", metavar="URL", help="Where browsers find Flower, for links to tasks.")
@click.option("--allow-actions", is_flag=True, help="Let its users pause, retry, park and so on.")
@click.pass_obj
def dashboard(
    project: Project,
    host: str,
    port: int,
    allow_host: tuple[str, ...],
    flower_url: str | None,
    allow_actions: bool,
) -> None:
    """Serve pages on fleets, jobs, quotas and workers, and Prometheus metrics."""
    try:
        from acctsched.dashboard.server import serve
    except ModuleNotFoundError as error:
        if (error.name or "").partition(".")[0] not in EXTRA_MODULES:
            raise
        raise AcctschedError(
            'The dashboard needs its extra: pip install "acctsched[dashboard]"'
        ) from None
    serve(
        project.scheduler,
        host,
        port,
        password=os.environ.get("ACCTSCHED_DASHBOARD_PASSWORD"),
        allowed_hosts=allow_host,
        flower_url=flower_url,
        allow_actions=allow_actions,
        announce=lambda url: say(f"The dashboard is at {url} and its metrics at {url}metrics"),
    )
