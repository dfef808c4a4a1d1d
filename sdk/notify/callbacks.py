"""Which functions are called when a task or a run changes state."""

from __future__ import annotations

from typing import TYPE_CHECKING

from runtime.sdk.model.operator import BaseOperator, Callback, as_list

if TYPE_CHECKING:
    from runtime.sdk.model.context import Context
    from runtime.sdk.model.dag import BaseDAG
    from runtime.sdk.spec import CallbackKind


def callbacks_of(owner: BaseOperator | BaseDAG, kind: CallbackKind) -> list[Callback]:
    callbacks: list[Callback] = as_list(getattr(owner, f"on_{kind}_callback", None))
    if getattr(owner, "email", None) and getattr(owner, f"email_on_{kind}", False):
        callbacks.append(lambda context: _send_email(context, kind))
    return callbacks


def _send_email(context: Context, kind: CallbackKind) -> None:
    from runtime.sdk.notify import alerts

    alerts.send_task_email(context, kind)
