from tests.support.fleets import minute_of


def test_a_job_fails_once_its_retries_are_used_up_and_recovers_once(scheduler, sim, heard):
    state = {"is_broken": True}

    @scheduler.job("report", every="1h", retries=2)
    def report():
        if state["is_broken"]:
            raise OSError("no disk")

    events = heard("job_failed", "job_recovered")
    sim.advance("130m")
    state["is_broken"] = False
    sim.advance("3h")
    told = [(each.kind, minute_of(each.at), minute_of(each.scheduled_for)) for each in events]
    assert told == [("job_failed", 63, 60), ("job_failed", 123, 120), ("job_recovered", 180, 180)]
    assert (events[0].job, events[0].error, events[0].fleet) == ("report", "OSError: no disk", None)


def test_a_retry_that_succeeds_is_no_event(scheduler, sim, heard):
    errors = [OSError("once")]

    @scheduler.job("report", every="1h", retries=1)
    def report():
        if errors:
            raise errors.pop()

    events = heard("job_failed", "job_recovered")
    sim.advance("3h")
    assert (errors, events) == ([], [])


def test_batched_calls_and_a_job_without_its_task_fail_too(scheduler, sim, heard):
    @scheduler.app.task(shared=False)
    def broken():
        raise ValueError("no")

    events, of_one = heard("job_failed"), heard("job_failed", job="lost")
    names = [scheduler.call_soon(broken) for _ in range(30)]
    scheduler.schedule("lost", "no.such.task", at_step=1)
    sim.advance("3m")
    assert sorted(each.job for each in events) == sorted([*names, "lost"])
    assert [each.job for each in of_one] == ["lost"]


def test_a_listener_that_fails_makes_no_event(scheduler, sim, heard):
    @scheduler.on("job_failed", retries=0)
    def broken(event):
        raise ValueError("no")

    events = heard("job_failed")
    scheduler.schedule("lost", "no.such.task", at_step=1)
    sim.advance("10m")
    assert [each.job for each in events] == ["lost"]
