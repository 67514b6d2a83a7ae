"""A message is used up once a worker has it, so its task must outlast a moment without Redis."""

import json
import time
from dataclasses import replace

import pytest
from celery import Task
from kombu.exceptions import OperationalError

from acctsched.celery_integration.names import TARGET_HEADER, TICK_TASK
from acctsched.control.definitions import announce_definitions
from acctsched.errors import StoreUnavailable
from acctsched.fleets.refresh.batch import Batch
from acctsched.fleets.refresh.claims import claim_batch
from acctsched.fleets.refresh.summary import RefreshSummary
from acctsched.fleets.refresh.task import run_refresh
from acctsched.fleets.stored import declare_fleet, find_fleet
from acctsched.jobs.holder import TaskTraits, claim_own_run, run_batch
from acctsched.jobs.messages import hand_back
from acctsched.runtime.outbox import hand_back_outbox, log_outbox, message_outbox
from acctsched.storage.brief_outages import retry_briefly
from tests.support.fleets import new_scheduler
from tests.support.servers import RedisServer
from tests.support.waiting import wait_for


def wait_for_next_step(scheduler):
    step = scheduler.step
    wait_for(lambda: scheduler.step > step, "the next step")


def claim_in(scheduler):
    fleet = find_fleet(scheduler._runtime().store, "shop")
    return claim_batch(fleet, scheduler._mount.fleets["shop"].definition, ticket=0, room=1)


@pytest.fixture
def scheduler(redis_server):
    urls = {"broker_url": "memory://", "acctsched_redis_url": redis_server.url}
    return new_scheduler(acctsched_tick="1s", acctsched_lease="30s", **urls)


@pytest.fixture
def calls(scheduler):
    """The calls of a fleet with three accounts, all of which are due."""
    found = []
    fleet = scheduler.fleet("shop", every="1s")(lambda account: found.append(account.id))
    fleet.add([1, 2, 3])
    wait_for_next_step(scheduler)
    return found


@pytest.fixture
def fail(scheduler, monkeypatch):
    store = scheduler._runtime().store
    run = store.run

    def fail_next(script, *, times=1, has_run=False):
        failures = iter(range(times))

        def run_or_fail(name, /, *bulk, **named):
            if name != script or next(failures, None) is None:
                return run(name, *bulk, **named)
            if has_run:
                run(name, *bulk, **named)
            raise StoreUnavailable("The connection was closed.")

        monkeypatch.setattr(store, "run", run_or_fail)

    return fail_next


@pytest.fixture
def sent(scheduler, monkeypatch):
    """The slot of each wake-up that is sent."""
    slots, host = [], scheduler._runtime().host
    monkeypatch.setattr(host, "send_wakeups", lambda fleets: slots.extend(fleets[0].slots))
    monkeypatch.setattr(host, "send_in_background", lambda send: send())
    return slots


@pytest.mark.parametrize("script", ["fleets/read", "fleets/claim_batch"])
def test_a_refresh_task_asks_again(scheduler, calls, fail, script):
    fail(script, times=2)
    run_refresh(scheduler._runtime(), "shop", 0, 0)
    assert calls in ([1], [1, 2, 3])


def test_a_claim_whose_reply_was_lost_is_handed_back_as_no_death(scheduler, calls, fail, sent):
    fail("fleets/claim_batch", times=3, has_run=True)
    claim, wakeups = claim_in(scheduler)
    assert (claim.ids, claim.deaths) == ([1], 0)
    assert wakeups.slots, "those of the lost replies were never sent"


def test_a_lost_claim_repeats_no_first_run_that_a_request_has_made(scheduler, fail):
    fleet = scheduler.fleet("shop", every="30d", first_run="now")(print)
    fleet.add([1, 2])
    fleet.refresh_now(1)
    runtime, (requested, _) = scheduler._runtime(), claim_in(scheduler)
    stored, code = find_fleet(runtime.store, "shop"), runtime.fleets["shop"]
    summary = RefreshSummary("shop", None)
    batch = Batch(runtime, code, stored, requested, summary, blocks_task=True, executor=None)
    for at, account in batch.calls:
        batch.end(at, account, None)
    batch.report_if_done()
    fail("fleets/claim_batch", has_run=True)
    assert (requested.ids, claim_in(scheduler)[0].ids) == ([1], [2])


def test_a_copy_whose_claim_was_lost_is_claimed_again(scheduler, calls, fail):
    definition = scheduler._mount.fleets["shop"].definition
    declare_fleet(scheduler._runtime().store, replace(definition, every="2s"), overwrite=True)
    fail("fleets/claim_batch", has_run=True)
    assert claim_in(scheduler)[0].is_copy


def test_a_tick_sends_the_wake_ups_of_a_reply_that_was_lost(scheduler, calls, sent, monkeypatch):
    store = scheduler._runtime().store
    run_each = store.run_each

    def lose_replies(script, each):
        replies = run_each(script, each)
        if script != "fleets/tick":
            return replies
        monkeypatch.setattr(store, "run_each", run_each)
        raise StoreUnavailable("The connection was closed.")

    monkeypatch.setattr(store, "run_each", lose_replies)
    scheduler.app.tasks[TICK_TASK]()
    assert sent == [0, 0, 0]


