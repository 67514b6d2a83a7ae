"""The app behind `celery -A acctsched`: our defaults, overlaid with the user's celeryconfig."""

import os
from typing import Any

from celery import Celery, signals
from celery.loaders.base import BaseLoader

from acctsched import defaults
from acctsched.api.scheduler import Scheduler


class _Loader(BaseLoader):
    def read_configuration(self, env: str = "CELERY_CONFIG_MODULE") -> dict[str, Any]:
        name = os.environ.get(env)
        try:
            theirs = vars(self.import_from_cwd(name or "celeryconfig"))
        except ModuleNotFoundError as error:
            # Only its absence is fine. Celery would also hide an import that fails inside it.
            if name or error.name != "celeryconfig":
                raise
            theirs = {}
        settings = {key: getattr(defaults, key) for key in defaults.__all__}
        settings |= {key: value for key, value in theirs.items() if not key.startswith("_")}
        for key in ("beat_schedule", "broker_transport_options"):
            settings[key] = getattr(defaults, key) | settings[key]
        return settings


app = Celery("acctsched", loader=_Loader, set_as_current=False)
app.on_after_configure.connect(defaults.verify_certificates)
# Again as a worker or beat starts, in case the broker's URL was set in code.
signals.import_modules.connect(defaults.verify_certificates, sender=app)
scheduler = Scheduler(app, owns_app=True)
