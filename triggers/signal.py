"""Triggers that wait for a named signal. Signals are stored, so one may arrive first."""

from __future__ import annotations

import asyncio
from collections.abc import AsyncIterator
from typing import Any

from runtime.triggers.base import BaseTrigger, TriggerEvent
from runtime.triggers.host import current_host

CHECKED_ANSWER = "runtime:answer:"
"""Begins the name of a signal that only `decide` sends, once it has checked who answers."""


class SignalTrigger(BaseTrigger):
    """Fires with the payload of the signal `name`, sent to that run or to all."""

    def __init__(self, name: str, dag_id: str, run_id: str) -> None:
        self.name = name
        self.dag_id = dag_id
        self.run_id = run_id

    async def run(self) -> AsyncIterator[TriggerEvent]:
        yield TriggerEvent(await current_host.get().signal(self.name, self.dag_id, self.run_id))


class ApprovalTrigger(SignalTrigger):
    """A signal that a person sends. The question is stored with the wait, so it can be shown.

    If nobody has answered by the moment `until`, it fires with None. `form` holds the options and
    fields of a question that is more than a yes or no.
    """

    def __init__(
        self,
        name: str,
        dag_id: str,
        run_id: str,
        subject: str,
        body: str = "",
        until: float | None = None,
        form: dict[str, Any] | None = None,
    ) -> None:
        super().__init__(name, dag_id, run_id)
        self.subject = subject
        self.body = body
        self.until = until
        self.form = form

    async def run(self) -> AsyncIterator[TriggerEvent]:
        host = current_host.get()
        answer = asyncio.ensure_future(host.signal(self.name, self.dag_id, self.run_id))
        waits = [answer]
        if self.until is not None:
            # After a restart both may be due, and an answer that is stored must be seen first.
            waits.append(asyncio.ensure_future(host.sleep_until(max(self.until, host.now() + 1))))
        try:
            await asyncio.wait(waits, return_when=asyncio.FIRST_COMPLETED)
            payload = answer.result() if answer.done() else None
        finally:
            for wait in waits:
                wait.cancel()
        yield TriggerEvent(payload)


def approval_signal(task_id: str, map_index: int = -1) -> str:
    """The name of the signal that answers an approval task."""
    return f"approval:{task_id}" if map_index < 0 else f"approval:{task_id}:{map_index}"
