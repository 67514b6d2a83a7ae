# Loads the Celery app whenever Django starts, as in Celery's own Django guide.
from shop.celery import app as celery_app

__all__ = ["celery_app"]
