"""Sets up the SDK for programs that have no code of their own to do it in."""

import os

from opentelemetry import trace
from opentelemetry.exporter.otlp.proto.http.trace_exporter import OTLPSpanExporter
from opentelemetry.sdk.resources import SERVICE_NAME, Resource
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import BatchSpanProcessor

from regnexe_core import PluginError


def ensure_provider() -> None:
    """The SDK reads the OTEL_* variables itself, and sends what is left when the process exits."""
    is_set = not isinstance(trace.get_tracer_provider(), trace.ProxyTracerProvider)
    if is_set or _setting("OTEL_TRACES_EXPORTER") == "none":
        return
    # The variable for traces wins over the general one, which may be meant for metrics or logs.
    for_traces = "OTEL_EXPORTER_OTLP_TRACES_PROTOCOL"
    protocol = for_traces if _setting(for_traces) else "OTEL_EXPORTER_OTLP_PROTOCOL"
    for variable, supported in (("OTEL_TRACES_EXPORTER", "otlp"), (protocol, "http/protobuf")):
        if _setting(variable) not in ("", supported):
            raise PluginError(
                f"{variable} is {os.environ[variable]!r}, but REGNEXE_OTEL sets up only {supported!r}. "
                "Unset it, or set a tracer provider yourself, as opentelemetry-instrument does."
            )
    provider = TracerProvider(resource=_resource())
    provider.add_span_processor(BatchSpanProcessor(OTLPSpanExporter()))
    trace.set_tracer_provider(provider)


def _setting(variable: str) -> str:
    return os.environ.get(variable, "").strip().lower()


def _resource() -> Resource:
    resource = Resource.create()
    is_unnamed = str(resource.attributes[SERVICE_NAME]).startswith("unknown_service")
    return resource.merge(Resource({SERVICE_NAME: "regnexe"})) if is_unnamed else resource
