import json

import psutil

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
