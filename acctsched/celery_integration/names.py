"""The names of acctsched's Celery tasks and message headers."""

TICK_TASK = "acctsched.tick"
REFRESH_TASK = "acctsched.refresh"
# A job's message travels under this name, so that a worker without acctsched cannot run it.
RUN_TASK = "acctsched.run"

# The ticket that claims a job's run, and the task that the run is of.
TICKET_HEADER = "acctsched"
TARGET_HEADER = "acctsched_task"
# Marks the message of a job that has no ticket, so that a worker still masks its secrets.
UNTRACKED_HEADER = "acctsched_untracked"
