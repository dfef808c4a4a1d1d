"""Hands a trace from one process to the next, through OpenTelemetry's API.

Whoever configures a tracer provider has imported that API. So we look for it among the loaded
modules, and a program that does not trace never loads it.
"""

from __future__ import annotations

import logging
import sys
from collections.abc import Mapping
from contextlib import AbstractContextManager, nullcontext, suppress
from typing import TYPE_CHECKING, Any, cast

if TYPE_CHECKING:
    from opentelemetry.context import Context
    from opentelemetry.trace import Span, Tracer

TraceParent = tuple[str, str]
"""A span as the W3C headers `traceparent` and `tracestate`. Baggage may hold secrets, and stays."""

_HEADERS = "traceparent", "tracestate"

log = logging.getLogger("runtime")

_latest: tuple[object, Tracer | None] = None, None  # A provider, and our tracer from it.


def tracer() -> Tracer | None:
    """None until the program has set a tracer provider."""
    global _latest
    if (api := _loaded_api()) is None:
        return None
    if (provider := api.get_tracer_provider()) is not _latest[0]:
        is_off = isinstance(provider, api.ProxyTracerProvider | api.NoOpTracerProvider)
        _latest = provider, None if is_off else provider.get_tracer("runtime")
    return _latest[1]


def current_parent() -> TraceParent | None:
    """The caller's span, if it is in one."""
    api = _loaded_api()
    return parent_from(api.get_current_span()) if api else None


def parent_from(span: Span) -> TraceParent | None:
    from opentelemetry.trace import set_span_in_context
    from opentelemetry.trace.propagation.tracecontext import TraceContextTextMapPropagator

    headers: dict[str, str] = {}
    TraceContextTextMapPropagator().inject(headers, set_span_in_context(span))
    return parent_in(headers)


def span_from(parent: TraceParent | None) -> Span:
    """It is the invalid span if there is no parent, or if that is malformed."""
    from opentelemetry.trace import get_current_span

    return get_current_span(_context_from(parent))


def _context_from(parent: TraceParent | None) -> Context:
    """A context that has nothing else in it."""
    from opentelemetry.trace.propagation.tracecontext import TraceContextTextMapPropagator

    return TraceContextTextMapPropagator().extract(dict(zip(_HEADERS, parent or (), strict=False)))


def continue_from(parent: TraceParent) -> None:
    """For the rest of a context that will be thrown away, in a process that may lack the API."""
    with suppress(ImportError):
        from opentelemetry.context import attach

        attach(_context_from(parent))


def within(parent: TraceParent | None) -> AbstractContextManager[object]:
    """Continue that trace, unless the current span is in it, as the host's span of a request is."""
    if parent and (api := _loaded_api()):
        named = (span := span_from(parent)).get_span_context()
        if named.is_valid and named.trace_id != api.get_current_span().get_span_context().trace_id:
            return cast(AbstractContextManager[object], api.use_span(span))
    return nullcontext()


def parent_in(headers: Mapping[str, str]) -> TraceParent | None:
    traceparent = headers.get("traceparent")
    return (traceparent, headers.get("tracestate", "")) if traceparent else None


def start_span(
    tracer: Tracer, name: str, parent: Span, attributes: dict[str, Any], at: int | None = None
) -> Span:
    """This and `end_span` call the host's samplers and processors, which must stop no work."""
    from opentelemetry.trace import NonRecordingSpan, set_span_in_context

    try:
        context = set_span_in_context(parent)
        return tracer.start_span(name, context, attributes=attributes, start_time=at)
    except Exception:
        log.exception("The tracer provider failed.")
        return NonRecordingSpan(parent.get_span_context())


def end_span(span: Span, error: str | None, at: int | None = None) -> None:
    """`error` must be masked. An exception is never recorded, as its text may hold a secret."""
    from opentelemetry.trace import Status, StatusCode

    try:
        if error is not None:
            span.set_status(Status(StatusCode.ERROR, error))
        span.end(at)
    except Exception:
        log.exception("The tracer provider failed.")


def flush() -> None:
    """For a worker, which is killed without notice once it has answered."""
    if tracer() and (force_flush := getattr(_latest[0], "force_flush", None)):
        with suppress(Exception):  # The task's outcome does not depend on a collector.
            force_flush(5000)


def _loaded_api() -> Any:
    api = sys.modules.get("opentelemetry.trace")
    return api if api and hasattr(api, "use_span") else None  # Another thread may be importing it.