def test_a_process_waits_only_once_in_a_long_outage(scheduler, calls, fail):
    def run_and_fail(times):
        fail("fleets/read", times=times)
        with pytest.raises(StoreUnavailable, match="was closed"):
            run_refresh(scheduler._runtime(), "shop", 0, 0)
        wait_for(lambda: time.monotonic() > scheduler._runtime().store.next_try_at, "the pause")

    run_and_fail(times=1000)
    run_and_fail(times=1)
    run_refresh(scheduler._runtime(), "other", 0, 0)
    fail("fleets/read")
    run_refresh(scheduler._runtime(), "shop", 0, 0)
    assert calls


def test_a_report_whose_reply_was_lost_is_not_taken_for_a_lost_lease(
    scheduler, calls, fail, caplog
):
    fail("fleets/report_batch", has_run=True)
    run_refresh(scheduler._runtime(), "shop", 0, 0)
    log_outbox.flush(1)
    assert calls
    assert "was lost" not in caplog.text


def test_a_store_that_hangs_keeps_a_process_for_no_more_than_half_of_its_time(scheduler):
    store, tries = scheduler._runtime().store, []

    def time_out(_):
        tries.append(time.monotonic())
        time.sleep(1.1)
        raise StoreUnavailable("Timeout reading from socket.")

    def has_tried_again():
        with pytest.raises(StoreUnavailable):
            retry_briefly(store, time_out)
        return len(tries) == 2

    wait_for(has_tried_again, "a second try")
    assert tries[1] - tries[0] >= 2.2


@pytest.mark.parametrize("found_by", ["report", "renewal"])
def test_a_lease_that_ran_out_is_logged(redis_server, caplog, found_by):
    urls = {"broker_url": "memory://", "acctsched_redis_url": redis_server.url}
    scheduler = new_scheduler(acctsched_tick="1s", acctsched_lease="3s", **urls)
    store = scheduler._runtime().store

    @scheduler.fleet("shop", every="1h")
    def freeze(account):
        batch = account._owner
        with batch._reporting:  # The heartbeat must not renew the lease between these two lines.
            batch._lease._extended_at -= 4
            store.client.delete(*map(batch.fleet.redis_key, ("batches", "leases")))
        if found_by == "renewal":
            wait_for(lambda: batch._lease.lost, "the heartbeat")

    freeze.add([1])
    freeze.refresh_now(1)
    run_refresh(scheduler._runtime(), "shop", None, 0)
    log_outbox.flush(1)
    assert caplog.text.count("A lease of fleet 'shop' was lost") == 1


class Jobs:
    """One-off jobs of one task, whose messages are kept for the test to deliver."""

    def __init__(self, scheduler, monkeypatch):
        self.scheduler, self.runtime = scheduler, scheduler._runtime()
        self.messages, self.is_broker_down = [], False
        monkeypatch.setattr(self.runtime.host, "send_runs", self._send)

        @scheduler.app.task(name="work", shared=False)
        def work():
            pass

    def start(self, count=1):
        for number in range(count):
            self.scheduler.schedule(f"job-{number}", "work", at_step=0)
        return self.tick()

    def tick(self):
        """Return the messages that the next step's tick sends."""
        hand_back_outbox.flush(10)
        wait_for_next_step(self.scheduler)
        self.messages.clear()
        announce_definitions(self.runtime)
        self.scheduler.tick()
        return self.messages.copy()

    def claim(self, message):
        traits, limits_of = TaskTraits(), self.runtime.host.time_limits_of
        return claim_own_run(
            self.runtime, message.ref, traits, limits_of, task_id="1", retries=message.retries
        )

    def run_batch(self, message):
        """Return the attempt number of each run that it makes."""
        attempts, limits_of = [], self.runtime.host.time_limits_of

        def execute(job_run, *_):
            attempts.append(job_run.claim.attempt)
            job_run.end()

        run_batch(self.runtime, message.ref, TaskTraits(may_batch=True), limits_of, execute=execute)
        return attempts

    def _send(self, messages):
        if self.is_broker_down:
            return {each.ref: ConnectionError("The broker is down.") for each in messages}
        self.messages += messages
        return {}


@pytest.fixture
def jobs(scheduler, monkeypatch):
    return Jobs(scheduler, monkeypatch)


@pytest.mark.parametrize("count", [1, 3])
def test_runs_that_could_not_be_published_are_sent_by_the_next_tick(jobs, fail, count):
    jobs.is_broker_down = True
    fail("jobs/hand_back", times=2)
    assert not jobs.start(count)
    jobs.is_broker_down = False
    assert len(jobs.tick()) == count
    assert not jobs.tick()


@pytest.mark.parametrize("has_run", [False, True])
def test_a_run_whose_claim_failed_is_sent_by_the_next_tick_as_its_first_attempt(
    jobs, fail, has_run
):
    [message] = jobs.start()
    fail("jobs/claim_runs", has_run=has_run)
    assert jobs.claim(message) is None
    [again] = jobs.tick()
    job_run = jobs.claim(again)
    assert job_run.claim.attempt == 1
    job_run.end()


