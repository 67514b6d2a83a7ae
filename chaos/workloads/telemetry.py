"""Sentry and OpenTelemetry, which wrap tasks, add headers and run threads in every process."""

import os

import sentry_sdk
from opentelemetry import trace
from opentelemetry.exporter.otlp.proto.http.trace_exporter import OTLPSpanExporter
from opentelemetry.instrumentation.celery import CeleryInstrumentor
from opentelemetry.instrumentation.redis import RedisInstrumentor
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import BatchSpanProcessor
from opentelemetry.sdk.trace.sampling import ParentBasedTraceIdRatio
from sentry_sdk.integrations.celery import CeleryIntegration
from sentry_sdk.integrations.modules import ModulesIntegration
from sentry_sdk.integrations.redis import RedisIntegration

# Every task is wrapped and gets its headers. Exporting them all would need more than two cores.
SAMPLED = 0.1


def instrument():
    sentry_sdk.init(
        os.environ["CHAOS_SENTRY_DSN"],
        traces_sample_rate=SAMPLED,
        # Finding integrations would import every framework that the tests install, at each start.
        auto_enabling_integrations=False,
        integrations=[CeleryIntegration(), RedisIntegration()],
        # Each new pool process would list every installed package, and one starts each second.
        disabled_integrations=[ModulesIntegration()],
    )
    provider = TracerProvider(ParentBasedTraceIdRatio(SAMPLED))
    provider.add_span_processor(BatchSpanProcessor(OTLPSpanExporter(os.environ["CHAOS_OTLP_URL"])))
    trace.set_tracer_provider(provider)
    CeleryInstrumentor().instrument()
    RedisInstrumentor().instrument()
