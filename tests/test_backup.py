import os
from collections import Counter
from datetime import UTC, datetime
from types import SimpleNamespace

import pytest

from acctsched import AcctschedError, Park, Quota, RetryAfter
from acctsched.fleets.members.snapshots import read_groups
from acctsched.testing import simulate
from tests.support.fleets import Recorded, new_scheduler
from tests.support.jobs import Work, raise_error

START = datetime(2027, 2, 1, 10, tzinfo=UTC)
NAMES = ["a\nb", "é", "\x01", "007"]


def act(account):
    account.cursor = {"id": account.id}
    if problem := {1: ValueError("no"), 2: Park("revoked"), 3: RetryAfter("1h")}.get(account.id):
        raise problem


def everything(scheduler):
    return (
        {
            (fleet.name, each): fleet.describe(each)
            for fleet in scheduler.fleets()
            for each in fleet
        },
        {job.name: job for job in scheduler.jobs()},
        scheduler.pending(),
        scheduler.quotas(),
        [
            (fleet.status().paused, fleet.status().failing, len(fleet))
            for fleet in scheduler.fleets()
        ],
    )


@pytest.fixture(params=["backup.jsonl", "backup.gz"])
def backup(request, scheduler, store_url, tmp_path):
    """The file, the time that it was made, and what could be read then."""
    path = tmp_path / request.param
    with simulate(scheduler, START, store_url) as sim:
        shop = Recorded(
            scheduler, sim, [*range(60), 2**70], act=act, quota=Quota("api", in_flight=5), retries=4
        )
        names = Recorded(scheduler, sim, NAMES, name="names", id_type=str, every="2m", act=act)
        work = Work(scheduler, sim)
        work.acts["bad"] = raise_error
        scheduler.schedule_cron("cron", work.task, "*/2 * * * *", tz="Asia/Tokyo")
        scheduler.schedule(
            "retrying", work.task, at_step=scheduler.step + 2, args=["bad"], retries=5
        )
        scheduler.schedule("done", work.task, at_step=0)
        scheduler.schedule_every("paused", work.task, every="7m")
        scheduler.pause("paused")
        scheduler.call_later("1h", work.task)
        scheduler.set_limit("api", in_flight=9)
        sim.advance("6m")
        shop.fleet.add([61])
        shop.fleet.refresh_now(14)
        names.fleet.pause("audit")
        contents = scheduler.export(path)
        assert (contents.fleets, contents.accounts, contents.jobs) == (2, 66, 5)
        return path, sim.now, everything(scheduler)


def test_a_restore_reproduces_every_describe_even_with_no_code(backup, store_url):
    path, now, before = backup
    scheduler = new_scheduler()
    with simulate(scheduler, now, store_url):
        assert scheduler.restore(path, dry_run=True).accounts == 66
        assert scheduler.fleets() == []
        scheduler.restore(path)
        assert everything(scheduler) == before


@pytest.mark.parametrize("backup", ["backup.gz"], indirect=True)
def test_a_restore_at_another_tick_goes_on_from_there(backup, store_url):
    path, now, (accounts, jobs, *_) = backup
    scheduler = new_scheduler(acctsched_tick="30s")
    with simulate(scheduler, now, store_url) as sim:
        shop = Recorded(scheduler, sim, [999])
        with pytest.raises(AcctschedError, match="--replace"):
            scheduler.restore(path)
        scheduler.restore(path, replace=True)
        assert scheduler.describe("cron").next_due == jobs["cron"].next_due
        for each in shop.fleet:
            was, is_now = accounts["shop", each], shop.fleet.describe(each)
            assert (is_now.state, is_now.cursor) == (was.state, was.cursor)
            assert is_now.last_success == was.last_success or is_now.last_success < was.last_success
        sim.advance("30m")
        calls = Counter(call.id for call in shop.calls)
        assert calls.keys() == {*range(60), 61, 2**70} - {2, 3}
        assert set(calls.values()) <= {1, 2, 3}


