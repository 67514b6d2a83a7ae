"""`scheduled_for` names one turn through all of its retries, whatever changes meanwhile."""

import pytest

from acctsched import Cron
from tests.support.fleets import Recorded, minute_of, new_scheduler


@pytest.mark.parametrize("change", ["reschedule", "move", "period", "restore"])
def test_retries_keep_their_turn_through_a_second_change(scheduler, sim, change, tmp_path):
    turns = []

    def act(account):
        turns.append(minute_of(account.scheduled_for))
        raise ValueError

    options = {"retries": 5, "act": act}
    fleet = Recorded(scheduler, sim, [(1, Cron("5 * * * *"))], **options).fleet
    sim.advance("6m")
    fleet.reschedule([1], Cron("50 * * * *"))
    sim.advance("4m")
    if change == "reschedule":
        fleet.reschedule([1], Cron("9 * * * *"))
    elif change == "move":
        fleet.move([1], to=Recorded(scheduler, sim, name="other", **options).fleet)
    elif change == "restore":
        scheduler.export(tmp_path / "backup")
        scheduler.restore(tmp_path / "backup", replace=True)
    else:
        changed = new_scheduler()
        sim.deploy(changed)
        Recorded(changed, sim, every="10m", **options)
        sim.deploy(changed)
    sim.advance("15m")
    assert turns == [5] * 5
