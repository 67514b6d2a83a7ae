"""Pure decisions: no clock, no Redis, no Celery."""