def test_a_batch_whose_claim_was_lost_hands_back_its_runs(jobs, fail):
    [message] = jobs.start(12)
    fail("jobs/claim_runs", has_run=True)
    assert not jobs.run_batch(message)
    wait_for(lambda: not jobs.scheduler.running_jobs(), "the runs to be handed back", 10)
    assert jobs.run_batch(jobs.tick()[0]) == [1] * 12


def test_a_duplicate_whose_claim_failed_takes_no_run_from_its_holder(jobs, fail):
    [message] = jobs.start()
    job_run = jobs.claim(message)
    fail("jobs/claim_runs", has_run=True)
    assert jobs.claim(message) is None
    assert not jobs.tick()
    job_run.end()
    assert jobs.scheduler.describe("job-0").state == "done"


def test_a_duplicate_whose_claim_failed_does_not_bring_a_retry_forward(jobs, fail):
    [message] = jobs.start()
    jobs.claim(message).expect_again(seconds=3600, retries=1)
    fail("jobs/claim_runs")
    assert jobs.claim(message) is None
    assert not jobs.tick()


def test_a_run_that_waits_to_be_handed_back_holds_up_no_message(jobs, fail):
    [message] = jobs.start()
    fail("jobs/hand_back", times=10)
    hand_back(jobs.runtime.store, [(message.ref, 0)])
    order = []
    hand_back_outbox.put(lambda: order.append("handed back"))
    message_outbox.put(lambda: order.append("sent"))
    wait_for(lambda: len(order) == 2, "both")
    assert order == ["sent", "handed back"]


@pytest.mark.parametrize("error", [OperationalError, OSError])
def test_a_run_that_can_never_be_published_holds_up_and_repeats_no_other(redis_server, error):
    class Unroutable(Task):
        def apply_async(self, *args, **options):
            raise error("There is no way to its queue.")

    def work():
        pass

    scheduler = new_scheduler(broker_url=redis_server.url, acctsched_tick="1s")
    for name, base in {"untracked": Task, "unroutable": Unroutable, "sound": Task}.items():
        task = scheduler.app.task(name=name, base=base, shared=False)(work)
        scheduler.schedule(name, task, at_step=0, track=name != "untracked")
    for _ in range(2):
        wait_for_next_step(scheduler)
        scheduler.tick()
        hand_back_outbox.flush(10)
    sent = (json.loads(each)["headers"] for each in redis_server.client.lrange("celery", 0, -1))
    names = [headers.get(TARGET_HEADER, headers["task"]) for headers in sent]
    assert sorted(name for name in names if name != TICK_TASK) == ["sound", "untracked"]


@pytest.fixture
def slow_faults(redis_server):
    """A scheduler whose task "work" is slow to fail for any queue but "sound"; and each try."""
    scheduler, tries = new_scheduler(broker_url=redis_server.url, acctsched_tick="1s"), []

    class Slow(Task):
        def apply_async(self, *args, **options):
            tries.append(options["queue"])
            if options["queue"] != "sound":
                time.sleep(options["headers"].get("seconds", 0.6))
                raise OperationalError("That queue's node is down.")

    @scheduler.app.task(name="work", base=Slow, shared=False)
    def work():
        pass

    return scheduler, tries


def test_a_queue_that_fails_slowly_holds_up_no_other_of_its_task(slow_faults):
    scheduler, tries = slow_faults
    for number, queue in enumerate(["down", "down", "down", "sound"]):
        options = {"options": {"queue": queue}, "track": False}
        scheduler.schedule(f"job-{number}", "work", at_step=0, **options)
    scheduler.tick()
    assert tries == ["down", "sound"]


def test_many_quicker_faults_add_up_to_a_slow_one(slow_faults):
    scheduler, tries = slow_faults
    options = {"options": {"queue": "down", "headers": {"seconds": 0.3}}, "track": False}
    for number in range(6):
        scheduler.schedule(f"job-{number}", "work", at_step=0, **options)
    scheduler.tick()
    assert len(tries) <= 2


def test_a_tick_does_not_wait_for_a_fault_once_for_each_queue(slow_faults):
    scheduler, tries = slow_faults
    for number in range(6):
        scheduler.schedule(f"job-{number}", "work", at_step=0, options={"queue": f"down-{number}"})
    scheduler.tick()
    assert len(tries) == 2


@pytest.mark.parametrize("has_redis_broker", [True, False])
def test_a_result_backend_that_is_down_fails_no_run(
    redis_server, tmp_path_factory, has_redis_broker
):
    with RedisServer(tmp_path_factory.mktemp("results")) as backend:
        backend.stop()
        scheduler = new_scheduler(
            broker_url=redis_server.url if has_redis_broker else "memory://",
            acctsched_redis_url=redis_server.url,
            result_backend=backend.url,
            result_backend_transport_options={"retry_policy": {"max_retries": 0}},
        )
        scheduler.schedule("report", "report", at_step=0)
        scheduler.tick()
    job = scheduler.describe("report")
    assert (job.state, job.error) == ("running", None)
