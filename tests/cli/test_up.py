import re
import signal
import socket
import urllib.request

import pytest

from tests.cli.support import descendants, json_of, output_of, refusal_of, run, wait_until_gone
from tests.docs.manual import code_blocks
from tests.support.servers import free_port
from tests.support.waiting import wait_for

# Each call waits in mid-line until the other has begun its own.
SLOW_PRINTER = """
    import pathlib, time
    from acctsched import scheduler

    def handler(account):
        print(account.id, "begins", end=" ")
        pathlib.Path(f"{account.id}.begun").touch()
        while len(list(pathlib.Path().glob("*.begun"))) < 2:
            time.sleep(0.01)
        print("and ends")

    for name in ("first", "second"):
        scheduler.fleet(name, every="1d", first_run="now")(handler)
"""


def start_up(project, *options):
    up = project.start("acctsched", "-I", "shop", "up", "-c", "1", "-l", "info", *map(str, options))
    project.wait_for_output(up, " ready.")
    return up


def start_with_own_redis(project, *options):
    port = free_port()
    project.env.pop("CELERY_BROKER_URL", None)
    up = start_up(project, "--port", port, *options)
    url = project.env["CELERY_BROKER_URL"] = f"redis://127.0.0.1:{port}/0"
    assert f"export CELERY_BROKER_URL={url}" in project.output(up)
    return up


@pytest.fixture
def quiet(deployment):
    """A project whose worker does not warn that the tests run as root, as they may in CI."""
    deployment.env["PYTHONWARNINGS"] = "ignore:You're running the worker with superuser"
    return deployment


def worker_lines(project, up):
    return re.findall(r"^worker \| (.*)\n", project.output(up), re.MULTILINE)


def test_the_readmes_sample_prints_one_line_an_account_without_waiting_for_a_tick(quiet):
    quiet.write("shop", code_blocks("README.md")[0])
    del quiet.env["ACCTSCHED_TICK"]
    script = "".join(code_blocks("README.md", "sh"))
    start, add, *readings = re.findall(r"^acctsched (.*?) *(?:#.*)?$", script, re.MULTILINE)
    [shown] = code_blocks("README.md", "text")
    up = quiet.start("acctsched", *start.split())
    quiet.wait_for_output(up, "Press Ctrl-C")

    output_of(quiet, add)

    def first_refreshes():
        # A minute may begin meanwhile, and give an account its regular turn too.
        return [line for line in worker_lines(quiet, up) if not line.endswith("+00:00")]

    wait_for(lambda: len(first_refreshes()) >= len(shown.splitlines()), "the first refreshes")
    assert all(output_of(quiet, words) for words in readings)
    assert sorted(f"worker | {line}" for line in first_refreshes()) == shown.splitlines()


def test_lines_that_processes_print_at_once_stay_whole(quiet):
    quiet.write("shop", SLOW_PRINTER)
    up = quiet.start("acctsched", "-I", "shop", "up", "-c", "2")
    output_of(quiet, "-I shop accounts add first 1")
    output_of(quiet, "-I shop accounts add second 2")

    wait_for(lambda: len(worker_lines(quiet, up)) >= 2, "both lines")

    assert sorted(worker_lines(quiet, up)) == ["1 begins and ends", "2 begins and ends"]


def test_by_default_it_logs_failures_but_no_ticks(shop):
    output_of(shop, "-I shop accounts add inventory -13")
    up = shop.start("acctsched", "-I", "shop", "up", "-c", "1")

    shop.wait_for_output(up, "Account -13 of fleet 'inventory' failed")

    assert "acctsched.tick" not in shop.output(up)


def test_a_failing_account_is_explained_by_status_errors_and_why(shop):
    output_of(shop, "-I shop accounts add inventory -", "1\n-13\n")
    up = start_up(shop)

    [failing] = wait_for(lambda: json_of(shop, "errors"), "the account to be flagged")

    assert (failing["fleet"], failing["ids"]) == ("inventory", [-13])
    assert json_of(shop, "status")["fleets"][0]["failing"] == 1
    for text in (output_of(shop, "errors inventory"), output_of(shop, "why inventory -13")):
        assert "[red]revoked[/red] \\x1b[2J" in text
    assert "\x1b" not in shop.output(up)
    assert "99" in refusal_of(shop, "why inventory 99")


def test_ctrl_c_stops_everything_and_the_accounts_survive(unconfigured, redis_program):
    up = start_with_own_redis(unconfigured)
    output_of(unconfigured, "accounts add inventory -", "1\n2\n")
    wait_for(lambda: unconfigured.notes(id=2), "a refresh")
    children = descendants(up)

    up.send_signal(signal.SIGINT)

    assert up.wait(90) == 0
    wait_until_gone(children)
    again = start_with_own_redis(unconfigured)
    assert "Fleet inventory: every 2s, accounts: 2" in unconfigured.output(again)
    del unconfigured.env["CELERY_BROKER_URL"]
    assert "another `acctsched up`" in refusal_of(unconfigured, f"up --port {free_port()}")


@pytest.fixture
def default_sighup():
    """Under `nohup`, `up` would inherit an ignored SIGHUP, and rightly keep running."""
    inherited = signal.signal(signal.SIGHUP, signal.SIG_DFL)
    yield
    signal.signal(signal.SIGHUP, inherited)


@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGHUP, signal.SIGKILL])
def test_no_child_outlives_it(unconfigured, redis_program, default_sighup, number):
    up = start_with_own_redis(unconfigured)
    children = descendants(up)

    up.send_signal(number)

    wait_until_gone(children)


def test_a_dying_worker_stops_the_rest_and_is_named(shop):
    up = start_up(shop)
    children = descendants(up)

    next(child for child in children if "worker" in child.cmdline()).kill()

    assert up.wait(90) == 1
    assert "worker was killed by signal 9" in shop.output(up)
    wait_until_gone(children)


def test_without_a_server_on_path_it_offers_in_memory_which_works(unconfigured):
    unconfigured.env["PATH"] = str(unconfigured.folder)
    refusal = refusal_of(unconfigured, f"up --port {free_port()}")
    assert "apt install redis-server" in refusal
    assert "--in-memory" in refusal

    start_with_own_redis(unconfigured, "--in-memory")
    output_of(unconfigured, "accounts add inventory -", "1\n")

    wait_for(lambda: unconfigured.notes(id=1), "a refresh")


def test_flower_listens_on_loopback_only(shop):
    port = free_port()
    up = start_up(shop, "--flower", "--flower-port", port)
    flower = next(child for child in descendants(up) if "flower" in child.cmdline())

    listening = wait_for(
        lambda: [each.laddr for each in flower.net_connections() if each.status == "LISTEN"],
        "Flower to listen",
    )

    assert listening == [("127.0.0.1", port)]
    with urllib.request.urlopen(f"http://127.0.0.1:{port}/healthcheck", timeout=30) as reply:
        assert reply.status == 200


def test_a_taken_port_is_refused_rather_than_joined(unconfigured):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        port = taken.getsockname()[1]
        refusal = refusal_of(unconfigured, f"up --in-memory --port {port}")

    assert f"export CELERY_BROKER_URL=redis://localhost:{port}/0" in refusal


def test_options_for_its_own_redis_are_bad_usage_beside_a_configured_one(shop):
    assert run(shop, "up --in-memory").returncode == 2
