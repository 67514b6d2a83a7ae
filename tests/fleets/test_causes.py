import pytest

from acctsched import Park
from acctsched.errors import InvalidInput, NotFound
from acctsched.fleets.status import survey

QUIET = {"every": "1m", "breaker": False, "retries": 0}


def test_each_fault_is_one_cause_and_an_account_leads_to_its_traceback(recorded, sim):
    def act(account):
        if account.id <= 505:
            name = "".join(chr(ord("a") + int(digit)) for digit in str(account.id))
            status = 401 if account.id == 505 else 500
            raise RuntimeError(f"Shop {account.id} Of {name}: HTTP {status}")
        if account.id < 516:
            return {}["price"]
        return {}["stock"]

    fleet = recorded(range(495, 517), act=act, **QUIET).fleet
    sim.tick()
    found = sorted((each.accounts, each.status or 0) for each in fleet.causes())
    assert found == [(1, 0), (1, 401), (10, 0), (10, 500)]
    for account_id, text in [(505, "HTTP 401"), (516, '["stock"]')]:
        cause = fleet.find_cause(fleet.describe(account_id).cause)
        assert cause in fleet.causes()
        assert (cause.ids, text in cause.traceback) == ([account_id], True)
        assert "test_causes.py in test_each_fault" in cause.where


def test_every_cause_of_a_batch_keeps_a_traceback_up_to_a_bound(recorded, sim):
    def act(account):
        raise type(f"Error{account.id}_{account.failures}", (Exception,), {})

    fleet = recorded(range(120), act=act, **QUIET).fleet
    for _ in range(2):
        sim.tick()
        kept = [each for each in fleet.causes() if each.traceback]
        assert len(kept) == 100
        assert all(each.traceback.endswith(each.error) and each.where for each in kept)
        sim.advance("1m")


def test_an_exception_that_is_not_raised_afresh_has_one_cause(recorded, sim):
    shared = ValueError("down")

    def act(account):
        if account.id in "abc":
            raise shared
        if account.id in "def":
            account.fail(ValueError(f"{account.id} is unknown"))
        else:
            account.fail(ValueError(f"{account.id} is closed"))

    fleet = recorded(list("abcdefg"), id_type=str, act=act, **QUIET).fleet
    sim.tick()
    assert sorted("".join(each.ids) for each in fleet.causes()) == ["abc", "def", "g"]


def test_a_failure_and_a_park_in_the_same_words_are_two_causes(recorded, sim):
    def act(account):
        if account.id == 1:
            raise Park("HTTP 401")
        if account.id:
            account.fail("HTTP 401" if account.id == 2 else "HTTP 500")

    fleet = recorded(range(4), act=act, **QUIET).fleet
    sim.tick()
    causes = [fleet.find_cause(fleet.describe(each).cause) for each in (1, 2, 3)]
    assert [(each.ids, each.parked, each.status, each.where) for each in causes] == [
        ([1], True, 401, None),
        ([2], False, 401, None),
        ([3], False, 500, None),
    ]
    assert fleet.describe(0).cause is None
    fleet.remove([3])
    with pytest.raises(NotFound, match="shop has no cause"):
        fleet.find_cause(causes[2].id)
    with pytest.raises(InvalidInput, match="not the id of a cause"):
        fleet.find_cause("why")


@pytest.mark.parametrize("store_url", ["redis"], indirect=True)
def test_a_rare_reason_for_parking_is_found_outside_the_sample(recorded, sim, monkeypatch):
    def act(account):
        raise Park("x" * (account.id + 1) if account.id < 20 else "revoked")

    monkeypatch.setattr(survey, "MOST_PARKED", 10)
    fleet = recorded(range(600), act=act, **QUIET).fleet
    sim.tick()
    for each in range(20):
        assert fleet.find_cause(fleet.describe(each).cause).ids == [each]
