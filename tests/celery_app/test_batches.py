"""On real workers, a task behaves alike whether its runs have their own messages or a batch."""

import contextlib
import textwrap
import threading
from collections import Counter

import pytest
from celery import Celery, signature
from celery.events.state import State

from tests.celery_app.support import OwnApp, wait_for_steps
from tests.support.shops import scheduler_of
from tests.support.waiting import wait_for

both_ways = pytest.mark.parametrize("batch", [True, False], ids=["batches", "own messages"])

# The job `job-N` does ACTS[N]. `in_batch` goes by the stack, not by what acctsched says.
SOURCE = """
import traceback
from celery.exceptions import Reject, SoftTimeLimitExceeded

app.conf.result_backend = os.environ["CELERY_BROKER_URL"]
ACTS = {}

def act(number):
    return lambda action: ACTS.setdefault(number, action)

@app.task(name="work", bind=True, **globals().get("OPTIONS", {}))
def work(task, number, password=None):
    in_batch = any(frame.f_code.co_name == "run_batch" for frame, _ in traceback.walk_stack(None))
    note(number=number, in_batch=in_batch, attempt=current_run() and current_run().attempt)
    return ACTS.get(number, lambda task: number * 2)(task)
"""


class Burst:
    def __init__(self, deployment, source="", task_options=None):
        self.deployment, self.scheduler = deployment, scheduler_of(deployment)
        head = f"OPTIONS = {task_options or {}}\n{SOURCE}"
        self.app = OwnApp(deployment, head + textwrap.dedent(source))

    def schedule(self, count, **options):
        with self.scheduler.bulk() as jobs:
            for number in range(count):
                jobs.schedule(f"job-{number}", "work", at_step=0, args=[number], **options)

    def wait_until_ended(self):
        def has_ended():
            counts = self.scheduler.status().jobs
            return not (counts.pending or counts.waiting or counts.running)

        wait_for(has_ended, "every run to end", 60)

    def errors(self):
        return {job.name: job.error for job in self.scheduler.failing_jobs()}

    def numbers(self, **matching):
        return [note["number"] for note in self.deployment.notes(**matching) if "number" in note]

    def results(self, count):
        task_ids = [job.history[0].task_id for job in map(self.describe, range(count))]
        app = Celery(set_as_current=False, backend=self.deployment.redis_url)
        metas = lambda: [app.backend.get_task_meta(each) for each in task_ids]  # noqa: E731
        wait_for(lambda: all(meta["status"] != "PENDING" for meta in metas()), "the results")
        return [meta["result"] for meta in metas()]

    def describe(self, number):
        return self.scheduler.describe(f"job-{number}")


@contextlib.contextmanager
def watching(broker_url):
    """Yields Celery's picture of the tasks, which is the one that Flower shows."""
    app, state, is_ready = (
        Celery(set_as_current=False, broker=broker_url),
        State(),
        threading.Event(),
    )
    with app.connection() as connection:
        receiver = app.events.Receiver(connection, handlers={"*": state.event})
        receiver.on_consume_ready = lambda *_, **__: is_ready.set()
        thread = threading.Thread(target=receiver.run)
        thread.start()
        try:
            assert is_ready.wait(30)
            yield state
        finally:
            receiver.should_stop = True
            thread.join()


@both_ways
def test_order_routing_priority_retries_results_links_and_signals_hold(deployment, batch):
    source = """
    @act(3)
    def retry(task):
        note(delivery=[task.request.delivery_info[name] for name in ("routing_key", "priority")])
        if not task.request.retries:
            raise task.retry(countdown=0, headers={"own": 1})

    act(4)(lambda task: 1 / 0)
    act(5)(lambda task: note(headers=[task.request.get("shop"), task.request.get("tenant")]))

    @app.task(name="linked")
    def linked(result):
        note(linked=result)

    @app.task(name="on_error")
    def on_error(request, error, traceback):
        note(on_error=type(error).__name__)

    @signals.before_task_publish.connect
    def add_tenant(sender, headers, **_):
        if sender == "work":
            headers["tenant"] = "acme"

    for name in ("prerun", "success", "failure", "retry", "postrun"):
        def tell(sender, name=name, **_):
            if sender.name == "work":
                note(signal=name)
        getattr(signals, f"task_{name}").connect(tell, weak=False, dispatch_uid=name)
    """
    burst = Burst(deployment, source, {"queue": "other", "priority": 3})
    links = {"link": signature("linked"), "link_error": signature("on_error")}
    burst.schedule(20, batch=batch, options={**links, "headers": {"shop": 7}})
    burst.app.start("-Q", "celery,other", processes=1)
    burst.wait_until_ended()

    assert burst.numbers(attempt=1, in_batch=batch) == list(range(20))
    assert burst.numbers(attempt=2) == [3]
    assert burst.errors() == {"job-4": "ZeroDivisionError: division by zero"}
    results = burst.results(20)
    assert (results[19], type(results[4])) == (38, ZeroDivisionError)
    assert len(deployment.notes(delivery=["other", 3])) == 2
    assert deployment.notes(headers=[7, "acme"])
    wait_for(lambda: len([each for each in deployment.notes() if "linked" in each]) == 19, "links")
    assert deployment.notes(linked=38)
    assert len(deployment.notes(on_error="ZeroDivisionError")) == 1
    signals = Counter(note["signal"] for note in deployment.notes() if "signal" in note)
    assert signals == {"prerun": 21, "success": 19, "failure": 1, "retry": 1, "postrun": 21}


