"""A DAG's version as it may be shown: its graph, its rows in a grid, and its parameters.

A spec also holds what may be secret, such as executor settings, and so is never shown whole.
"""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from typing import Any

from msgspec import Struct

from runtime.sdk import codec
from runtime.sdk.masking import mask_value
from runtime.sdk.spec import DagSpec, GroupSpec, ParamSpec, TaskSpec


class GraphLink(Struct):
    """A task's link to another DAG."""

    kind: str
    dag_id: str
    task_id: str | None


class GraphTask(Struct):
    """A task as a DAG's graph shows it."""

    task_id: str
    operator: str
    upstream: tuple[str, ...]
    trigger_rule: str
    is_mapped: bool
    is_sensor: bool
    is_setup: bool
    is_teardown: bool
    retries: int
    pool: str | None
    executor: str | None
    owner: str | None
    display_name: str | None
    doc: str | None
    inlets: list[str]
    outlets: list[str]
    links: list[GraphLink]

    @classmethod
    def of(cls, task: TaskSpec) -> GraphTask:
        return cls(
            task_id=task.task_id,
            operator=task.operator,
            upstream=task.upstream,
            trigger_rule=task.trigger_rule,
            is_mapped=task.expand is not None,
            is_sensor=task.sensor is not None,
            is_setup=task.is_setup,
            is_teardown=task.is_teardown,
            retries=task.retries,
            pool=task.pool,
            executor=task.executor,
            owner=task.owner,
            display_name=task.display_name,
            doc=task.doc and mask_value(task.doc),
            inlets=[mask_value(uri) for uri in task.inlets],
            outlets=[mask_value(uri) for uri in task.outlets],
            links=[GraphLink(link.kind, link.dag_id, link.task_id) for link in task.links],
        )


class DagOutline(Struct):
    """Each task comes after its upstreams. The first group is the root, and its id is empty."""

    dag_id: str
    display_name: str | None
    doc: str | None
    timezone: str
    tasks: list[GraphTask]
    groups: tuple[GroupSpec, ...]
    labels: tuple[tuple[str, str, str], ...]

    @classmethod
    def of(cls, spec: DagSpec) -> DagOutline:
        from runtime.sdk.timetables.compiling import zone_of

        about = spec.dag_id, spec.display_name, mask_value(spec.doc), zone_of(spec.schedule)
        return cls(*about, [GraphTask.of(task) for task in spec.tasks], spec.groups, spec.labels)


class GridRow(Struct):
    """A task, or a group that the rows after it with a greater depth belong to."""

    id: str
    label: str
    depth: int
    is_group: bool = False
    is_mapped: bool = False
    is_removed: bool = False  # Only older versions have it.


def rows_of(spec: DagSpec) -> Iterator[GridRow]:
    groups = {group.group_id: group for group in spec.groups}
    tasks = {task.task_id: task for task in spec.tasks}
    pending = [(name, "", 0) for name in reversed(groups[""].children if groups else tasks)]
    while pending:
        name, parent, depth = pending.pop()
        short = name.removeprefix(f"{parent}.") if parent else name
        if task := tasks.get(name):
            yield GridRow(name, task.display_name or short, depth, False, task.expand is not None)
        elif group := groups.get(name):
            yield GridRow(name, group.display_name or short, depth, True, group.is_mapped)
            pending += [(child, name, depth + 1) for child in reversed(group.children)]


def params_schema(
    params: Mapping[str, ParamSpec], optional: Mapping[str, ParamSpec] | None = None
) -> dict[str, Any]:
    every = {**params, **(optional or {})}
    return {
        "type": "object",
        "properties": {name: _property(name, param) for name, param in every.items()},
        "required": [name for name, param in params.items() if param.default is None],
    }


def _property(name: str, param: ParamSpec) -> dict[str, Any]:
    schema = param.annotation | param.schema
    if param.description:
        schema["description"] = param.description
    if param.default is not None:
        default = codec.readable(param.default)
        # A masked default is left out, or a form would send the mask back as the value.
        is_secret = param.is_secret or mask_value(default, name) != default
        schema |= {"writeOnly": True} if is_secret else {"default": default}
    return schema
