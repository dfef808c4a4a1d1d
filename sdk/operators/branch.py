"""Operators that choose which of the tasks below them run."""

from __future__ import annotations

from collections.abc import Awaitable, Iterable
from typing import Any

from runtime.sdk.exceptions import AirflowException, DownstreamTasksSkipped
from runtime.sdk.model.context import Context
from runtime.sdk.model.instance import TaskInstance
from runtime.sdk.model.operator import BaseOperator
from runtime.sdk.support.awaiting import is_async_callable, is_pending, run_to_end
from runtime.sdk.support.checks import suggest


class SkipMixin:
    """Gives an operator the means to skip other tasks."""

    def skip(self, ti: TaskInstance, tasks: Iterable[BaseOperator]) -> None:
        """Skip the tasks. As in Airflow 3, this ends an unmapped task with no return value.
        One index of a mapped group decides only for the tasks of that group."""
        if _is_mock(ti):
            return
        own = ti.task.expansion
        task_ids = [task.task_id for task in tasks if own is None or task.expansion is own]
        if task_ids and ti.map_index < 0 and ti.task.dag_semantics.skipping_ends_task:
            raise DownstreamTasksSkipped(tasks=task_ids)
        ti.runtime.skip += tuple(task_ids)

    def skip_below(self, ti: Any, *, everything: bool) -> None:
        """Skip the direct downstreams, or all the tasks below, but for teardowns."""
        if _is_mock(ti):
            return
        below = ti.task.get_flat_relatives() if everything else ti.task.downstream_list
        self.skip(ti, [task for task in below if not task.is_teardown])

    def skip_all_except(self, ti: Any, branch_task_ids: object) -> None:
        """Skip each direct downstream that is neither chosen nor below a chosen task."""
        if _is_mock(ti):
            return
        followed = ti.task.dag.reachable(_chosen(ti.task, branch_task_ids))
        self.skip(ti, [task for task in ti.task.downstream_list if task.task_id not in followed])


class BranchMixIn(SkipMixin):
    """Lets an operator follow some of its downstream tasks and skip the rest."""

    def do_branch(self, context: Context, branches_to_execute: Any) -> Any:
        self.skip_all_except(context.get("ti"), branches_to_execute)
        return branches_to_execute


def _is_mock(ti: object) -> bool:
    """A unit test's stand-in has no run to skip tasks in. `isinstance` would believe its spec."""
    return not issubclass(type(ti), TaskInstance)


def _chosen(task: BaseOperator, choice: object) -> list[str]:
    """The tasks that a branch's answer names. A group stands for its roots."""
    if choice is None:
        return []
    dag, chosen = task.dag, []
    for name in (
        choice if isinstance(choice, Iterable) and not isinstance(choice, str) else [choice]
    ):
        if not isinstance(name, str):
            raise AirflowException(
                f"A branch must return an id, a list of ids or None, not {name!r}."
            )
        if name in dag.task_group_dict:
            chosen += [root.task_id for root in dag.task_group_dict[name].roots]
        elif name in dag.task_dict:
            chosen.append(name)
        else:
            below = sorted(task.downstream_task_ids)
            remedy = suggest(name, below, f" The tasks below it are {below}.")
            raise AirflowException(f"The branch chose {name!r}, which is not in the DAG.{remedy}")
    return chosen


class BaseBranchOperator(BaseOperator, BranchMixIn):
    """Subclass it and write `choose_branch`, as `def` or `async def`."""

    @property
    def is_async(self) -> bool:
        is_ours = type(self).execute is BaseBranchOperator.execute
        return is_async_callable(self.choose_branch if is_ours else self.execute)

    def choose_branch(self, context: Context) -> Any:
        """Return the id of a task or group to follow, a list of them, or None."""
        raise NotImplementedError(f"{self.task_type} must define choose_branch(self, context).")

    def execute(self, context: Context) -> Any:
        choice = self.choose_branch(context)
        if is_pending(choice) and self.is_async:
            return self._branch_later(choice, context)
        return self.do_branch(context, run_to_end(choice) if is_pending(choice) else choice)

    async def _branch_later(self, choice: Awaitable[Any], context: Context) -> Any:
        return self.do_branch(context, await choice)
