"""What joins the engine to Celery."""
