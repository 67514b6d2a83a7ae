"""Read by a bare `celery beat`, and by `celery -A acctsched ...` started in this folder."""

from acctsched.defaults import *  # noqa: F403

# The modules that declare your fleets. With them here, workers need no -I.
# For a first look, try ["acctsched.cli.demo.sample"].
imports: list[str] = []

# Any Celery setting goes here, and acctsched's own (docs/reference/configuration.md):
# broker_url = "redis://localhost:6379/0"
# acctsched_tick = "60s"
