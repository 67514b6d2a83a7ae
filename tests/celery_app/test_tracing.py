"""The real SDKs of Sentry and OpenTelemetry. `make test-sentry3` runs this on Sentry 3 too."""

import textwrap
from collections import Counter

import pytest

from tests.celery_app.support import OwnApp
from tests.support.collectors import Collector
from tests.support.shops import scheduler_of
from tests.support.waiting import wait_for

SENTRY = """
import sentry_sdk
from sentry_sdk.integrations.celery import CeleryIntegration
from sentry_sdk.integrations.logging import LoggingIntegration

sentry_sdk.init(
    {collector.sentry_dsn!r},
    traces_sample_rate=1,
    auto_enabling_integrations=False,
    integrations=[CeleryIntegration(), LoggingIntegration(event_level="ERROR")],
)

def own_span(name):
    return sentry_sdk.start_span(name=name)

def mark(account):
    sentry_sdk.set_tag(f"seen{{account.id}}", "yes")
    sentry_sdk.add_breadcrumb(message=f"crumb{{account.id}}")
"""

OPENTELEMETRY = """
from opentelemetry import trace
from opentelemetry.exporter.otlp.proto.http.trace_exporter import OTLPSpanExporter
from opentelemetry.instrumentation.celery import CeleryInstrumentor
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import BatchSpanProcessor

provider = TracerProvider()
exporter = OTLPSpanExporter({collector.otlp_traces_url!r})
provider.add_span_processor(BatchSpanProcessor(exporter, schedule_delay_millis=200))
trace.set_tracer_provider(provider)
CeleryInstrumentor().instrument()
own_span = trace.get_tracer("shop").start_as_current_span

def mark(account):
    pass
"""

# Account 4's call on a pool outlasts its task, and account 5's its timeout.
FLEETS = """
def act(account):
    mark(account)
    if account.id == 2:
        password = "hunter2"
        raise ValueError(f"refused password={password}")
    if account.id == 3:
        raise RetryAfter("1h")
    return {4: 1.5, 5: 3}.get(account.id, 0)

def plain(account):
    seconds = act(account)
    time.sleep(seconds)
    with own_span("request"):
        pass

async def on_the_loop(account):
    await asyncio.sleep(act(account))
    with own_span("request"):
        pass

options = dict(every="30d", retries=0, timeout="2s", first_run="now")
scheduler.fleet("inline", **options)(plain)
scheduler.fleet("threads", concurrency=5, **options)(plain)
scheduler.fleet("async", **options)(on_the_loop)
"""
KINDS = ("inline", "threads", "async")
REFUSED, TIMED_OUT = "ValueError: refused password=***", "Timed out after 2s."


@pytest.fixture
def collector():
    with Collector() as running:
        yield running


def run_fleets(deployment, collector, setup, read_spans):
    """Check the spans of five accounts on each kind of caller."""
    app = OwnApp(deployment, setup.format(collector=collector) + FLEETS)
    worker = app.start(processes=3)
    fleets = [scheduler_of(deployment).get_fleet(kind) for kind in KINDS]
    for fleet in fleets:
        fleet.add([1, 2, 3, 4, 5])
    wait_for(lambda: all(fleet.describe(5).failures for fleet in fleets), "the timeouts")
    wait_for(lambda: all(fleet.describe(4).last_success for fleet in fleets), "the slow calls")
    worker.terminate()
    worker.wait(60)

    spans = {span.id: span for span in read_spans()}
    calls = [span for span in spans.values() if span.name.startswith("refresh ")]
    errors = {"1": None, "2": REFUSED, "3": None, "4": None, "5": TIMED_OUT}
    assert Counter(
        (span.attributes["fleet"], span.attributes["account_id"], span.error) for span in calls
    ) == Counter((kind, *each) for kind in KINDS for each in errors.items())
    assert all(spans[call.parent].name.endswith("acctsched.refresh") for call in calls)
    requesters = [
        spans[span.parent].attributes for span in spans.values() if span.name == "request"
    ]
    assert {(kind, each) for kind in KINDS for each in "14"} <= {
        (each["fleet"], each["account_id"]) for each in requesters
    }
    assert not any(b"hunter2" in report.body for report in collector.reports)


def text_of(event):
    if "exception" not in event:
        return event["message"].partition(" failed: ")[2]
    return "{type}: {value}".format(**event["exception"]["values"][-1])


def test_opentelemetry_gets_each_call_under_its_task(deployment, collector):
    pytest.importorskip("opentelemetry.sdk")
    run_fleets(deployment, collector, OPENTELEMETRY, collector.otlp_spans)


def test_sentry_gets_each_call_under_its_task_and_each_failure_once(deployment, collector):
    run_fleets(deployment, collector, SENTRY, collector.sentry_spans)
    # The SDK imports RedBeat, which then logs an error of its own, through Celery's logger.
    events = [each for each in collector.sentry_items("event") if each["logger"] == "acctsched"]
    assert sorted(
        (event["tags"]["fleet"], event["tags"]["account_id"], text_of(event)) for event in events
    ) == sorted((kind, *each) for kind in KINDS for each in [("2", REFUSED), ("5", TIMED_OUT)])
    for event in events:
        own = event["tags"]["account_id"]
        assert [tag for tag in event["tags"] if tag.startswith("seen")] == [f"seen{own}"]
        assert [crumb["message"] for crumb in event["breadcrumbs"]["values"]] == [f"crumb{own}"]


