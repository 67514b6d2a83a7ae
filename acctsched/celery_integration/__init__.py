"""Runs fleets and jobs on Celery: tasks, sending, settings and a worker's life."""
