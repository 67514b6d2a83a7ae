"""When runs go in batches, and that one task's backlog holds up no other."""

import pytest

from acctsched.control.tick import run_tick
from acctsched.jobs import dispatch
from tests.support.jobs import Work, raise_error
from tests.support.waiting import wait_for


@pytest.fixture
def work(scheduler, sim):
    return Work(scheduler, sim)


@pytest.fixture
def sent(sim, monkeypatch):
    messages, send = [], sim._host.send_runs
    monkeypatch.setattr(sim._host, "send_runs", lambda some: messages.extend(some) or send(some))
    return messages


def schedule_many(scheduler, task, count, **options):
    with scheduler.bulk() as jobs:
        for each in range(count):
            jobs.schedule(f"{task.name}-{each}", task, at_step=1, args=[each], **options)


@pytest.mark.parametrize(
    ("count", "options", "is_batched"),
    [
        (9, {}, False),
        (450, {}, True),
        (30, {"batch": False}, False),
        (30, {"options": {"stamped_headers": []}}, False),
    ],
)
def test_runs_that_pile_up_go_in_batches_and_keep_their_order(
    scheduler, sim, work, sent, count, options, is_batched
):
    schedule_many(scheduler, work.task, count, **options)
    sim.tick()
    assert work.labels == list(range(count))
    assert {message.is_batch for message in sent} == {is_batched}
    assert len(sent) < count / 4 if is_batched else len(sent) == count
    task_ids = {job.history[0].task_id for job in scheduler.jobs(limit=count)}
    assert len(task_ids) == count


def test_a_few_runs_of_several_tasks_start_in_the_order_of_scheduling(scheduler, sim, work):
    @scheduler.app.task(shared=False)
    def other(label):
        work.task(label)

    for label, task in enumerate([work.task, other, other, work.task, other, work.task]):
        scheduler.schedule(f"job-{label}", task, at_step=1, args=[label])
    sim.tick()
    assert work.labels == list(range(6))


def test_a_failure_in_a_batch_is_its_own_runs_alone(scheduler, sim, work):
    work.acts[7] = raise_error
    schedule_many(scheduler, work.task, 20, retries=1)
    sim.advance("3m")
    assert work.labels == [*range(20), 7]
    assert [job.name for job in scheduler.failing_jobs()] == ["work-7"]


@pytest.mark.parametrize("batch", [True, False])
def test_a_task_whose_messages_never_arrive_holds_up_no_other(scheduler, sim, work, batch):
    @scheduler.app.task(shared=False)
    def stalled(_): ...

    schedule_many(scheduler, stalled, 40, batch=batch)
    sim.skip("1m")
    run_tick(scheduler._runtime())
    sim._host.messages.clear()
    scheduler.call_soon(work.task, "urgent")
    sim.advance("1s")
    assert work.labels == ["urgent"]


def test_a_job_that_gets_another_task_is_not_run_by_the_old_tasks_batch(scheduler, sim, work, sent):
    @scheduler.app.task(shared=False)
    def other(): ...

    for each in range(20):
        scheduler.schedule_every(f"job-{each}", work.task, every="10m")
    sim.skip("10m")
    run_tick(scheduler._runtime())
    scheduler.schedule_every("job-5", other, every="10m")
    sim.advance("1s")
    assert len(work.runs) == 19
    assert [message.policy.task for message in sent if not message.is_batch] == [other.name]
    assert scheduler.describe("job-5").history[0].state == "done"


@pytest.mark.parametrize("batch", [True, False])
def test_many_expired_runs_hold_up_no_later_one(scheduler, sim, work, batch):
    schedule_many(scheduler, work.task, 2000, batch=batch, options={"expires": 30})
    sim.skip("1m")
    while scheduler.pending():
        run_tick(scheduler._runtime())
    sim.skip("1m")
    scheduler.schedule("fresh", work.task, at_step=2, args=["fresh"], batch=batch)
    sim.advance("1s")
    assert work.labels == ["fresh"]


def test_queues_that_no_worker_consumes_do_not_slow_another(scheduler, sim, work, monkeypatch):
    for queue in range(50):
        for each in range(4):
            options = {"queue": f"dead-{queue}"}
            scheduler.schedule(f"dead-{queue}-{each}", work.task, at_step=1, options=options)
    schedule_many(scheduler, work.task, 200, batch=False)
    in_broker, trips = [], 0

    def send(messages):
        in_broker.extend(each for each in messages if not each.ref.lane.startswith("dead"))
        return {}

    monkeypatch.setattr(sim._host, "send_runs", send)
    sim.tick()
    while in_broker:
        messages, in_broker[:], trips = in_broker[:], [], trips + 1
        for message in messages:
            sim._host._deliver(message, scheduler._runtime())
    assert len(work.runs) == 200
    assert trips <= 4


@pytest.mark.parametrize("batch", [True, False])
def test_a_one_off_replaced_while_a_batch_has_it_runs_once(scheduler, sim, work, batch):
    def replace_and_linger():
        scheduler.schedule("work-5", work.task, at_step=1, args=["new"], batch=batch)
        wait_for(lambda: scheduler.status().jobs.running == 1, "the other runs to be handed back")

    work.acts[4] = replace_and_linger
    schedule_many(scheduler, work.task, 30, batch=batch)
    sim.advance("3m")
    assert (work.labels.count(5), work.labels.count("new")) == (0, 1)


def test_a_lane_whose_runs_all_expire_leaves_nothing_for_good(scheduler, sim, work):
    schedule_many(scheduler, work.task, 30, options={"expires": 0})
    sim.advance("3m")
    client = sim._store.client
    assert -1 not in [client.ttl(key) for key in client.keys(f"{sim._store.root}jobs:queue:*")]


def test_a_tick_leaves_a_burst_to_another_that_is_ahead_of_it(scheduler, sim, work, monkeypatch):
    schedule_many(scheduler, work.task, 700)
    sim.skip("1m")
    apply, rounds = dispatch._apply, []

    def apply_after_the_other(runtime, plans, **sending):
        rounds.append(apply(runtime, plans))
        return apply(runtime, plans, **sending)

    with monkeypatch.context() as patch:
        patch.setattr(dispatch, "_apply", apply_after_the_other)
        run_tick(scheduler._runtime())
    assert len(rounds) == 1
    sim.tick()
    assert work.labels == list(range(700))
