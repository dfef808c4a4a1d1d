"""Says in a few words what a stored trigger waits for."""

from __future__ import annotations

from collections.abc import Iterable
from typing import Any

import msgspec

from runtime.triggers.external import Condition, Need

NAMED = 3


def describe(classpath: str, arguments: Any) -> str:
    """Only our own triggers' arguments are told, since another's may hold a secret.

    So may a command, a query or an endpoint. The caller masks the secrets that it knows.
    """
    module, _, name = classpath.rpartition(".")
    match name, arguments if module.startswith("runtime.triggers.") else None:
        case "FileTrigger" | "FileDeleteTrigger", {"filepath": path}:
            return f"a file that matches '{path}'"
        case "DurableWaits", {**awaited}:
            return _durable(awaited) or "the end of its sleep"
        case "SignalTrigger", {"name": signal}:
            return f"the signal '{signal}'"
        case "ApprovalTrigger", {"form": dict(form)} if who := answerers(
            form.get("assigned", ()), form.get("assigned_groups", ())
        ):
            return f"{who} to answer"
        case "ApprovalTrigger", {"form": {"options": _}}:
            return "someone to answer its question"
        case "ApprovalTrigger", {}:
            return "someone to approve or reject it"
        case "DateTimeTrigger", {"moment": moment}:
            return f"the time {moment}"
        case "ExternalTrigger", {"condition": condition}:
            return _condition(msgspec.convert(condition, Condition))
        case "HttpTrigger", {"http_conn_id": conn_id}:
            return f"an HTTP answer from '{conn_id}'" if conn_id else "an HTTP answer"
        case "SqlTrigger", {"conn_id": conn_id}:
            return f"a query on '{conn_id}' to hold"
        case "PostgresNotifyTrigger", {"conn_id": conn_id, "channel": channel}:
            return f"a notification on the channel '{channel}' of '{conn_id}'"
        case "BashTrigger", {}:
            return "a command to succeed"
        case "PythonTrigger", {}:
            return "a function to return true"
    return f"the trigger {name}"


def answerers(users: Iterable[str], groups: Iterable[str]) -> str:
    """Those to whom a question is assigned, in words."""
    return " or ".join([*users, *(f"the group {group}" for group in groups)])


def _durable(awaited: dict[Any, Any]) -> str:
    parts = [f"the signal '{name}'" for name in awaited.get("signals", ())]
    parts += [f"the run '{run}' of '{dag}'" for dag, run in awaited.get("children", ())]
    parts += [f"the next try of the step '{name}'" for name in awaited.get("retries", ())]
    return _few(parts, " or ")


def _condition(condition: Condition) -> str:
    parts = [_need(p) if isinstance(p, Need) else f"({_condition(p)})" for p in condition.parts]
    return _few(list(dict.fromkeys(parts)), " and " if condition.how == "all" else " or ")


def _need(need: Need) -> str:
    names = [need.group_id] if need.group_id else need.task_ids
    targets = [f"'{need.dag_id}.{name}'" for name in names]
    return _few(targets, ", ") or f"a run of '{need.dag_id}'"


def _few(names: list[str], joint: str) -> str:
    rest = [f"{len(names) - NAMED:,} more"] if len(names) > NAMED else []
    return joint.join([*names[:NAMED], *rest])
