from datetime import UTC, datetime, timedelta

import pytest

from tests.cli.support import Terminal, json_of, output_of
from tests.support.waiting import wait_for

TASKS = """
    from acctsched import app, scheduler
    from ledger import note

    @app.task(name="greet")
    def greet(who, loudly=False):
        note(who=who, loudly=loudly)

    @scheduler.job("broken", cron="@yearly")
    def broken():
        raise ValueError("[red]no[/red] \\x1b[2J")
"""


@pytest.fixture
def cli(scheduler, sim):
    @scheduler.app.task(name="greet", shared=False)
    def greet(who="all", **_):
        if who == "nobody":
            raise LookupError("nobody is there")

    return Terminal(scheduler.app)


def test_jobs_run_on_a_real_worker_and_failures_show_everywhere(deployment):
    deployment.write("shop", TASKS)
    deployment.beat()
    output_of(
        deployment, '-I shop jobs add hi greet --in 1s --args ["Ada"] --kwargs {"loudly":true}'
    )
    output_of(deployment, "-I shop jobs run broken")
    deployment.worker()

    [note] = wait_for(deployment.notes, "the one-off to run")
    [failing] = wait_for(lambda: json_of(deployment, "errors"), "the job to be flagged")

    assert (note["who"], note["loudly"]) == ("Ada", True)
    assert failing["job"] == "broken"
    assert "[red]no[/red] \\x1b[2J" in output_of(deployment, "jobs show broken")


def test_a_failing_job_is_in_status_errors_and_its_own_history(cli, sim):
    cli.output("""jobs add hello greet --every 1m --args '["nobody"]'""")
    sim.advance("2m")

    assert "1 job: 1 pending, 0 overdue, 1 failing." in cli.output("status")
    assert cli.output("errors").startswith("job hello (last run 0s ago): LookupError: nobody")
    assert cli.output("jobs show hello").count("LookupError: nobody is there") == 4


def test_the_list_is_paged_by_next_due(cli):
    for name, delay in [("c", "3h"), ("a", "1h"), ("b", "2h")]:
        cli.output(f"jobs add {name} greet --in {delay}")

    assert [job["name"] for job in cli.json("jobs list --limit 2")] == ["a", "b"]
    assert [job["name"] for job in cli.json("jobs list --limit 2 --page 2")] == ["c"]
    assert "Jobs 1 to 2 of 3. For more, use --page 2." in cli.output("jobs list --limit 2")
    assert "past the end of 3 jobs" in cli.output("jobs list --page 2")


def test_jobs_are_filtered_by_name_and_state(cli):
    for name in ("Report-eu", "report-us", "report", "backup"):
        cli.output(f"jobs add {name} greet --every 1h")
    cli.output("jobs pause report-us")

    def names(words):
        return [job["name"] for job in cli.json(f"jobs list {words}")]

    assert names("report") == ["report", "Report-eu", "report-us"]
    assert names("--state paused") == names("report --limit 2 --page 2") == ["report-us"]
    assert "Jobs 1 to 2. For more, use --page 2." in cli.output("jobs list report --limit 2")
    assert cli.output("jobs list backup --state failing") == "No job matches.\n"


def test_a_time_without_an_offset_is_in_the_given_zone(cli):
    job = cli.json("jobs add a greet --every 1d --at 2030-07-01T09:00 --tz Europe/Paris")

    assert job["next_due"] == "2030-07-01T07:00:00+00:00"


@pytest.mark.parametrize("when", ["--at 1969-07-20T20:17Z", "--in 0s"])
def test_a_job_whose_time_has_come_is_said_to_run_now(cli, sim, when):
    result = cli.run(f"jobs add a greet {when}")
    sim.advance("1s")

    assert "It runs now" in result.stdout
    assert ("--at has passed" in result.stderr) == when.startswith("--at")
    assert cli.json("jobs show a")["runs"] == 1


def test_a_job_that_will_not_run_is_not_said_to(cli, sim):
    cli.output("jobs add a greet --at 1969-07-20T20:17Z")
    sim.advance("1s")

    assert "No run is to come" in cli.output("jobs add a greet --at 1969-07-20T20:17Z")
    assert "No run is to come" in cli.output(
        "jobs add b greet --every 1h --until 1969-01-01T00:00Z"
    )
    sim.advance("2h")
    assert [cli.json(f"jobs show {name}")["runs"] for name in "ab"] == [1, 0]