@both_ways
def test_each_run_is_in_flower_under_its_own_name_with_its_secrets_masked(deployment, batch):
    source = """
    app.conf.task_send_sent_event = True

    @act(2)
    def fail(task):
        raise ValueError("token=" + task.request.kwargs["password"])
    """
    burst = Burst(deployment, source)
    burst.schedule(15, batch=batch, kwargs={"password": "hunter2hunter2"})
    with watching(deployment.redis_url) as state:
        worker = burst.app.start("-E")

        def ended():
            return [task for _, task in state.tasks_by_type("work") if task.ready]

        wait_for(lambda: len(ended()) == 15, "every run's events")
    tasks = {task.uuid: task for task in ended()}
    failed, done = (tasks[burst.describe(number).history[0].task_id] for number in (2, 9))
    assert (done.state, done.args, done.result, done.routing_key) == (
        "SUCCESS",
        "[9]",
        "18",
        "celery",
    )
    assert done.sent <= done.received <= done.started <= done.succeeded
    assert done.worker.hostname in deployment.output(worker)
    assert (failed.state, "in fail" in failed.traceback) == ("FAILURE", True)
    assert "hunter2" not in str([task.as_dict() for task in tasks.values()])
    assert "hunter2" not in deployment.output(worker)
    assert set(burst.numbers(in_batch=not batch)) == set()


@both_ways
def test_each_run_has_its_own_time_limits(deployment, batch):
    source = """
    act(2)(lambda task: time.sleep(60))

    @act(5)
    def outlast_the_soft_limit(task):
        try:
            time.sleep(60)
        except SoftTimeLimitExceeded:
            time.sleep(60)

    @act(8)
    def never_end(task):
        while True:
            try:
                time.sleep(60)
            except BaseException:
                pass
    """
    burst = Burst(deployment, source, {"soft_time_limit": 0.3, "time_limit": 0.6})
    burst.schedule(300, batch=batch)
    burst.app.start(processes=3)
    burst.wait_until_ended()
    errors = burst.errors()
    assert "SoftTimeLimitExceeded" in errors.pop("job-2")
    assert errors == dict.fromkeys(["job-5", "job-8"], "Timed out after 600ms.")
    assert sorted(burst.numbers()) == list(range(300))
    assert isinstance(burst.results(9)[8], Exception)


def test_the_apps_time_limits_apply_to_each_run_and_not_to_the_batch(deployment):
    source = """
    ACTS.update(dict.fromkeys(range(1, 40), lambda task: time.sleep(0.02)))
    act(40)(lambda task: time.sleep(60))
    """
    deployment.env["ACCTSCHED_TICK"] = "60s"
    burst = Burst(deployment, source)
    burst.schedule(41)
    burst.app.worker("--soft-time-limit=0.3", processes=1)
    burst.wait_until_ended()
    assert list(burst.errors()) == ["job-40"]
    assert len(burst.numbers(in_batch=True)) == 41


@both_ways
def test_a_slow_run_holds_up_none_of_the_quick_ones(deployment, batch):
    burst = Burst(deployment, 'act(50)(lambda task: wait_for_file("go"))')
    burst.schedule(200, batch=batch)
    burst.app.start()
    wait_for(lambda: burst.scheduler.status().jobs.waiting == 0 and burst.numbers(), "the runs")
    wait_for(lambda: [job.name for job in burst.scheduler.running_jobs()] == ["job-50"], "reports")
    wait_for_steps(burst.scheduler, 4)  # The slow run outlasts a lease.
    (deployment.folder / "go").touch()
    burst.wait_until_ended()
    assert sorted(burst.numbers()) == list(range(200))


