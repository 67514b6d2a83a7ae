"""Neither an export nor a restore destroys much without being told to."""

import shutil

import pytest

from acctsched import AcctschedError, Quota
from acctsched.testing import simulate
from tests.released.expected import BACKUP, STOPPED
from tests.support.fleets import new_scheduler
from tests.support.jobs import Work, raise_error

pytestmark = pytest.mark.parametrize("store_url", ["redis"], indirect=True)


@pytest.fixture
def path(tmp_path):
    return tmp_path / "backup.gz"


@pytest.fixture
def work(scheduler, sim):
    return Work(scheduler, sim)


def refusal(scheduler, path):
    before = path.read_bytes()
    with pytest.raises(AcctschedError, match="--force") as refused:
        scheduler.export(path)
    assert path.read_bytes() == before
    assert "force=True" not in str(refused.value)
    return str(refused.value)


def restart_empty(scheduler, sim, store):
    """Workers that start afresh cannot tell that Redis has lost anything."""
    sim.advance("1m")
    store.client.delete(*store.client.keys(f"{store.root}*"))
    sim.deploy(scheduler)


def test_only_a_whole_backup_or_an_empty_file_is_overwritten(scheduler, recorded, path):
    recorded([1])
    path.touch()
    scheduler.export(path)
    for content, reason in [(path.read_bytes()[:-9], "damaged"), (b"my notes\n", "not a backup")]:
        path.write_bytes(content)
        assert reason in refusal(scheduler, path)
    scheduler.export(path, force=True)
    assert scheduler.restore(path, replace=True).accounts == 1


@pytest.mark.parametrize("running_for", ["1m", "30m"])
def test_ids_that_a_source_refilled_do_not_replace_their_history(
    scheduler, recorded, sim, store, path, running_for
):
    fleet = recorded().fleet
    fleet.source("1h")(lambda: range(30))
    sim.deploy(scheduler)
    sim.advance("20m")
    scheduler.export(path)
    restart_empty(scheduler, sim, store)
    sim.advance(running_for)
    assert len(fleet) == 30
    assert "the history of 30 of the 30 accounts of fleet 'shop'" in refusal(scheduler, path)
    scheduler.restore(path, replace=True)
    assert scheduler.export(path).accounts == 30


def test_even_one_job_that_went_with_the_data_is_noticed(scheduler, sim, store, work, path):
    scheduler.job("declared", every="1d")(work.task)
    scheduler.schedule_every("added", work.task, every="1h")
    sim.deploy(scheduler)
    scheduler.export(path)
    restart_empty(scheduler, sim, store)
    assert "lose 1 of its 2 jobs" in refusal(scheduler, path)
    scheduler.restore(path)
    assert scheduler.export(path).jobs == 2


def test_many_accounts_are_missed_even_if_others_took_their_place(scheduler, recorded, path):
    fleet = recorded(range(100)).fleet
    scheduler.export(path)
    fleet.sync(range(30, 130), force=True)
    assert "lose 30 of the 100 accounts of fleet 'shop'" in refusal(scheduler, path)
    fleet.delete()
    assert "lose 100 of the 100 accounts" in refusal(scheduler, path)


def test_accounts_that_were_removed_and_added_again_have_lost_their_history(
    scheduler, recorded, sim, path
):
    fleet = recorded(range(100), every="1m").fleet
    sim.advance("2m")
    scheduler.export(path)
    fleet.remove(range(50))
    fleet.add(range(50))
    assert "lose the history of 50 of the 100 accounts" in refusal(scheduler, path)


@pytest.mark.parametrize("has_restarted", [False, True])
def test_the_same_ids_in_another_fleet_do_not_stand_in_for_lost_accounts(
    scheduler, recorded, sim, store, path, has_restarted
):
    shop, orders = recorded(range(100)).fleet, recorded(name="orders").fleet
    scheduler.export(path)
    if has_restarted:
        restart_empty(scheduler, sim, store)
    orders.add(range(100))
    shop.remove(range(100))
    assert "lose 100 of the 100 accounts" in refusal(scheduler, path)


