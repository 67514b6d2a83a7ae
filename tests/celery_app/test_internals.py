"""What celery_integration/internals.py assumes. A failure means that upstream changed it."""

import ast
import logging
import re
import sys
from datetime import datetime, timedelta
from pathlib import Path
from types import SimpleNamespace
from unittest.mock import Mock
from zoneinfo import ZoneInfo

import kombu
import pytest
from celery import Celery, Task
from celery.utils.dispatch import Signal
from celery.worker.consumer import Consumer

import acctsched
from acctsched.celery_integration import beat, internals
from tests.celery_app.support import OwnApp
from tests.support.waiting import wait_for


def answer():
    return "run"


@pytest.fixture
def app():
    return Celery(set_as_current=False, broker="memory://")


def test_no_other_module_reaches_into_celery():
    package = Path(acctsched.__file__).parent
    private = re.compile(r"(app|task|consumer|worker|pool|producer)\._[a-z]")
    hidden_modules = ("billiard", "celery.app.trace", "celery.worker", "kombu.transport")
    found = []
    for path in set(package.rglob("*.py")) - {Path(internals.__file__)}:
        for node in ast.walk(ast.parse(text := path.read_text())):
            if isinstance(node, ast.ImportFrom) and (node.module or "").startswith(hidden_modules):
                found.append(f"{path.name}: {node.module}")
        found += (f"{path.name}: {each[0]}" for each in private.finditer(text))
    assert found == []


def test_the_registry_can_be_read_without_finalizing_the_app(app):
    app.task(name="known", lazy=False, shared=False)(answer)
    assert [internals.is_registered(app, name) for name in ("known", "other")] == [True, False]
    assert not app.finalized


def test_the_current_app_is_not_a_proxy():
    assert type(internals.real_current_app()) is Celery


def test_a_tasks_queue_follows_its_options_and_the_routes(app):
    app.conf.task_routes = {"routed": {"queue": "by-route"}}
    app.task(name="own", queue="by-task", shared=False)(answer)
    cases = [("own", {}), ("own", {"queue": "given"}), ("routed", {}), ("other", {})]
    queues = [internals.routed_options(app, *case)["queue"].name for case in cases]
    assert queues == ["by-task", "given", "by-route", "celery"]


@pytest.mark.parametrize(
    ("routes", "are_fixed"),
    [(None, True), ({"a": "q"}, True), (([("a.*", {"queue": "q"})],), True), ([print], False)],
)
def test_only_a_router_function_may_choose_by_the_arguments(app, routes, are_fixed):
    app.conf.task_routes = routes
    assert internals.has_fixed_routes(app) == are_fixed


def test_a_tasks_own_messaging_is_noticed(app):
    def kind(**members):
        base = type("Base", (Task,), members)
        return app.task(name=str(list(members)), lazy=False, shared=False, base=base)(answer)

    kinds = [kind(), kind(Request="a:b"), kind(Strategy="a:b"), kind(apply_async=lambda *_: None)]
    assert list(map(internals.has_custom_messaging, kinds)) == [False, True, True, True]


def test_a_signals_receivers_can_be_counted():
    signal = Signal()
    signal.connect(lambda **_: None, weak=False)
    assert internals.count_receivers(signal) == 1


def test_a_run_is_traced_from_the_parts_of_a_message(app):
    app.conf.result_backend = "cache+memory://"

    @app.task(name="task", lazy=False, shared=False)
    def task(divisor):
        return 6 // divisor

    headers, links = internals.message_parts(app, "task", time_limit=5, errbacks=[])
    assert (headers["timelimit"], links["errbacks"]) == ([5, None], [])
    request = {**headers, **links, "id": "1", "kwargs": {}, "hostname": "host"}

    done = internals.trace_run(task, request | {"args": [2]})
    assert (done.info, done.retstr, done.runtime > 0) == (None, "3", True)
    failed = internals.trace_run(task, request | {"args": [0]})
    assert (failed.info.state, type(failed.info.retval)) == ("FAILURE", ZeroDivisionError)
    assert "ZeroDivisionError" in failed.retval.traceback
    internals.store_failure(task, request | {"id": "2"}, ValueError())
    assert app.AsyncResult("2").state == "FAILURE"


