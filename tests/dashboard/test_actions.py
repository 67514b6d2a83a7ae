"""What guards the actions. tests/slow does each of them in a browser."""

import time
from unittest import mock

import pytest

from acctsched import Quota
from acctsched.dashboard import create_app
from tests.dashboard.reading import form_of, text_of

PAUSE = "/actions/pause-fleet?fleet=shop"


@pytest.fixture
def store_url():
    return None


@pytest.fixture
def fleet(recorded):
    return recorded(range(30)).fleet


@pytest.fixture
def acting(scheduler, sim):
    return create_app(scheduler, allow_actions=True).test_client()


def test_with_actions_off_none_is_offered_and_a_post_is_refused(client, fleet):
    for path in ("/fleet?fleet=shop", "/account?fleet=shop&account=1"):
        response = client.get(path)
        assert "/actions/" not in response.text
        assert "Set-Cookie" not in response.headers
    response = client.post(PAUSE, data={"confirmed": 30})
    assert (response.status_code, fleet.status().paused) == (403, None)
    assert "--allow-actions" in text_of(response)


def test_a_post_needs_the_token_of_its_own_session(acting, fleet):
    anothers = form_of(acting.application.test_client().get(PAUSE))
    acting.get(PAUSE)
    for form in ({"confirmed": 30}, anothers):
        assert "Nothing was changed" in text_of(acting.post(PAUSE, data=form))
    assert fleet.status().paused is None


def test_a_form_still_works_after_a_day(acting, fleet):
    form = form_of(acting.get(PAUSE))
    with mock.patch("time.time", return_value=time.time() + 86_400):
        assert acting.post(PAUSE, data=form).status_code == 303


def test_over_https_the_browser_may_send_the_referrer_that_is_checked(acting, fleet):
    site = "https://localhost"
    shown = acting.get(site + PAUSE)
    assert shown.headers["Referrer-Policy"] == "same-origin"
    assert "Secure" in shown.headers["Set-Cookie"]
    posted = acting.post(site + PAUSE, data=form_of(shown), headers={"Referer": site + PAUSE})
    assert posted.status_code == 303


@pytest.mark.parametrize("shared", [{"password": "sesame"}, {"secret_key": "long and random"}])
def test_one_process_takes_the_form_of_another(scheduler, fleet, shared):
    first, second = (create_app(scheduler, allow_actions=True, **shared) for _ in range(2))
    browser, login = first.test_client(), ("me", "sesame")
    form = form_of(browser.get(PAUSE, auth=login))
    browser.application = second
    assert browser.post(PAUSE, data=form, auth=login).status_code == 303


def test_a_confirmation_is_asked_again_if_the_count_has_grown_much(acting, fleet):
    path = "/actions/refresh-all?fleet=shop"
    form = form_of(acting.get(path))
    fleet.add(range(1000))

    again = acting.post(path, data=form)

    assert "Refresh 1,000 accounts of shop?" in text_of(again)
    assert fleet.status().refresh_all is None
    assert acting.post(path, data=form_of(again)).status_code == 303


def test_the_log_has_one_masked_line_with_who_did_what(acting, fleet, caplog):
    form = form_of(acting.get(PAUSE)) | {"reason": "two\nlines password=hunter2"}
    acting.post(PAUSE, data=form, auth=("ada", ""))
    [line] = caplog.messages
    assert line.startswith("Action by 'ada' from 127.0.0.1: Pause shop reason='two\\nlines")
    assert "hunter2" not in line


@pytest.mark.parametrize(
    ("path", "typed", "error"),
    [
        (PAUSE, {"length": "soon"}, "'soon'"),
        (PAUSE, {"length": "0s"}, "must last longer"),
        ("/actions/reschedule-account?fleet=shop&account=1", {"tz": "UTC"}, "go with a cron"),
    ],
)
def test_a_bad_answer_is_explained_and_changes_nothing(acting, fleet, path, typed, error):
    response = acting.post(path, data=form_of(acting.get(path)) | typed)
    assert (response.status_code, fleet.status().paused) == (400, None)
    assert error in text_of(response)


@pytest.mark.parametrize(
    ("opened", "path"),
    [
        (PAUSE, PAUSE),
        ("/fleet?fleet=shop", "/actions/resume-fleet?fleet=shop"),
        ("/actions/park-account?fleet=shop&account=1",) * 2,
        ("/account?fleet=shop&account=1", "/actions/unpark-account?fleet=shop&account=1"),
    ],
)
def test_an_old_form_does_not_undo_what_someone_has_decided_since(acting, fleet, opened, path):
    if opened != path:
        fleet.pause("Mine")
        fleet.park(1, "Mine")
    form = form_of(acting.get(opened))
    fleet.pause("Legal hold")
    fleet.park(1, "Legal hold")

    again = acting.post(path, data=form)

    assert again.status_code == 409
    assert "Legal hold" in text_of(again)
    assert fleet.status().paused == fleet.describe(1).parked == "Legal hold"
    assert acting.post(path, data=form_of(again)).status_code == 303


def test_an_old_form_does_not_undo_a_newer_schedule_or_limit(acting, scheduler, recorded):
    fleet = recorded([1], quota=Quota("api", rate="1000/m")).fleet
    paths = ["reschedule-account?fleet=shop&account=1", "reset-limit?quota=api"]
    forms = {path: form_of(acting.get(f"/actions/{path}")) for path in paths}
    fleet.reschedule([1], "1d")
    scheduler.set_limit("api", rate="5/m")
    for path, form in forms.items():
        assert acting.post(f"/actions/{path}", data=form).status_code == 409


@pytest.mark.parametrize("action", ["set-limit", "reset-limit"])
def test_the_limits_of_a_typed_key_are_shown_before_they_go(acting, scheduler, recorded, action):
    recorded([1], quota=Quota("api", rate="1000/m"))
    path, typed = f"/actions/{action}?quota=api", {"key": "acme", "rate": "900/m"}
    form = form_of(acting.get(path))
    scheduler.set_limit("api", key="acme", rate="5/m")

    again = acting.post(path, data=form | typed)

    assert (again.status_code, scheduler.quota("api", key="acme").rate) == (409, "5/m")
    assert "key 'acme' (5/m" in text_of(again)
    assert acting.post(path, data=form_of(again) | typed).status_code == 303


def test_unparking_all_asks_again_if_there_is_a_new_reason(acting, fleet):
    path = "/actions/unpark-accounts?fleet=shop"
    fleet.park(1, "Mine")
    form = form_of(acting.get(path))
    fleet.park(2, "Legal hold")

    again = acting.post(path, data=form)

    assert (again.status_code, fleet.status().parked) == (409, 2)
    assert "Legal hold" in text_of(again)
    assert acting.post(path, data=form_of(again)).status_code == 303