def test_restoring_another_stores_jobs_does_not_block_the_nightly_export(
    scheduler, sim, store, work, path, tmp_path
):
    scheduler.schedule_every("theirs", work.task, every="1m")
    scheduler.export(tmp_path / "theirs")
    restart_empty(scheduler, sim, store)
    scheduler.schedule_every("ours", work.task, every="1m")
    sim.advance("2m")
    scheduler.export(path)
    scheduler.restore(tmp_path / "theirs")
    assert scheduler.export(path).jobs == 2


def test_restoring_an_older_backup_does_not_expose_a_newer_one(
    scheduler, recorded, sim, store, path, tmp_path
):
    fleet = recorded(range(100), every="1m").fleet
    scheduler.export(tmp_path / "older")
    fleet.add(range(100, 105))
    sim.advance("3m")
    scheduler.export(path)
    restart_empty(scheduler, sim, store)
    scheduler.restore(tmp_path / "older")
    sim.tick()
    assert "lose 5 of the 105 accounts" in refusal(scheduler, path)


def test_many_cancelled_jobs_are_missed(scheduler, work, path):
    for number in range(20):
        scheduler.schedule_every(f"job-{number}", work.task, every="1h")
    scheduler.export(path)
    for number in range(15):
        scheduler.cancel(f"job-{number}")
    assert "lose 15 of its 20 jobs with a turn to come" in refusal(scheduler, path)


def test_a_third_of_the_reminders_may_be_cancelled_overnight(scheduler, work, path):
    names = [scheduler.call_later("3d", work.task) for _ in range(40)]
    scheduler.export(path)
    for name in names[:14]:
        scheduler.cancel(name)
    assert scheduler.export(path).jobs == 26


def test_a_days_ordinary_changes_need_no_force(scheduler, recorded, sim, work, path):
    shop, gold = recorded(range(100), every="5m").fleet, recorded(name="gold").fleet
    scheduler.schedule_every("cancelled", work.task, every="1h")
    for _ in range(30):
        scheduler.call_later("6m", work.task)
    sim.advance("5m")
    scheduler.export(path)
    shop.remove(range(15))
    shop.add(range(100, 110))
    shop.move(range(50, 100), gold)
    scheduler.cancel("cancelled")
    sim.advance("15m")
    contents = scheduler.export(path)
    assert (contents.accounts, contents.jobs) == (95, 0)


def test_a_backup_of_the_first_release_is_guarded_and_then_replaced(store_url, path):
    shutil.copy(BACKUP, path)
    scheduler = new_scheduler(acctsched_tick="1s")
    with simulate(scheduler, STOPPED, store_url):
        assert "Redis is empty" in refusal(scheduler, path)
        assert scheduler.restore(path) == scheduler.export(path)


def test_live_jobs_stay_unless_they_are_to_be_replaced(scheduler, work, path):
    for name in ("changed", "paused", "gone"):
        scheduler.schedule_every(name, work.task, every="1h")
    scheduler.export(path)
    scheduler.schedule_every("changed", work.task, every="2h")
    scheduler.pause("paused")
    scheduler.cancel("gone")

    def live():
        return {job.name: (job.state, job.schedule) for job in scheduler.jobs()}

    before = live()
    assert scheduler.restore(path, replace=True, dry_run=True).jobs_replaced == 2
    assert live() == before
    restored = scheduler.restore(path)
    assert live() == before | {"gone": ("pending", "Every 1h")}
    assert (restored.jobs_kept, restored.jobs_replaced) == (2, 0)
    assert scheduler.restore(path, replace=True).jobs_replaced == 3
    assert set(live().values()) == {("pending", "Every 1h")}


