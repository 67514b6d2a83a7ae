"""Serves the dashboard with waitress."""

import logging
from collections.abc import Callable, Sequence

from waitress.server import create_server

from acctsched import AcctschedError, Scheduler
from acctsched.dashboard.actions.routes import logger as action_logger
from acctsched.dashboard.app import create_app
from acctsched.dashboard.guard import is_loopback


def serve(
    scheduler: Scheduler,
    host: str,
    port: int,
    *,
    password: str | None,
    allowed_hosts: Sequence[str],
    flower_url: str | None,
    allow_actions: bool,
    announce: Callable[[str], None],
) -> None:
    """Serve until interrupted. `announce` is told the URL once the port is open."""
    if not password and not is_loopback(host):
        raise AcctschedError(
            f"Others could reach the dashboard on {host!r}."
            " Set ACCTSCHED_DASHBOARD_PASSWORD, or leave --host out."
        )
    if is_loopback(host):
        allowed_hosts = [*allowed_hosts, "localhost"]
    app = create_app(
        scheduler,
        password=password,
        allowed_hosts=allowed_hosts,
        flower_url=flower_url,
        allow_actions=allow_actions,
    )
    address = f"[{host}]:{port}" if ":" in host else f"{host}:{port}"
    try:
        server = create_server(app, listen=address, ident="acctsched")
    except (OSError, ValueError) as error:
        raise AcctschedError(
            f"Cannot listen on {address} ({error}). Choose another --host or --port."
        ) from None
    announce(f"http://{address}/")
    _print_actions()
    server.run()


def _print_actions() -> None:
    """Log every action with its time. The command's own handler would drop repeats and times."""
    handler = logging.StreamHandler()
    handler.setFormatter(logging.Formatter("%(asctime)s %(message)s", "%Y-%m-%dT%H:%M:%S%z"))
    action_logger.addHandler(handler)
    action_logger.setLevel(logging.WARNING)
    action_logger.propagate = False
