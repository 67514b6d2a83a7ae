"""Executes a batch's runs through Celery's tracer, each with the request of its own message."""

import copy
import functools
from typing import Any

from celery import signals, states
from celery.exceptions import SoftTimeLimitExceeded, TimeLimitExceeded
from celery.utils.functional import maybe_list
from kombu.utils.encoding import safe_repr

from acctsched.celery_integration import internals
from acctsched.celery_integration.events import TaskEvents
from acctsched.celery_integration.job_tasks import with_claimed
from acctsched.celery_integration.masking import argument_reprs
from acctsched.celery_integration.names import RUN_HEADER
from acctsched.celery_integration.receipt import Receipt
from acctsched.celery_integration.routing import time_limits_of
from acctsched.celery_integration.sending import time_limit_options
from acctsched.jobs.definition import Policy
from acctsched.jobs.holder import run_batch
from acctsched.jobs.lanes import queue_of_lane
from acctsched.jobs.messages import RunRef
from acctsched.jobs.run import JobRun
from acctsched.runtime.host import Runtime

# kombu's JSON turns a dict with this key into a Decimal, a UUID or the like.
_TYPED_VALUE = '"__type__"'


def _has_publishing_receivers() -> bool:
    """Whether the app listens for tasks being published. One receiver is acctsched's own."""
    publishing = signals.before_task_publish, signals.after_task_publish
    return sum(map(internals.count_receivers, publishing)) > 1