def test_a_job_that_workers_only_declared_again_gets_its_pause_back(
    scheduler, sim, store, work, path
):
    scheduler.job("report", every="1d")(work.task)
    scheduler.pause("report")
    scheduler.export(path)
    restart_empty(scheduler, sim, store)
    assert scheduler.restore(path).jobs_kept == 0
    assert scheduler.describe("report").state == "paused"


def test_a_live_pause_and_limit_stay_unless_they_are_to_be_replaced(scheduler, recorded, path):
    fleet = recorded([1], quota=Quota("api", in_flight=5)).fleet
    scheduler.set_limit("api", in_flight=9)
    scheduler.export(path)
    fleet.remove([1])
    fleet.pause("incident")
    scheduler.set_limit("api", in_flight=1)
    scheduler.restore(path)
    assert (fleet.status().paused, scheduler.quotas()[0].in_flight) == ("incident", 1)
    scheduler.restore(path, replace=True)
    assert (fleet.status().paused, scheduler.quotas()[0].in_flight) == (None, 9)


def test_accounts_that_arrive_during_a_restore_are_not_dropped(
    scheduler, recorded, path, monkeypatch
):
    fleet = recorded([1]).fleet
    scheduler.export(path)
    fleet.remove([1])
    monkeypatch.setattr(
        "acctsched.backup.restore.store_definition", lambda *_, **__: fleet.add([2])
    )
    with pytest.raises(AcctschedError, match="--replace"):
        scheduler.restore(path)
    assert list(fleet) == [2]


@pytest.mark.parametrize("dry_run", [True, False])
def test_a_restore_counts_the_accounts_that_it_drops(scheduler, recorded, path, dry_run):
    fleet = recorded(range(10)).fleet
    scheduler.export(path)
    fleet.sync(range(4, 30), force=True)
    with pytest.raises(
        AcctschedError, match=r"has 26 accounts already.* drop the 20 that"
    ) as refused:
        scheduler.restore(path, dry_run=dry_run)
    assert "replace=True" not in str(refused.value)
    restored = scheduler.restore(path, replace=True, dry_run=dry_run)
    assert (restored.accounts_dropped, restored.accounts_replaced) == (20, 6)
    assert len(fleet) == (26 if dry_run else 10)


def runs_after_restoring(path, now, store_url, act=lambda: None):
    scheduler = new_scheduler()
    with simulate(scheduler, now, store_url) as sim:
        work = Work(scheduler, sim)
        work.acts[""] = act
        sim.deploy(scheduler)
        scheduler.restore(path)
        sim.advance("30m")
        return len(work.runs)


def test_a_run_that_waits_behind_another_is_restored(scheduler, sim, work, path, store_url):
    def ask_again_and_export():
        work.acts.clear()
        scheduler.run_now("once")
        scheduler.export(path)

    work.acts[""] = ask_again_and_export
    scheduler.schedule("once", work.task, at_step=0)
    sim.tick()
    assert runs_after_restoring(path, sim.now, store_url) == 2


def test_a_paused_jobs_manual_run_is_restored(scheduler, sim, work, path, store_url):
    scheduler.schedule_every("paused", work.task, every="1d")
    scheduler.pause("paused")
    scheduler.run_now("paused")
    scheduler.export(path)
    assert runs_after_restoring(path, sim.now, store_url) == 1


def test_a_run_that_waits_for_a_worker_with_its_task_is_restored(scheduler, sim, path, store_url):
    scheduler.schedule_every("daily", "work", every="1d")
    scheduler.run_now("daily")
    sim.skip("5m")  # Its message is lost, and no worker has the task when it is to be sent again.
    sim.tick()
    scheduler.export(path)
    assert runs_after_restoring(path, sim.now, store_url) == 1


def test_a_restored_job_has_only_the_retries_that_were_left(scheduler, sim, work, path, store_url):
    work.acts[""] = raise_error
    scheduler.schedule("once", work.task, at_step=0, retries=3)
    sim.advance("2m")
    scheduler.export(path)
    assert len(work.runs) == 2
    assert runs_after_restoring(path, sim.now, store_url, raise_error) == 2
