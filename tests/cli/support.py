import json
import shlex
import sys
from types import SimpleNamespace

import psutil
from click.testing import CliRunner

from acctsched.cli import main
from tests.support.waiting import wait_for

SHOP = """
    from acctsched import scheduler
    from ledger import note

    @scheduler.fleet("inventory", every="2s")
    def inventory(account):
        note(id=account.id)
        if account.id == -13:
            raise ValueError("[red]revoked[/red] \\x1b[2J")

    @scheduler.fleet("stores", every="15s", ids=str, queue="stores")
    def stores(account):
        note(id=account.id)
"""


def run(project, words, stdin=None):
    return project.run("-m", "acctsched", *words.split(), stdin=stdin)


def output_of(project, words, stdin=None):
    result = run(project, words, stdin)
    assert result.returncode == 0, result.stderr
    return result.stdout


def json_of(project, words, stdin=None):
    return json.loads(output_of(project, f"{words} --json", stdin))


def refusal_of(project, words, stdin=None):
    result = run(project, words, stdin)
    assert result.returncode == 1, result.stderr
    [line] = result.stderr.splitlines()
    return line


class Terminal:
    """Runs commands on `app` in this process, which spares each of them Python's start."""

    def __init__(self, app):
        self._module = SimpleNamespace(app=app)

    def run(self, words, stdin=None):
        sys.modules["app_under_test"] = self._module
        try:
            arguments = ["-A", "app_under_test:app", *shlex.split(words)]
            return CliRunner().invoke(main, arguments, stdin, catch_exceptions=False)
        finally:
            del sys.modules["app_under_test"]

    def output(self, words):
        result = self.run(words)
        assert result.exit_code == 0, result.stderr
        return result.stdout

    def json(self, words):
        return json.loads(self.output(f"{words} --json"))


def descendants(process):
    return psutil.Process(process.pid).children(recursive=True)


def wait_until_gone(processes):
    def is_gone(process):
        try:
            return process.status() == psutil.STATUS_ZOMBIE
        except psutil.NoSuchProcess:
            return True

    assert processes
    wait_for(lambda: all(map(is_gone, processes)), "every child to end")