def test_a_group_of_events_reaches_a_receiver_one_by_one(app):
    seen = []
    with app.connection() as connection:
        receiver = app.events.Receiver(connection, handlers={"*": seen.append})
        with receiver.consumer_context(wakeup=False) as (listening, *_):
            internals.publish_events(app, "host", [{"type": "task-a"}, {"type": "task-b"}])
            listening.drain_events(timeout=5)
    assert [event["type"] for event in seen] == ["task-a", "task-b"]


def test_a_worker_tells_of_its_events_and_its_pools_limits(deployment):
    source = """
    from acctsched.celery_integration import internals

    @signals.task_received.connect
    def look(sender, **_):
        pool = internals.pool_options(sender)
        limits = [pool[name] for name in ("timeout", "soft_timeout", "maxtasksperchild")]
        note(limits=limits, events=internals.sends_task_events(sender))
    """
    app = OwnApp(deployment, source)
    app.start("--time-limit=9", "--soft-time-limit=8", "--max-tasks-per-child=70", processes=1)
    wait_for(lambda: deployment.notes(limits=[9, 8, 70], events=False), "a tick")
    app.evaluate("app.control.enable_events()")
    wait_for(lambda: deployment.notes(events=True), "a tick with events on")


def test_app_wide_soft_limits_come_from_the_setting_and_the_catch_all_annotation(app):
    annotations = {"*": {"soft_time_limit": 2}, "one": {"soft_time_limit": 3}}
    app.conf.update(task_soft_time_limit=1, task_annotations=annotations)
    assert internals.app_wide_soft_limits(app) == {1, 2}


def test_a_tracer_calls_run_unless_the_class_has_its_own_call(app):
    class Calls(Task):
        def __call__(self):
            return "call"

    plain = app.task(name="plain", lazy=False, shared=False)(answer)
    custom = app.task(name="custom", lazy=False, shared=False, base=Calls)(answer)
    assert [internals.has_own_call(task) for task in (plain, custom)] == [False, True]
    results = [internals.trace_eagerly(task, (), {}, {"id": "1"}) for task in (plain, custom)]
    assert results == ["run", "call"]


def test_a_rebuilt_tracer_calls_the_new_run(app):
    calls = []
    task = app.task(name="task", lazy=False, shared=False)(answer)
    task.run = lambda: calls.append("old")
    internals.rebuild_tracer(task, app, "host")
    task.run = lambda: calls.append("new")
    task.__trace__("1", (), {}, {"id": "1"})
    internals.rebuild_tracer(task, app, "host")
    task.__trace__("2", (), {}, {"id": "2"})
    assert calls == ["old", "new"]


def test_a_batch_publishes_everything_by_its_end(redis_server):
    app = Celery(set_as_current=False, broker=redis_server.url)
    with app.producer_or_acquire() as producer, internals.batched(producer):
        for _ in range(3):
            app.send_task("task", producer=producer)
    assert redis_server.client.llen("celery") == 3
    assert hasattr(producer, "batch") == (kombu.VERSION[:2] >= (5, 7))


@pytest.fixture
def consumer(app):
    app.task(name="task", shared=False)(answer)
    controller = Mock(state=SimpleNamespace(revoked=set()))
    made = Consumer(
        Mock(), app=app, pool=Mock(num_processes=1), timer=Mock(), controller=controller
    )
    made.hub, made.event_dispatcher = Mock(call_soon=lambda action: action()), None
    made.update_strategies()
    return made


def message_for(app, name):
    with app.connection_for_write() as connection:
        queue = connection.SimpleQueue(name)
        app.send_task(name, queue=name, producer=app.amqp.Producer(connection))
        yield queue.get(timeout=5)


def test_receivers_hand_a_message_to_the_pool_or_refuse_it(app, consumer):
    receivers = [
        internals.receiver_of(consumer, "task"),
        internals.default_receiver(app.tasks["task"], app, consumer),
    ]
    for message in message_for(app, "task"):
        for receive in receivers:
            receive(message, None, Mock(), Mock(), [])
    assert [call.args[0].name for call in consumer.on_task_request.mock_calls] == ["task"] * 2
    for message in message_for(app, "unknown"):
        internals.receiver_of(consumer, "unknown")(message, None, Mock(), Mock(), [])
        assert message.acknowledged


