"""The command line.

Celery, Redis and rich are imported inside the functions that use them, so that `--help` is quick.
"""

from acctsched.cli.root import main

__all__ = ["main"]
