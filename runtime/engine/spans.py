"""The spans of runs and of their work. The leader makes them, so workers need no exporter."""

from __future__ import annotations

import time
from typing import TYPE_CHECKING, Any

from msgspec.structs import replace

from runtime.executors.durable.spans import start_step_span
from runtime.executors.outcomes import storable
from runtime.sdk.masking import mask, secrets_of
from runtime.sdk.support import tracing
from runtime.sdk.workloads import (
    ExecuteCallback,
    ExecuteTask,
    Failed,
    Outcome,
    Rescheduled,
    RunInfo,
    Workload,
)
from runtime.states import FAILED

if TYPE_CHECKING:
    from opentelemetry.trace import Span, Tracer

    from runtime.core.changes import Changes
    from runtime.core.model import LiveRun
    from runtime.engine.engine import Engine
    from runtime.sdk.protocol import StepEnded


class Spans:
    """Owns the open span of each running run and of each workload under way, for one term.

    No span can be carried on by another process. So each leader makes its own for a run, under the
    parent that is stored with the run.
    """

    def __init__(self, engine: Engine) -> None:
        self._engine = engine
        self._runs: dict[int, Span] = {}
        self._work: dict[int, WorkSpan] = {}
        self.tracer: Tracer | None = None  # Hot paths look at it before they call.
        self.look()

    def look(self) -> None:
        """Before a commit, which so stores the trace of a run that nobody gave one."""
        self.tracer = tracer = tracing.tracer() if self._engine.role.executes else None
        self._engine.core.waits.hears_signals = not tracer  # Only a trigger that runs has a span.
        if tracer:
            for run in self._engine.core.changes.runs.values():
                if run.row.started_at is not None and run.row.ended_at is None:
                    self._span_of(tracer, run)

    def committed(self, changes: Changes) -> None:
        for run in changes.runs.values():
            if self.tracer and run.row.ended_at is not None:
                span = self._span_of(self.tracer, run)
                del self._runs[run.key]
                span.set_attribute("runtime.state", run.row.state)
                reason = (run.detail and run.detail.error) or "The run failed."
                is_failed = run.row.state == FAILED
                tracing.end_span(
                    span, mask(reason, secrets_of(run.row.conf)) if is_failed else None
                )

    def close(self) -> None:
        while self._runs:
            _, span = self._runs.popitem()
            span.set_attribute("runtime.state", "running")
            tracing.end_span(span, None)

    def begin(self, workload: Workload) -> None:
        """Call it in the work's own context."""
        if self.tracer is None or workload.run is None:
            return
        if run := self._engine.core.runs.live.get(workload.run.key):
            parent = self._span_of(self.tracer, run)
        else:  # A callback of a run that has ended.
            parent = tracing.span_from(workload.run.trace)
        self._work[workload.id] = WorkSpan(self.tracer, workload, parent)

    def end(self, workload: Workload, outcome: Outcome | None, stop_reason: str | None) -> None:
        if span := self._work.pop(workload.id, None):
            span.end(outcome, stop_reason)

    def step_ended(self, workload: Workload, step: StepEnded) -> None:
        if self.tracer and workload.run:
            parent = tracing.span_from(workload.run.trace)
            span = start_step_span(self.tracer, step.name, parent, step.began)
            tracing.end_span(span, step.error and storable(step.error, workload), step.ended)

    def _span_of(self, tracer: Tracer, run: LiveRun) -> Span:
        if (span := self._runs.get(run.key)) is None:
            detail, info = run.ensure_detail(), run.info
            attributes = {**_names_of(info), "runtime.run_kind": info.kind}
            parent = tracing.span_from(detail.trace)
            span = tracing.start_span(tracer, f"run {info.dag_id}", parent, attributes)
            self._runs[run.key] = span
            detail.trace = detail.trace or tracing.parent_from(span)
        return span


class WorkSpan:
    """Owns the span of one workload, and makes it the current one for that work's code.

    A sensor may check for days, so a later check gets a span only once it has ended the wait.
    """

    def __init__(self, tracer: Tracer, workload: Workload, parent: Span) -> None:
        from opentelemetry.context import attach
        from opentelemetry.trace import set_span_in_context

        self._tracer, self._workload, self._parent = tracer, workload, parent
        self._began = time.time_ns()
        is_later_check = isinstance(workload, ExecuteTask) and workload.checks
        self._span = None if is_later_check else self._start()
        current = self._span or parent
        attach(set_span_in_context(current))
        assert workload.run
        workload.run = replace(workload.run, trace=tracing.parent_from(current))

    def end(self, outcome: Outcome | None, stop_reason: str | None) -> None:
        if self._span is None and isinstance(outcome, Rescheduled):
            return
        span = self._span or self._start()
        ending = outcome.__struct_config__.tag if outcome else stop_reason
        span.set_attribute("runtime.outcome", str(ending))
        if isinstance(outcome, Failed):
            span.set_attribute("error.type", outcome.error.type)
            tracing.end_span(span, storable(str(outcome.error), self._workload))
        else:
            tracing.end_span(span, "It ran out of time." if stop_reason == "timeout" else None)

    def _start(self) -> Span:
        workload = self._workload
        assert workload.run
        attributes = _names_of(workload.run)
        if workload.task_id:
            attributes["runtime.task_id"] = workload.task_id
            attributes["runtime.map_index"] = workload.map_index
            attributes["runtime.try_number"] = workload.try_number
        if isinstance(workload, ExecuteCallback):
            name = f"callback {workload.kind}"
        else:
            name = f"{'task' if isinstance(workload, ExecuteTask) else 'wait'} {workload.task_id}"
        return tracing.start_span(self._tracer, name, self._parent, attributes, self._began)


def _names_of(run: RunInfo) -> dict[str, Any]:
    return {"runtime.dag_id": run.dag_id, "runtime.run_id": run.run_id}