def test_the_record_of_a_receipt_can_be_changed_by_its_request(app, consumer, caplog, monkeypatch):
    caplog.set_level("INFO", "celery.worker.strategy")
    monkeypatch.setattr(logging.getLogger("celery.worker.strategy"), "filters", [])
    consumer.update_strategies()
    internals.on_receipt_logged(lambda fields, request: fields.update(name=f"{request.name}!"))
    for message in message_for(app, "task"):
        internals.receiver_of(consumer, "task")(message, None, Mock(), Mock(), [])
    assert "Task task![" in caplog.text


def test_the_body_of_a_message_for_an_unknown_task_is_not_logged(app, consumer, caplog):
    for message in message_for(app, "unknown"):
        internals.receiver_of(consumer, "unknown")(message, None, Mock(), Mock(), [])
    assert "(not shown)" in caplog.text
    assert "errbacks" not in caplog.text


def test_a_failure_is_logged_with_its_texts_in_a_dict(app, caplog):
    app.task(name="failing", shared=False)(answer).apply(args=["one too many"])
    [record] = caplog.records
    assert record.name == internals.task_logger().name
    assert "TypeError" in record.args["exc"]
    assert "TypeError" in record.args["traceback"]
    assert record.data is record.args


def test_a_retrys_signature_can_be_changed_before_it_is_sent(app):
    task = app.task(name="task", shared=False)(answer)
    internals.on_resending(task, lambda signature, request: signature.set(argsrepr=request.id))
    task.push_request(id="first", called_directly=False, args=[], kwargs={})
    with app.connection_for_write() as connection:
        task.retry(throw=False, queue="retries", producer=app.amqp.Producer(connection))
        assert connection.SimpleQueue("retries").get(timeout=5).headers["argsrepr"] == "first"


def test_the_fields_of_a_requests_events_can_be_changed(app, consumer):
    consumer.event_dispatcher = Mock()
    consumer.update_strategies()
    for message in message_for(app, "task"):
        internals.receiver_of(consumer, "task")(message, None, Mock(), Mock(), [])
    request = consumer.on_task_request.call_args.args[0]
    internals.on_task_event(request, lambda fields: fields.update(result="changed"))
    request.on_success((False, "'run'", 1.0))
    assert consumer.event_dispatcher.send.call_args.kwargs["result"] == "changed"


def test_every_acknowledgement_passes_through_the_wrapper(app, consumer):
    wrapped = []
    internals.wrap_acknowledgements(consumer, lambda method: wrapped.append(method) or method)
    for message in message_for(app, "task"):
        consumer.create_task_handler()(message)
        consumer.on_task_request.call_args.args[0].acknowledge()
        assert (wrapped, message.acknowledged) == ([message.ack_log_error], True)


def test_a_freed_message_no_longer_counts_against_the_prefetch(app):
    for message in message_for(app, "held"):
        message.channel.basic_qos(prefetch_count=1)
        assert not message.channel.qos.can_consume()
        internals.free_prefetch_place(message)
        assert message.channel.qos.can_consume()


def test_a_lost_broker_is_tried_at_even_waits_for_as_long_as_celery_would(monkeypatch):
    waits = []
    monkeypatch.setattr("kombu.utils.functional.sleep", waits.append)
    connection = kombu.Connection("memory://")
    connection._connection_factory = Mock(side_effect=connection.connection_errors[0])
    consumer = SimpleNamespace(ensure_connected=lambda each: each.ensure_connection(None, 2))
    internals.shorten_reconnection_waits(consumer, 0.5)
    with pytest.raises(kombu.exceptions.OperationalError):
        consumer.ensure_connected(connection)
    assert (set(waits), sum(waits)) == ({0.5}, 2 * internals.LONGEST_RECONNECTION_WAIT)


