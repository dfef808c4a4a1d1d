"""The span of one try of a step. A step that is answered from its record has none."""

from __future__ import annotations

import time
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from typing import TYPE_CHECKING

from runtime.executors.outcomes import LONGEST_MESSAGE, storable
from runtime.executors.runner_errors import name_and_text
from runtime.sdk.protocol import Channel, StepEnded
from runtime.sdk.support import tracing
from runtime.sdk.workloads import ExecuteTask

if TYPE_CHECKING:
    from opentelemetry.trace import Span, Tracer

_UNTRACED = nullcontext()


def step_span(name: str, workload: ExecuteTask, channel: Channel) -> AbstractContextManager[None]:
    return _traced(name, workload, channel) if workload.run.trace else _UNTRACED


def start_step_span(tracer: Tracer, name: str, parent: Span, at: int) -> Span:
    return tracing.start_span(tracer, f"step {name}", parent, {"runtime.step": name}, at)


@contextmanager
def _traced(name: str, workload: ExecuteTask, channel: Channel) -> Iterator[None]:
    """Where this process has no tracer provider, the leader is told, and makes the span."""
    began, problem, span = time.time_ns(), None, None
    current: AbstractContextManager[object] = _UNTRACED
    if tracer := tracing.tracer():
        from opentelemetry.trace import get_current_span, use_span

        span = start_step_span(tracer, name, get_current_span(), began)
        current = use_span(span, record_exception=False, set_status_on_exception=False)
    try:
        with current:
            yield
    except Exception as error:
        problem = storable(str(name_and_text(error)), workload, LONGEST_MESSAGE)
        raise
    finally:
        if span:
            tracing.end_span(span, problem)
        else:
            channel.tell(StepEnded(name, began, time.time_ns(), problem))