def test_each_control_of_a_job_reports_in_json(cli):
    cli.output("jobs add a greet --every 1h")

    assert cli.json("jobs pause a") == {"job": "a", "paused": True}
    assert cli.json("jobs resume a")["next_due"] == "1970-01-01T01:00:00+00:00"
    assert cli.json("jobs run a")["requested"]
    assert cli.json("jobs cancel a") == {"job": "a", "cancelled": True}


def test_policies_reach_the_job(cli, sim):
    cli.output("jobs add a greet --every 1m --missed all --max-missed 3 --max-runs 4")
    sim.skip("9m")
    sim.advance("10m")

    job = cli.json("jobs show a")
    assert (job["state"], job["runs"]) == ("done", 4)
    assert job["skipped"] >= 6


def test_a_job_can_be_paused_run_resumed_and_cancelled(cli, sim):
    cli.output("jobs add a greet --every 1m")
    cli.output("jobs pause a")
    sim.advance("3m")
    assert "0 started, 3 skipped" in cli.output("jobs show a")
    assert "It is paused" in cli.output("jobs preview a")

    cli.output("jobs run a")
    sim.advance("1s")
    assert [run["state"] for run in cli.json("jobs show a")["history"]] == ["done"]
    assert "(in 59s)" in cli.output("jobs resume a")

    cli.output("jobs cancel a")
    assert cli.json("jobs list") == []


@pytest.mark.parametrize("command", ["show", "pause", "resume", "run", "cancel", "preview"])
def test_a_misspelt_name_suggests_the_nearest(cli, command):
    cli.output("jobs add report greet --every 1h")

    result = cli.run(f"jobs {command} reprot")

    assert result.exit_code == 1
    assert "Did you mean 'report'?" in result.stderr


@pytest.mark.parametrize(
    ("words", "status", "cause"),
    [
        ("", 2, "Give one of"),
        ("--cron @daily --every 1m", 2, "Give one of"),
        ("--at 2030-01-01T00:00Z --in 1m", 2, "Give one of"),
        ("--at 2030-01-01T09:00", 2, "no time zone"),
        ("--at tomorrow", 2, "not a time"),
        ("--in 1m --args {}", 2, "Give JSON"),
        ("--in 1m --args [1,2]", 2, "do not fit"),
        ("--in 1m --args [NaN]", 2, "must be JSON"),
        ("--every 0s", 2, "1s or more"),
        ("--cron '0 0 31 2 *'", 2, "0 0 31 2 *"),
        ("--cron @daily --tz Mars/Base", 2, "Mars/Base"),
    ],
)
def test_bad_input_is_refused_with_its_cause_and_nothing_stored(cli, words, status, cause):
    result = cli.run(f"jobs add a greet {words}")

    assert (result.exit_code, cli.json("jobs list")) == (status, [])
    assert cause in result.stderr


def test_an_unknown_task_draws_a_warning_unless_it_is_untracked(cli):
    assert "--no-track" in cli.run("jobs add a elsewhere --every 1m").stderr
    assert cli.run("jobs add a elsewhere --every 1m --no-track").stderr == ""


def test_a_declared_job_is_not_replaced_from_the_command_line(cli, scheduler):
    scheduler.job("mine", every="1h")(scheduler.app.tasks["greet"])

    assert "The code declares" in cli.run("jobs add mine greet --every 1m").stderr
    assert cli.json("jobs show mine")["schedule"] == "Every 1h"


def test_a_positional_secret_is_masked_by_its_parameters_name(cli, scheduler):
    @scheduler.app.task(name="login", shared=False)
    def login(user, password): ...

    cli.output("""jobs add a login --in 1h --args '["ann", "hunter2"]'""")

    assert '["ann", "***"]' in cli.output("jobs show a")


def test_secrets_in_arguments_are_masked_for_people(cli):
    cli.output("""jobs add a greet --in 1h --kwargs '{"token": "hunter2"}'""")

    assert "hunter2" not in cli.output("jobs show a")


