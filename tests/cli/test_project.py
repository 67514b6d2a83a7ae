from tests.cli.support import json_of, refusal_of, run
from tests.support.servers import free_port

FLEET = """
    from {source} import scheduler

    print("a module that talks")
    scheduler.fleet("{name}", every="15s")(print)
"""


def fleet_names(project, words):
    return [fleet["name"] for fleet in json_of(project, f"{words} status")["fleets"]]


def test_modules_come_from_every_include_and_from_celeryconfig(deployment):
    for name in "abcd":
        deployment.write(f"fleet_{name}", FLEET.format(source="acctsched", name=name))
    deployment.write("celeryconfig", "imports = ['fleet_d']")

    assert fleet_names(deployment, "-I fleet_a,fleet_b -I fleet_c") == ["a", "b", "c", "d"]


def test_an_existing_app_is_named_as_for_celery(deployment):
    deployment.write(
        "site_app",
        """
        from celery import Celery
        from acctsched import Scheduler

        app = Celery(include=["fleets"])
        scheduler = Scheduler(app)
        """,
    )
    deployment.write("fleets", FLEET.format(source="site_app", name="mine"))

    assert fleet_names(deployment, "-A site_app") == ["mine"]


def test_a_failing_import_is_one_line_with_its_place_and_no_secret(deployment):
    deployment.write("broken", "\nraise OSError('no route to postgres://app:hunter2@db/shop')")

    refusal = refusal_of(deployment, "-I broken status")

    assert "Cannot import broken: OSError" in refusal
    assert "(broken.py, line 2)" in refusal
    assert "hunter2" not in refusal


def test_an_unreachable_redis_is_one_line_without_its_password(unconfigured):
    port = free_port()
    unconfigured.env["CELERY_BROKER_URL"] = f"redis://:hunter2@127.0.0.1:{port}/0"

    refusal = refusal_of(unconfigured, "status")

    assert str(port) in refusal
    assert "hunter2" not in refusal


def test_bad_usage_exits_with_2(unconfigured):
    assert run(unconfigured, "accounts add inventory missing.csv").returncode == 2


def test_help_imports_nothing_slow(unconfigured):
    result = unconfigured.run("-X", "importtime", "-m", "acctsched", "--help")

    imported = {line.split("|")[-1].strip() for line in result.stderr.splitlines()}
    assert "accounts" in result.stdout
    assert "click" in imported
    assert not imported & {"celery", "kombu", "redis", "rich", "cronsim"}