class Batch:
    """The work of one `acctsched.batch` message, whose own request is `carrier`.

    `task` is the task of its runs, or None if this worker lacks it.
    """

    def __init__(self, runtime: Runtime, carrier: Any, task: Any, ref: str) -> None:
        self._runtime, self._carrier, self._task = runtime, carrier, task
        self._ref = RunRef.load(ref)
        self._receipt = Receipt.of(carrier)
        has_events = task and task.send_events and self._receipt.sends_events
        self._events = TaskEvents(task.app, runtime.host, carrier.hostname) if has_events else None
        self._queue = queue_of_lane(self._ref.lane)
        # Only the prefork pool has soft time limits.
        self._has_soft_limits = runtime.host.replaces_process()
        self._signals_publishing = _has_publishing_receivers()
        priority = carrier.delivery_info.get("priority")
        self._properties = {"reply_to": carrier.reply_to, "priority": priority}
        self._templates: dict[str, tuple[dict[str, Any], dict[str, Any]]] = {}
        self._unfinished: tuple[JobRun, dict[str, Any]] | None = None

    def run(self) -> int:
        """Claim and execute runs for a time slice, and return how many."""
        receipt = self._receipt
        return run_batch(
            self._runtime,
            self._ref,
            receipt.traits._replace(may_batch=receipt.may_batch and self._task is not None),
            lambda policy: time_limits_of(self._task, policy, receipt.default_limits),
            execute=self._execute,
            after_report=self._after_report,
        )

    def _execute(self, job_run: JobRun, args: list[Any], kwargs: dict[str, Any]) -> None:
        if _TYPED_VALUE in job_run.claim.arguments:
            return  # It gets a message of its own, so that Celery decodes its arguments.
        request = self._request(job_run, args, kwargs)
        if self._has_soft_limits:
            job_run.enforce_soft_limit(SoftTimeLimitExceeded)
        if self._events:
            self._events.started(request, self._queue)
        self._unfinished = job_run, request
        traced = with_claimed(job_run, internals.trace_run, self._task, request)
        self._unfinished = None
        self._tell_outcome(request, traced)

    def _request(self, job_run: JobRun, args: list[Any], kwargs: dict[str, Any]) -> dict[str, Any]:
        claim, task, task_id = job_run.claim, self._task, job_run.task_id
        if claim.policy not in self._templates:
            self._templates[claim.policy] = self._template(job_run.policy)
        template, links = self._templates[claim.policy]
        options = job_run.policy.options or {}
        if options.keys() & {"headers", "link", "link_error"}:
            # A task may change its request, and that must not reach the next run.
            template, links, options = copy.deepcopy((template, links, options))
        request = template | argument_reprs(task, args, kwargs)
        request["id"] = task_id
        request["retries"] = claim.retries
        request["shadow"] = options.get("shadow") or task.shadow_name(args, kwargs, options)
        properties = self._properties | {"correlation_id": task_id}
        if self._signals_publishing:
            self._signal_publishing(request, (args, kwargs, links), properties)
        else:
            # Celery would pick the custom headers out itself, in a tenth of a quick run's time.
            request.setdefault("headers", dict(options.get("headers") or ()))
        request[RUN_HEADER] = RunRef(claim.run_id, 0, self._ref.lane).dump()
        request.update(links, **properties, properties=properties, args=args, kwargs=kwargs)
        request["delivery_info"] = self._carrier.delivery_info.copy()
        request["hostname"], request["is_eager"] = self._carrier.hostname, False
        return request

    def _template(self, policy: Policy) -> tuple[dict[str, Any], dict[str, Any]]:
        """Return the headers and links that the requests of all this policy's runs share."""
        task = self._task
        options = internals.routed_options(task.app, task.name, policy.options or {})
        options |= time_limit_options(task, policy)
        headers, links = internals.message_parts(
            task.app,
            task.name,
            parent_id=self._carrier.id,
            root_id=self._carrier.root_id,
            callbacks=maybe_list(options.get("link")),
            errbacks=maybe_list(options.get("link_error")),
            ignore_result=options.get("ignore_result", task.ignore_result),
            **{name: options.get(name) for name in ("expires", "time_limit", "soft_time_limit")},
        )
        return headers | (options.get("headers") or {}), links

    def _signal_publishing(
        self, headers: dict[str, Any], body: tuple[Any, ...], properties: dict[str, Any]
    ) -> None:
        """Apps add headers and record tasks in these signals, so a run sends them as it starts."""
        delivery = self._carrier.delivery_info
        route = {"exchange": delivery["exchange"], "routing_key": delivery["routing_key"]}
        message = {"sender": self._task.name, "body": body, "headers": headers, **route}
        signals.before_task_publish.send(
            **message, declare=[], properties=properties, retry_policy={}
        )
        signals.after_task_publish.send(**message)

    def _tell_outcome(self, request: dict[str, Any], traced: Any) -> None:
        """Do what the worker's main process does once a pool process has returned."""
        state = traced.info.state if traced.info else states.SUCCESS
        if state == states.REJECTED and not traced.info.retval.requeue:
            self._fail(request, traced.info.retval, traced.retval.traceback)
        elif not self._events:
            return
        elif state == states.SUCCESS:
            self._events.ended(
                "task-succeeded", request["id"], result=traced.retstr, runtime=traced.runtime
            )
        elif state in (states.FAILURE, states.RETRY):
            error = traced.info.retval
            self._events.ended(
                "task-failed" if state == states.FAILURE else "task-retried",
                request["id"],
                exception=safe_repr(error if state == states.FAILURE else error.exc),
                traceback=traced.retval.traceback,
            )

    def _after_report(self) -> None:
        if (unfinished := self._unfinished) and unfinished[0].is_stuck and unfinished[0].timed_out:
            # Its process is about to exit, and the worker will fail only the batch's own task.
            job_run, request = unfinished
            self._unfinished = None
            self._fail(request, TimeLimitExceeded(job_run.timed_out), None)
        if self._events:
            self._events.flush()

    def _fail(self, request: dict[str, Any], error: Exception, traceback: str | None) -> None:
        store = functools.partial(internals.store_failure, self._task, request, error)
        self._runtime.host.send_in_background(store)
        if self._events:
            details = {"exception": safe_repr(error), "traceback": traceback}
            self._events.ended("task-failed", request["id"], **details)
