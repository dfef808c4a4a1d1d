"""Durable calls for code that runs in the caller's process. Their record is only in memory."""

from __future__ import annotations

import asyncio
import time
from collections import defaultdict, deque
from collections.abc import Callable, Iterable
from math import inf
from typing import Any

from msgspec.structs import replace

from runtime.errors import InvalidInput, RunFailed, require_name
from runtime.sdk import codec
from runtime.sdk.protocol import ReadSteps, WatchSteps
from runtime.sdk.steps import DROPPED, FAILED, REPLAY, RETRYING, SUCCEEDED, WAITING, Step
from runtime.sdk.workloads import Deferred, Error, Failed, Outcome

NOTHING = codec.encode(None)
LONGEST_WATCH = 1.0

Signals = Iterable[tuple[str, Any]]
"""Names with payloads, in the order of their sending."""

RunChild = Callable[[str, dict[str, Any]], bytes]
"""Runs a DAG with a conf, and gives its encoded result or raises `RunFailed`."""


class SignalQueues:
    """Owns the signals that a test has given, and no task has taken yet."""

    def __init__(self, signals: Signals = ()) -> None:
        self.of_name = defaultdict[str, deque[bytes]](deque)
        for each in signals:
            if not (isinstance(each, tuple | list) and len(each) == 2):
                raise InvalidInput(f"signals has {each!r:.80}. Give pairs of name and payload.")
            self.of_name[require_name("signal", each[0])].append(codec.encode(each[1]))


class LocalSteps:
    """Owns the record of one task instance, and answers its requests as the leader would."""

    def __init__(self, signals: SignalQueues | None = None, rows: Iterable[Step] = ()) -> None:
        self.signals = (signals or SignalQueues()).of_name
        self._rows = {row.key: row for row in rows}
        self._waits: list[Step] = []  # Those that were last asked about.
        self._children: dict[str | None, tuple[bytes, str | None]] = {}  # Value and error.

    async def answer(self, request: Any) -> Any:
        if type(request) is ReadSteps:
            return [replace(row) for row in self._rows.values()]
        if type(request) is WatchSteps:
            left = min(map(self._end_of, request.waits)) - time.time()
            await asyncio.sleep(min(left, LONGEST_WATCH))
            return left <= LONGEST_WATCH
        for step in request.steps:
            self._rows[step.key] = self._to_keep(replace(step))
        self._waits = request.waits or self._waits
        # One at a time, as its end may make the body cancel the others.
        first = min(request.waits, key=self._end_of, default=None)
        if first is None or self._end_of(first) > time.time():
            return []
        if first.kind != "step":
            self._rows[first.key] = first = self._ended(replace(first, position=request.position))
        return [replace(first)]

    def go_on(self, outcome: Outcome, run_child: RunChild) -> Outcome | None:
        """Do what a body that was put aside waits for. None says that it can be replayed now."""
        if not (isinstance(outcome, Deferred) and outcome.resume.method == REPLAY):
            return outcome
        waits = [step for step in self._waits if not self._rows.get(step.key, step).position]
        if call := next((step for step in waits if step.kind == "call"), None):
            try:
                self._children[call.target] = run_child(call.name, codec.decode(call.value)), None
            except RunFailed as error:
                cause = codec.encode([error.task_id, error.error, error.state])
                self._children[call.target] = cause, str(error)
            return None
        if outcome.wake_at is not None:
            return outcome
        names = " or ".join(sorted({repr(step.name) for step in waits}))
        problem = f"It waits for the signal {names}, and this test has none left."
        remedy = "Give it with --signal NAME=JSON, or with dag.test(signals=[(name, payload)])."
        return Failed(Error("LookupError", f"{problem} {remedy}"), retry=False)

    def _end_of(self, wait: Step) -> float:
        """When it is over. As with a task's retries in a test, a step's do not wait."""
        if wait.kind == "receive" and self.signals.get(wait.name):
            return wait.started_at
        if wait.state == RETRYING or (wait.kind == "call" and wait.target in self._children):
            return wait.started_at
        return inf if wait.due_at is None else wait.due_at

    def _ended(self, wait: Step) -> Step:
        value, error = NOTHING, None
        if wait.kind == "call":
            value, error = self._children[wait.target]
        elif wait.kind == "receive" and self.signals.get(wait.name):
            value = self.signals[wait.name].popleft()
        elif wait.kind == "receive":
            error = f"No signal {wait.name!r} came in time."
        state = FAILED if error else SUCCEEDED
        return replace(wait, state=state, ended_at=time.time(), value=value, error=error)

    def _to_keep(self, step: Step) -> Step:
        """A `receive` that the body cancelled gives its signal back."""
        if step.kind != "receive" or step.mark != DROPPED:
            return step
        if (before := self._rows.get(step.key)) and before.state == SUCCEEDED:
            self.signals[step.name].appendleft(before.value)
        return replace(step, state=WAITING, position=0, value=b"")