@both_ways
def test_a_run_that_kills_its_process_is_the_only_one_flagged(deployment, batch):
    burst = Burst(deployment, "act(50)(lambda task: os.kill(os.getpid(), signal.SIGKILL))")
    burst.schedule(100, batch=batch)
    burst.app.start()
    burst.wait_until_ended()
    assert burst.errors() == {"job-50": "Its worker process died or froze in each of 3 tries."}
    counts = Counter(burst.numbers())
    assert (len(counts), counts.pop(50)) == (100, 3)
    first_death = deployment.notes(number=50)[0]
    for number in (number for number, count in counts.items() if count > 1):
        first, _ = deployment.notes(number=number)
        assert first["pid"] == first_death["pid"]
        assert 0 < first_death["at"] - first["at"] < 2


@both_ways
def test_a_rejected_run_comes_again_or_fails_as_its_task_asks(deployment, batch):
    source = """
    @act(1)
    def requeue(task):
        if current_run().attempt == 1:
            raise Reject("later", requeue=True)

    @act(2)
    def drop(task):
        raise Reject("never", requeue=False)
    """
    burst = Burst(deployment, source, {"acks_late": True})
    burst.schedule(12, batch=batch)
    burst.app.start()
    burst.wait_until_ended()
    assert (sorted(burst.numbers()), list(burst.errors())) == ([0, 1, *range(1, 12)], ["job-2"])


@both_ways
def test_a_replacement_gives_the_run_its_outcome_and_pages_go_on(deployment, batch):
    source = """
    from celery import chain, group

    @app.task(name="part")
    def part(divisor):
        return 1 / divisor

    act(1)(lambda task: task.replace(part.si(1)))
    act(2)(lambda task: task.replace(part.si(0)))
    act(3)(lambda task: task.replace(chain(part.si(1), part.si(0), part.si(1))))
    act(4)(lambda task: task.replace(group(part.si(1), part.si(2))))
    act(5)(lambda task: task.signature_from_request(args=[50]).apply_async().id)
    act(50)(lambda task: task.signature_from_request(args=[51]).apply_async().id)
    """
    burst = Burst(deployment, source)
    burst.schedule(12, batch=batch)
    burst.app.start()

    def outcomes():
        return [[run.state for run in burst.describe(number).history] for number in range(1, 5)]

    wait_for(lambda: outcomes() == [["done"], ["error"], ["error"], ["done"]], "the replacements")
    assert burst.errors() == dict.fromkeys(
        ["job-2", "job-3"], "ZeroDivisionError: division by zero"
    )
    wait_for(lambda: 51 in burst.numbers(), "the last page")


@pytest.mark.parametrize(
    ("source", "task_options", "worker_options"),
    [
        ("", {"rate_limit": "1000/s"}, []),
        ("signals.task_received.connect(lambda **_: None, weak=False)", {}, []),
        ("", {}, ["--max-tasks-per-child=100"]),
        ("app.conf.task_routes = [lambda *_, **__: None]", {}, []),
    ],
)
def test_a_task_that_needs_its_own_messages_keeps_them(
    deployment, source, task_options, worker_options
):
    burst = Burst(deployment, source, task_options)
    burst.schedule(30)
    burst.scheduler.tick()  # This process lacks the task, so it sends a batch.
    burst.app.worker(*worker_options)
    burst.wait_until_ended()
    assert sorted(burst.numbers(in_batch=False)) == list(range(30))


@pytest.mark.parametrize("pool", ["threads", "solo"])
def test_batches_run_on_other_pools(deployment, pool):
    burst = Burst(deployment)
    burst.schedule(100)
    burst.app.worker("--pool", pool)
    burst.wait_until_ended()
    assert sorted(burst.numbers(in_batch=True)) == list(range(100))


def test_a_rate_limited_backlog_holds_up_no_other_task(deployment):
    deployment.env["ACCTSCHED_TICK"] = "60s"
    burst = Burst(deployment, "@app.task(name='urgent')\ndef urgent(): ...", {"rate_limit": "2/m"})
    burst.schedule(30)
    burst.app.worker()
    wait_for(burst.numbers, "the first run")
    name = burst.scheduler.call_soon("urgent")
    wait_for(lambda: burst.scheduler.describe(name).history, "the other task", 25)
    assert burst.numbers() == [0]


