"""What an attempt's process makes of notices and answers when the leader is elsewhere.

It masks secrets itself, as a new leader has not seen them.
"""

from __future__ import annotations

from typing import Any, TypeVar, cast

import msgspec
from msgspec.structs import replace

from runtime.executors.outcomes import storable
from runtime.executors.remote import wire
from runtime.sdk import masking
from runtime.sdk.protocol import (
    AssetChanged,
    GetConnection,
    GetVariable,
    Log,
    Notice,
    Rendered,
    Request,
    RequestFailed,
    Secret,
    SetVariable,
    StepEnded,
)

T = TypeVar("T")


class Outbound:
    """Owns the room that is left in one attempt's log."""

    def __init__(self, grant: wire.Grant) -> None:
        self._workload, self._log_room = grant.workload, grant.log_limit

    def prepare(self, notice: Notice) -> wire.Told | None:
        """The notice as it may leave this process, if it is to."""
        workload = self._workload
        if isinstance(notice, Log):
            if self._log_room < 0:
                return None
            notice = Log(storable(notice.text, workload))
            self._log_room -= len(notice.text)
        elif isinstance(notice, Rendered):
            notice = Rendered({k: storable(text, workload) for k, text in notice.fields.items()})
        elif isinstance(notice, StepEnded):
            notice = replace(notice, error=notice.error and storable(notice.error, workload))
        elif isinstance(notice, Secret):
            masking.add_secret(notice.value)
        return None if isinstance(notice, AssetChanged) else notice


def value_of(answer: wire.Answer, request: Request[T]) -> T:
    if answer.error is not None:
        raise RequestFailed(answer.error)
    masking.add_secret(answer.secrets)
    asked, value = cast(Any, request), msgspec.convert(answer.value, request.answer)
    if isinstance(asked, GetVariable):
        masking.add_variable(asked.key, value)
    elif isinstance(asked, SetVariable):
        masking.add_variable(asked.key, asked.value)
    elif isinstance(asked, GetConnection) and value:
        masking.add_connection(value)
    return cast(T, value)
