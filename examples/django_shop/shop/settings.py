import os
import secrets
from pathlib import Path

# Nothing here is signed, so a new key at each start will do.
SECRET_KEY = secrets.token_urlsafe()
ALLOWED_HOSTS = ["127.0.0.1", "localhost"]
INSTALLED_APPS = ["shop"]
ROOT_URLCONF = "shop.urls"
DEFAULT_AUTO_FIELD = "django.db.models.BigAutoField"
TIME_ZONE = "UTC"

if name := os.environ.get("PGDATABASE"):
    # The driver reads PGHOST, PGPORT, PGUSER and PGPASSWORD itself.
    DATABASES = {"default": {"ENGINE": "django.db.backends.postgresql", "NAME": name}}
else:
    file = Path(__file__).parents[1] / "shop.sqlite3"
    DATABASES = {"default": {"ENGINE": "django.db.backends.sqlite3", "NAME": file}}

CELERY_BROKER_URL = "redis://localhost:6379/0"  # the variable of the same name wins
CELERY_ACCTSCHED_KEY_PREFIX = "django-shop"
CELERY_ACCTSCHED_TICK = "5s"  # quick enough to watch; the default is a minute
