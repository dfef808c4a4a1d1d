"""Operator links. A task works out their addresses, and leaves them as XComs for its page."""

from __future__ import annotations

from collections.abc import Iterable
from typing import TYPE_CHECKING, Any

from runtime.sdk import codec
from runtime.sdk.model.context import get_current_context
from runtime.sdk.spec import LINK_KEY
from runtime.sdk.support.calling import parameters_of
from runtime.sdk.workloads import ExecuteTask, XCom

if TYPE_CHECKING:
    from runtime.sdk.model.operator import BaseOperator
    from runtime.sdk.model.task_runtime import TaskRuntime


class BaseOperatorLink:
    """A link from a task's page. A subclass has a `name` and defines `get_link`."""

    operators: Iterable[type] = ()
    """For a link in a plugin's `operator_extra_links`, the classes that get it."""

    @property
    def xcom_key(self) -> str:
        return f"_link_{type(self).__name__}"


class Links:
    """Owns the links that plugins add to those of operators."""

    def __init__(self, for_all: list[Any], for_some: list[Any]) -> None:
        self._for_all, self._for_some = for_all, for_some

    def of(self, task: BaseOperator) -> dict[str, Any]:
        """By name. As in Airflow, a plugin's link for a class replaces the operator's own."""
        chosen = [link for link in self._for_some if type(task) in link.operators]
        own = getattr(task, "operator_extra_links", ())
        return {link.name: link for link in (*self._for_all, *own, *chosen)}

    def __call__(self, runtime: TaskRuntime) -> None:
        """Add the addresses to the outcome of a try. A link never fails its task."""
        task = runtime.task
        if task is None or not isinstance(runtime.workload, ExecuteTask):
            return
        try:
            links = self.of(task)
        except Exception as error:
            return task.log.warning("The task's links cannot be listed: %r", error)
        for name, link in links.items():
            try:
                if address := _address(link, task):
                    key = LINK_KEY + "".join(filter(str.isprintable, name))[:200]
                    # Past any XCom backend, since the pages read it.
                    runtime.unsent[key] = XCom(key, codec.encode(str(address)))
            except Exception as error:
                task.log.warning("The link %r has no address: %r", name, error)


def _address(link: Any, task: BaseOperator) -> object:
    ti = get_current_context()["ti"]
    if "ti_key" in parameters_of(link.get_link).keywords:
        return link.get_link(task, ti_key=ti.key)
    return link.get_link(task, ti.logical_date)  # The form before Airflow 2.3.