def test_sentry_hears_of_an_account_that_kills_its_process(deployment, collector):
    source = """
    app.conf.acctsched_lease = "3s"

    @scheduler.fleet("shop", every="30d", retries=0, first_run="now")
    def shop(account):
        os._exit(1)
    """
    OwnApp(deployment, SENTRY.format(collector=collector) + textwrap.dedent(source)).start()
    scheduler_of(deployment).get_fleet("shop").add([7])

    def own_events():
        return [each for each in collector.sentry_items("event") if "fleet" in each.get("tags", ())]

    (event,) = wait_for(own_events, "the event", 90)
    assert event["tags"]["account_id"] == "7"
    assert text_of(event).startswith("Its worker process died")


def simulate_in_new_process(deployment, setup, source):
    """An SDK patches the process that sets it up. `source` runs in a simulation, `sim`."""
    start = f"with simulate(scheduler, redis_url={deployment.redis_url!r}) as sim:\n"
    body = textwrap.indent(textwrap.dedent(source), "    ")
    OwnApp(deployment, f"{setup}\nfrom acctsched.testing import simulate\n{start}{body}")
    ended = deployment.run("shop.py", env=deployment.env | {"ACCTSCHED_TICK": "1m"})
    assert ended.returncode == 0, ended.stderr
    return ended


def events_of(deployment, collector, source):
    simulate_in_new_process(deployment, SENTRY.format(collector=collector), source)
    return collector.sentry_items("event")


def test_a_bulk_call_makes_one_event_for_its_exception_and_one_for_each_failed_account(
    deployment, collector
):
    source = """
    @scheduler.fleet("shop", every="1m", bulk=4, retries=0)
    def shop(accounts):
        for account in accounts[:2]:
            sentry_sdk.set_tag("last", account.id)
            account.fail("gone")
        raise ValueError("down")

    shop.add([1, 2, 3, 4])
    sim.tick()
    """
    events = events_of(deployment, collector, source)
    assert [
        (each["tags"]["account_id"], str(each["tags"]["last"]), text_of(each)) for each in events
    ] == [("1", "1", "gone"), ("2", "2", "gone"), ("3", "2", "ValueError: down")]


def test_an_exception_that_the_handler_has_sent_is_not_sent_again(deployment, collector):
    source = """
    @scheduler.fleet("shop", every="1m", retries=0)
    def shop(account):
        sentry_sdk.capture_exception(error := ValueError("down"))
        raise error

    shop.add([1])
    sim.tick()
    """
    assert [each["tags"]["fleet"] for each in events_of(deployment, collector, source)] == ["shop"]


def test_events_are_bounded_over_time_for_each_cause_and_for_the_fleet(deployment, collector):
    source = """
    def same(account):
        raise ValueError(f"no stock for {account.id}")

    def varied(account):
        raise type(f"Error{account.id}", (Exception,), {})

    options = dict(every="1m", retries=0, breaker=False)
    scheduler.fleet("same", **options)(same).add(range(30))
    sim.advance("12m")
    scheduler.fleet("varied", **options)(varied).add(range(1, 80))
    sim.tick()
    """
    events = events_of(deployment, collector, source)
    assert Counter(each["tags"]["fleet"] for each in events) == {"same": 11, "varied": 50}
    assert events[10]["contexts"]["acctsched"]["left_out"] >= 20


def test_any_other_failure_is_logged_and_sent_once_with_its_tags(deployment, collector):
    source = """
    from acctsched.runtime.failures import report_failure
    from acctsched.runtime.tracing.spans import flush_traces

    error = ValueError("token=hunter2")
    report_failure(sim._runtime.throttle, "Listener 'tell'", error, listener="tell")
    flush_traces()
    """
    ended = simulate_in_new_process(deployment, SENTRY.format(collector=collector), source)
    assert "Listener 'tell' failed: ValueError: token=***" in ended.stderr
    assert [(each["tags"], text_of(each)) for each in collector.sentry_items("event")] == [
        ({"listener": "tell"}, "ValueError: token=***")
    ]


CALLING = """
@scheduler.fleet("shop", every="1m", retries=0)
def shop(account):
    assert account.id == 1

shop.add([1, 2])
sim.tick()
assert [each for each in (1, 2) if shop.describe(each).last_success] == [1]
"""


def test_a_faulty_span_processor_fails_no_call(deployment):
    pytest.importorskip("opentelemetry.sdk")
    setup = """
    from opentelemetry import trace
    from opentelemetry.sdk.trace import SpanProcessor, TracerProvider

    class Faulty(SpanProcessor):
        def on_end(self, span):
            raise OSError("full")

    # Newer SDKs catch the error of a processor that is added, but not of the active one.
    trace.set_tracer_provider(TracerProvider(active_span_processor=Faulty()))
    """
    ended = simulate_in_new_process(deployment, textwrap.dedent(setup), CALLING)
    assert "Tracing failed: OSError: full" in ended.stderr


def test_neither_sdk_is_imported_for_an_app_that_has_not(deployment):
    check = "assert not {'sentry_sdk', 'opentelemetry.trace'} & (sys.modules.keys() - before)"
    simulate_in_new_process(deployment, "import redis; before = set(sys.modules)", CALLING + check)
