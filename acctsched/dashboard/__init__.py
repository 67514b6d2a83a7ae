"""Pages for whoever is on call, and Prometheus metrics. Needs the `dashboard` extra."""

from acctsched.dashboard.app import create_app

__all__ = ["create_app"]