@pytest.mark.parametrize("store_url", ["fakeredis"], indirect=True)
def test_a_file_that_is_not_whole_is_refused_before_anything_is_written(backup):
    path, now, _ = backup
    whole = path.read_bytes()
    cuts = [whole[:length] for length in (0, 10, len(whole) // 2, len(whole) - 9)]
    cuts.append(whole[: whole.rindex(b"\n", 0, -1) + 1] if b"\n" in whole[:-1] else b"")
    cuts.append(whole.replace(b"revoked", b"revokes") if b"revoked" in whole else b"id\n1\n")
    scheduler = new_scheduler()
    with simulate(scheduler, now):
        for damaged in cuts:
            path.write_bytes(damaged)
            with pytest.raises(AcctschedError, match=r"truncated or damaged|not a backup"):
                scheduler.restore(path)
        assert (scheduler.fleets(), scheduler.jobs()) == ([], [])


@pytest.mark.parametrize(("store_url", "backup"), [("fakeredis", "backup.jsonl")], indirect=True)
def test_a_newer_version_or_a_tick_that_does_not_fit_is_refused(backup):
    path, now, _ = backup
    scheduler = new_scheduler(acctsched_tick="5m")
    with simulate(scheduler, now):
        with pytest.raises(AcctschedError, match="fleet 'names' in the backup is 2m"):
            scheduler.restore(path)
        path.write_bytes(path.read_bytes().replace(b'"version":1', b'"version":99'))
        with pytest.raises(AcctschedError, match="Upgrade acctsched"):
            scheduler.restore(path)
        assert scheduler.fleets() == []


def test_edits_during_an_export_leave_no_ghost_and_no_false_success(
    scheduler, recorded, sim, tmp_path, monkeypatch
):
    fleet = recorded([1, 5], every="1m", act=act).fleet
    sim.advance("2m")

    def read_and_edit(stored):
        yield from read_groups(stored)
        fleet.remove([1])
        fleet.add([4])
        fleet.park(4)

    monkeypatch.setattr("acctsched.backup.export.read_groups", read_and_edit)
    scheduler.export(tmp_path / "backup")
    scheduler.restore(tmp_path / "backup", replace=True)
    assert (fleet.describe(1).last_success, 4 in fleet) == (None, False)


def test_what_is_left_after_a_loss_does_not_overwrite_the_last_backup(
    scheduler, recorded, sim, store, tmp_path
):
    fleet, path = recorded([1]).fleet, tmp_path / "backup"
    scheduler.export(path)
    os.utime(path, (0, 0))
    store.client.delete(*store.client.keys(f"{store.root}*"))
    with pytest.raises(AcctschedError, match="Redis is empty"):
        scheduler.export(path)
    sim.tick()
    fleet.add([2])
    with pytest.raises(AcctschedError, match="has lost its data"):
        scheduler.export(path)
    assert scheduler.restore(path, replace=True) == scheduler.export(path)
    assert list(fleet) == [1]


@pytest.mark.parametrize(("written", "renamed"), [("a.gz", "b"), ("a", "b.gz")])
def test_a_backup_is_read_whatever_its_name(scheduler, recorded, tmp_path, written, renamed):
    recorded([1, 2])
    scheduler.export(tmp_path / written)
    path = (tmp_path / written).rename(tmp_path / renamed)
    assert scheduler.restore(path, replace=True).accounts == 2


def test_a_name_that_is_too_long_is_a_refusal(scheduler, sim, tmp_path):
    for action in (scheduler.export, scheduler.restore):
        with pytest.raises(AcctschedError, match="too long"):
            action(tmp_path / ("a" * 300))


def test_a_fleet_with_another_type_of_id_is_not_replaced(scheduler, recorded, sim, tmp_path):
    fleet = recorded([1]).fleet
    scheduler.export(tmp_path / "backup")
    fleet.delete()
    sim.deploy(other := new_scheduler())
    Recorded(other, sim, ["a"], id_type=str)
    with pytest.raises(AcctschedError, match="ids=int in the backup, but ids=str in Redis"):
        other.restore(tmp_path / "backup", replace=True)


def test_a_fleet_restored_with_an_old_period_goes_back_to_the_codes(
    scheduler, recorded, sim, tmp_path
):
    recorded([1], every="15m")
    scheduler.export(tmp_path / "backup")
    sim.deploy(newer := new_scheduler())
    shop = Recorded(newer, sim, every="2m")
    sim.deploy(newer)
    sim.advance("2m")
    newer.restore(tmp_path / "backup", replace=True)
    sim.advance("2m")
    assert (shop.fleet.status().slots, list(shop.fleet)) == (2, [1])


def test_a_restore_does_not_wait_when_no_call_is_in_flight(
    scheduler, recorded, tmp_path, monkeypatch
):
    recorded([1])
    scheduler.export(tmp_path / "backup")
    clock = SimpleNamespace(monotonic=lambda: 0, sleep=lambda _: pytest.fail("It waited."))
    monkeypatch.setattr("acctsched.backup.restore.time", clock)
    assert scheduler.restore(tmp_path / "backup", replace=True).accounts == 1
