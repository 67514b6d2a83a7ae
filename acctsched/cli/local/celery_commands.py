"""The command lines of Celery's own processes."""

import os
import sys
from importlib.util import find_spec

from acctsched.cli.local.ports import LOOPBACK, is_free
from acctsched.cli.project import Project
from acctsched.errors import AcctschedError

FLOWER_COLUMNS = "name,uuid,state,args,result,received,runtime,worker"
WHOLE_LINES = "acctsched.cli.local.whole_lines"


def worker(project: Project, processes: int | None, level: str) -> list[str]:
    queues = {*project.scheduler.queues(), *project.app.amqp.queues}
    command = [*_celery(project), "worker", f"--loglevel={level}"]
    command += [f"--hostname=acctsched-{os.getpid()}@%h", f"--queues={','.join(sorted(queues))}"]
    command += ["--without-mingle", "--without-gossip"]
    command.append(f"--include={','.join([WHOLE_LINES, *project.modules])}")
    if processes:
        command.append(f"--concurrency={processes}")
    # Celery would otherwise log each argument of a handler's `print` as a warning of its own.
    return [*command, "--", "worker.redirect_stdouts=false"]


def beat(project: Project) -> list[str]:
    return [*_celery(project), "beat", "--loglevel=warning"]


def flower(project: Project, port: int) -> list[str]:
    if not find_spec("flower"):
        raise AcctschedError("--flower needs `pip install flower`.")
    if not is_free(port):
        raise AcctschedError(f"Flower cannot use port {port}. Choose another with --flower-port.")
    return [
        *(*_celery(project), "flower", f"--address={LOOPBACK}", f"--port={port}"),
        *("--max_tasks=10000", f"--tasks_columns={FLOWER_COLUMNS}", "--logging=warning"),
    ]


def _celery(project: Project) -> list[str]:
    # -P keeps a celery.py in the working directory from standing in for Celery itself.
    return [sys.executable, "-P", "-m", "celery", "--quiet", "-A", project.app_name]
