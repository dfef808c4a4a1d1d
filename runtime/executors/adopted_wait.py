"""Takes up, in a worker, the wait of a task that had deferred itself in Airflow.

Only a worker has the operator, and so can tell whose method is to get the event.
"""

from __future__ import annotations

import pkgutil
from typing import TYPE_CHECKING, Any

from runtime.sdk.exceptions import TaskDeferralError
from runtime.triggers.base import defined_trigger

if TYPE_CHECKING:
    from runtime.sdk.model.context import Context
    from runtime.sdk.model.operator import BaseOperator

TRIGGER_FAILED = "__fail__"  # In place of a method, once a trigger has raised or timed out.

LAST_LOOK = 30.0
"""What a trigger gets if its time ran out during the switch. Its job may have ended in time."""


def take_up(
    task: BaseOperator,
    context: Context,
    *,
    method: str,
    kwargs: dict[str, Any],
    trigger: tuple[str, dict[str, Any]] | None,
    deadline: float | None,
) -> Any:
    """With no trigger, it has fired, and `kwargs` have the event."""
    if method == TRIGGER_FAILED:
        said = f"{kwargs.get('error')} in Airflow.\n{''.join(kwargs.get('traceback') or ())}"
        raise TaskDeferralError(said.rstrip())
    if method == "execute_complete" and _is_built_in(task):
        return task.execute(context)
    if trigger is None:
        return task.resume_execution(method, kwargs, context)
    classpath, arguments = trigger
    cls = defined_trigger(classpath) or pkgutil.resolve_name(classpath)
    timeout = deadline and max(deadline - context.runtime.channel.now(), LAST_LOOK)
    task.defer(trigger=cls(**arguments), method_name=method, kwargs=kwargs, timeout=timeout)


def _is_built_in(task: BaseOperator) -> bool:
    """Our sensors and questions have other triggers and events than Airflow's, and start no job."""
    ours = (cls for cls in type(task).__mro__ if cls.__module__.startswith("runtime."))
    return any("execute_complete" in vars(cls) for cls in ours)
