"""Named jobs: one-off, recurring, cron and delayed runs of Celery tasks."""
