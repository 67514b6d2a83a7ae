"""The names of acctsched's Celery tasks and message headers."""

TICK_TASK = "acctsched.tick"
REFRESH_TASK = "acctsched.refresh"
# A job's message travels under this name, so that a worker without acctsched cannot run it.
RUN_TASK = "acctsched.run"

# These carry the reference that claims a job's run, and the name of the run's own task.
RUN_HEADER = "acctsched"
TARGET_HEADER = "acctsched_task"
# This marks the message of a job with track=False, so that a worker still masks its secrets.
UNTRACKED_HEADER = "acctsched_untracked"
