"""Priority strategies: a `weight_rule` that is a team's own class.

The scheduler runs no such code, so a strategy is asked as the file loads, once for each try.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import TYPE_CHECKING, Any, NoReturn

from runtime.sdk.exceptions import DagDefinitionError
from runtime.sdk.states import WeightRule
from runtime.sdk.support.checks import no_effect

if TYPE_CHECKING:
    from runtime.sdk.model.operator import BaseOperator

_MOST_TRIES = 100  # Later ones have the weight of the last of these.


class PriorityWeightStrategy:
    """What strategies derive from."""

    def get_weight(self, ti: Any) -> int:
        raise NotImplementedError(f"{type(self).__name__} must define get_weight(self, ti).")


class _NeedsRun(Exception):
    """No AttributeError, which a strategy's `getattr` would take for an answer."""


class _Try:
    """The `ti` that a strategy sees: what is known of a try before there is a run."""

    def __init__(self, task: BaseOperator, try_number: int) -> None:
        self.task, self.task_id, self.dag_id = task, task.task_id, task.dag_id
        self.try_number, self.max_tries = try_number, task.retries
        self.pool, self.pool_slots, self.queue = task.pool, task.pool_slots, task.queue
        self.operator = task.task_type
        if not task.is_mapped:
            self.map_index = -1

    def __getattr__(self, name: str) -> NoReturn:
        raise _NeedsRun(name)


def has_strategy(task: BaseOperator) -> bool:
    rule: object = task.weight_rule
    return "." in rule if isinstance(rule, str) else hasattr(rule, "get_weight")


def apply(task: BaseOperator, resolve: Callable[[str], Any]) -> None:
    """Turn the task's strategy into its priority for each try."""
    rule: Any = task.weight_rule
    try:
        rule = resolve(rule) if isinstance(rule, str) else rule
        strategy = rule() if isinstance(rule, type) else rule
        numbers = range(1, min(task.retries + 1, _MOST_TRIES) + 1)
        vars(task)["priorities"] = tuple(int(strategy.get_weight(_Try(task, n))) for n in numbers)
    except _NeedsRun as error:
        no_effect(
            f"The weight_rule of task {task.task_id!r} reads ti.{error}, which is unknown as the "
            "file loads. The task has its priority_weight.",
            task.dag_semantics,
            task.defined_at,
        )
    except Exception as error:
        message = f"The weight_rule of task {task.task_id!r} gives no weight: {error!r}."
        raise DagDefinitionError(message, task.defined_at) from error
    task.weight_rule = WeightRule.ABSOLUTE
