"""The names of acctsched's Celery tasks and message headers."""

TICK_TASK = "acctsched.tick"
REFRESH_TASK = "acctsched.refresh"
# A job's message travels under this name, so that a worker without acctsched cannot run it.
RUN_TASK = "acctsched.run"
BATCH_TASK = "acctsched.batch"
# This is linked to whatever a job's task replaces itself with.
REPLACED_TASK = "acctsched.replaced"

# These carry the reference that claims a job's run, and the name of the run's own task.
RUN_HEADER = "acctsched"
TARGET_HEADER = "acctsched_task"
# This marks a run that has lost a process. The worker removes it.
RERUN_HEADER = "acctsched_rerun"
# The worker adds this as it receives a run or a batch, for the pool process that executes it.
RECEIPT_HEADER = "acctsched_receipt"
# This marks a message that has a job's arguments but no run to claim, so that a worker still
# masks its secrets.
UNTRACKED_HEADER = "acctsched_untracked"