def test_an_expression_is_previewed_without_redis(scheduler):
    cli = Terminal(scheduler.app)
    words = "jobs preview '30 2 * * *' --tz Europe/Amsterdam --after 2027-03-27 -n 3"

    runs = [run[5:16] for run in cli.json(words)["runs"]]

    assert runs == ["03-27T01:30", "03-28T01:00", "03-29T00:30"]
    assert "At 02:30 every day (Europe/Amsterdam)" in cli.output(words)
    assert "Sun 2027-03-28 03:00:00 CEST" in cli.output(words)
    assert "has 6 fields" in cli.run("jobs preview '0 0 9 * * *'").stderr


def test_an_interval_is_previewed_from_now(scheduler):
    [run] = Terminal(scheduler.app).json("jobs preview 90m -n 1")["runs"]

    assert round((datetime.fromisoformat(run) - datetime.now(UTC)) / timedelta(minutes=1)) == 90


@pytest.mark.parametrize(
    "words",
    [
        "add one greet --every 6h --tz Europe/Paris",
        "add one greet --every 1d --grace 5m",
        "add one greet --every 1d --max-missed 3",
        "add one greet --in 1h --max-runs 3",
        "preview 10m --both-days",
    ],
)
def test_an_option_that_would_do_nothing_is_refused(cli, scheduler, words):
    result = cli.run(f"jobs {words}")

    assert (result.exit_code, scheduler.jobs()) == (2, [])
    assert "goes with" in result.stderr


@pytest.mark.parametrize("words", ["@daily --after 9999-12-30T00:00Z", "36500d -n 1000"])
def test_a_preview_past_the_calendars_end_is_refused(cli, words):
    assert "year 9999" in cli.run(f"jobs preview {words}").stderr


def test_resume_says_when_a_job_was_not_paused(cli):
    cli.output("jobs add one greet --every 1d")

    assert "one was not paused" in cli.output("jobs resume one")


def test_a_preview_shows_a_turn_that_is_a_microsecond_away(cli):
    [run] = cli.json("jobs preview @hourly --after 2027-02-01T09:59:59.999999Z -n 1")["runs"]

    assert run.startswith("2027-02-01T10:00")


def test_show_gives_the_queue_timeout_retries_and_traceback(cli, sim):
    cli.output("""jobs add one greet --in 1s --queue slow --retries 4 --args '["nobody"]'""")
    sim.tick()

    shown = " ".join(cli.output("jobs show one").split())

    assert "Queue slow Timeout 1h Retries 4" in shown.replace(":", "")
    assert 'raise LookupError("nobody is there")' in shown


def test_show_gives_the_options_that_differ_from_the_default(cli, scheduler):
    sending = {"priority": 0, "expires": 30, "headers": {"tenant": "acme", "token": "hunter2"}}
    policy = {"missed": "skip", "grace": "5m", "overlap": "allow", "batch": False, "track": False}
    scheduler.schedule_every("set", "greet", "1h", options=sending, **policy)
    scheduler.schedule_every("all", "greet", "1h", missed="all", max_missed=3)
    scheduler.schedule_every("plain", "greet", "1h")

    shown = " ".join(cli.output("jobs show set").split())

    facts = ["Missed skip", "Grace 5m", "Overlap allow", "Batch no", "Track no", "Priority 0"]
    facts += ["Expires 30s", "Options"]
    assert [fact for fact in facts if fact not in shown] == []
    assert ("acme" in shown, "hunter2" in shown) == (True, False)
    assert "all, up to the latest 3" in cli.output("jobs show all")
    assert [fact for fact in facts if fact.split()[0] in cli.output("jobs show plain")] == []
    job = cli.json("jobs show set")
    assert {name: job[name] for name in policy} == policy | {"grace": 300}
    assert job["options"] == sending


def test_a_series_takes_a_start_a_zone_and_grace(cli):
    cron = cli.json(
        "jobs add a greet --cron @daily --at 2030-01-05T12:00Z --missed skip --grace 1h --no-batch"
    )
    days = cli.json("jobs add b greet --every 14d --at 2030-01-05T09:00 --tz Europe/Paris")

    assert cron["next_due"].startswith("2030-01-06T00:00")
    assert days["schedule"] == "Every 14d (Europe/Paris)"