@both_ways
def test_a_backlog_needs_few_trips_through_a_busy_queue(deployment, batch):
    source = """
    @app.task(name="busy")
    def busy(place):
        if place == 0:
            note(trip=True)
        time.sleep(0.05)
        busy.delay(place)
    """
    deployment.env["ACCTSCHED_TICK"] = "60s"
    burst = Burst(deployment, source)
    burst.app.evaluate("[busy.delay(place).id for place in range(60)]")
    burst.schedule(100, batch=batch)
    burst.app.worker()
    burst.wait_until_ended()
    last = max(note["at"] for note in deployment.notes() if "number" in note)
    trips = [note for note in deployment.notes(trip=True) if note["at"] < last]
    # Three runs a trip would take over 30. The exact number depends on how fast this machine is.
    assert len(trips) <= 8


def test_a_backlog_of_slow_runs_puts_only_a_few_in_the_broker(deployment):
    deployment.env["ACCTSCHED_TICK"] = "60s"
    source = "ACTS.update(dict.fromkeys(range(99), lambda task: time.sleep(2)))"
    burst = Burst(deployment, source + "\n@app.task(name='urgent')\ndef urgent(): ...")
    burst.schedule(99)
    burst.app.worker()
    wait_for(lambda: len(burst.numbers()) >= 3, "the first runs")
    before, name = len(burst.numbers()), burst.scheduler.call_soon("urgent")
    wait_for(lambda: burst.scheduler.describe(name).history, "the other task", 60)
    assert len(burst.numbers()) - before <= 14


@both_ways
def test_a_hook_that_hangs_is_ended_by_the_time_limit(deployment, batch):
    source = """
    def on_failure(task, error, *_):
        time.sleep(600 if isinstance(error, ZeroDivisionError) else 0)

    type(app.tasks["work"]).on_failure = on_failure
    act(5)(lambda task: 1 / 0)
    """
    burst = Burst(deployment, source, {"time_limit": 1})
    burst.schedule(30, batch=batch)
    burst.app.start(processes=1)
    burst.wait_until_ended()
    assert sorted(burst.numbers()) == list(range(30))
    assert list(burst.errors()) == ["job-5"]


@both_ways
def test_each_run_has_a_request_of_its_own_and_celerys_types(deployment, batch):
    source = """
    @signals.task_prerun.connect
    def look_and_change(task, kwargs, **_):
        if task.name == "work":
            request = task.request
            parts = request.errbacks, request.tenant["seen"], request.delivery_info.get("x", [])
            note(sizes=[len(part) for part in parts], kind=type(kwargs["password"]).__name__)
            request.errbacks.append(request.errbacks[0])
            request.tenant["seen"].append(1)
            request.delivery_info["x"] = [1]
    """
    burst = Burst(deployment, source)
    options = {"link_error": signature("work", [99]), "headers": {"tenant": {"seen": []}}}
    burst.schedule(20, batch=batch, options=options, kwargs={"password": ""})
    typed = {"password": {"__type__": "decimal", "__value__": "1.5"}}
    burst.scheduler.schedule(
        "job-9", "work", at_step=0, args=[9], batch=batch, options=options, kwargs=typed
    )
    burst.app.start()
    burst.wait_until_ended()
    assert len(deployment.notes(sizes=[1, 0, 0])) == 20
    assert len(deployment.notes(kind="Decimal")) == 1


def test_a_run_whose_request_cannot_be_made_leaks_no_secret_and_stops_no_other(deployment):
    source = """
    def shadow_name(task, args, kwargs, options):
        if args[0] == 5:
            raise ValueError("bad password=" + "hunter2" * 2)

    type(app.tasks["work"]).shadow_name = shadow_name
    """
    burst = Burst(deployment, source)
    burst.schedule(20)
    worker = burst.app.start()
    burst.wait_until_ended()
    assert list(burst.errors()) == ["job-5"]
    assert "hunter2hunter2" not in deployment.output(worker)
    assert sorted(burst.numbers()) == [each for each in range(20) if each != 5]


def test_a_late_replacement_does_not_flag_the_job_that_took_its_place(deployment):
    source = """
    @app.task(name="late")
    def late():
        while not os.path.exists("go"):
            time.sleep(0.02)
        raise ValueError("late")

    act(0)(lambda task: task.replace(late.s()))
    """
    burst = Burst(deployment, source)
    burst.schedule(1)
    burst.app.start()
    wait_for(lambda: burst.describe(0).history, "the run to be replaced")
    burst.scheduler.schedule_every("job-0", "work", every="1h", args=[1])
    (deployment.folder / "go").touch()
    wait_for(lambda: burst.describe(0).history[0].state == "error", "the replacement's end")
    assert burst.errors() == {}