def test_a_worker_says_how_it_starts_its_processes(app):
    worker = app.WorkController.__new__(app.WorkController)
    worker.setup_defaults()
    assert internals.spawns_processes(worker) == (sys.platform == "darwin")
    if hasattr(worker, "pool_start_method"):
        assert internals.spawns_processes(SimpleNamespace(pool_start_method="spawn"))


def test_a_pool_process_knows_its_limit_its_wait_and_an_order_to_exit(deployment):
    source = """
    from acctsched.celery_integration import internals

    def on_signal(_, frame):
        note(is_waiting=internals.is_waiting_for_task(frame))
        if internals.is_waiting_for_task(frame):
            internals.exit_to_be_replaced()

    @app.task(name="idles")
    def idles():
        note(is_pool_process=internals.is_pool_process(), limit=internals.most_tasks_of_process())
        signal.signal(signal.SIGALRM, on_signal)
        signal.raise_signal(signal.SIGALRM)
        signal.alarm(1)

    @app.task(name="is_ended")
    def is_ended():
        before = internals.was_told_to_exit()
        try:
            signal.raise_signal(signal.SIGTERM)
        finally:
            note(told=[before, internals.was_told_to_exit()])
    """
    app = OwnApp(deployment, source)
    worker = app.worker("--max-tasks-per-child", "7", processes=1)
    app.evaluate("idles.delay().id")
    wait_for(lambda: deployment.notes(is_waiting=True), "a signal in the pool's wait for a task")
    assert deployment.notes(is_pool_process=True, limit=7)
    assert deployment.notes(is_waiting=False)
    app.evaluate("is_ended.delay().id")
    wait_for(lambda: deployment.notes(told=[False, True]), "the order to exit to be noticed")
    assert f"pid:{deployment.notes()[0]['pid']} exited" not in deployment.output(worker)
    assert not internals.is_pool_process()


def test_the_prefork_pool_can_be_held_grown_and_asked_before_it_kills(deployment):
    source = """
    from celery import bootsteps
    from acctsched.celery_integration.internals import PreforkPool

    class Probe(bootsteps.StartStopStep):
        requires = ("acctsched.celery_integration.pool:ReplaceProcesses",)

        def start(self, worker):
            pool = PreforkPool.of(worker)

            def hold_and_grow(process):
                note(done_in=process.pid, size=pool.size)
                pool.set_busy(process, True)
                pool.keep_extra_processes(lambda: 1)
                pool.start_missing_processes()
                pool.admit_another_task()
                note(processes=len(pool.processes))

            pool.on_task_done(hold_and_grow)
            pool.on_hard_time_limit(lambda each: note(killed=each.pid) or pool.kill(each))

    app.steps["worker"].add(Probe)

    @app.task(name="sleeps", time_limit=0.5)
    def sleeps(seconds):
        note(seconds=seconds)
        time.sleep(seconds)
    """
    app = OwnApp(deployment, source)
    worker = app.worker(processes=1)
    app.evaluate("sleeps.delay(0).id")
    wait_for(lambda: deployment.notes(processes=2), "the pool to start an extra process")
    first = deployment.notes(seconds=0)[0]["pid"]
    assert deployment.notes(done_in=first, size=1)
    app.evaluate("sleeps.delay(600).id")
    second = wait_for(lambda: deployment.notes(seconds=600), "the second task")[0]["pid"]
    assert second != first
    wait_for(lambda: deployment.notes(killed=second), "the pool to ask before it kills")
    deployment.wait_for_output(worker, f"pid:{second} exited")


def test_the_tick_is_not_silent_when_daylight_saving_ends(app, monkeypatch):
    app.conf.timezone = "Europe/Paris"
    now = datetime(2027, 10, 31, 2, 59, tzinfo=ZoneInfo("Europe/Paris")).timestamp()

    def clock(zone):
        return datetime.fromtimestamp(now, zone)

    monkeypatch.setattr(app, "now", lambda: clock(app.timezone))
    schedule = beat.beat_entry(app)["schedule"]
    schedule.app = app
    if own_clock := schedule.nowfun:
        schedule.nowfun = lambda: clock(own_clock().tzinfo)
    last_run, now = schedule.now(), now + 1
    assert schedule.remaining_estimate(last_run) == timedelta(seconds=59)
