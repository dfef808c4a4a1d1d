"""Takes the secrets out of a `DagSpec`, which is stored and shown. Tasks use the DAG's own code."""

from __future__ import annotations

import json
from typing import TypeVar

from msgspec.structs import replace

from runtime.sdk import codec
from runtime.sdk.masking import MASK, mask, mask_secret, mask_value, secrets_in
from runtime.sdk.params import ParamValidationError, kind_of, validate_conf
from runtime.sdk.spec import DagSpec, ParamSpec, Spec, TaskSpec

S = TypeVar("S", bound=Spec)

_SHORTEST_DEFAULT = 8  # A shorter one, such as token_type="bearer", is not hidden in other text.


def without_secrets(spec: DagSpec) -> DagSpec:
    """What the engine needs as it is, a watcher's arguments or an executor's, it seals itself."""
    for name, param in (spec.params | spec.task_params).items():
        if param.default is not None:
            found = secrets_in(codec.readable(param.default), name)
            mask_secret([text for text in found if len(text) >= _SHORTEST_DEFAULT])
    return replace(
        _masked(spec, "owner", "display_name", "description", "doc", "tags"),
        tasks=tuple(map(_task, spec.tasks)),
        groups=tuple(_masked(group, "display_name", "tooltip") for group in spec.groups),
        labels=tuple((*edge[:2], mask_value(edge[2])) for edge in spec.labels),
        schedule=_masked(spec.schedule, "summary"),
        params={name: public_param(name, each) for name, each in spec.params.items()},
        task_params={name: public_param(name, each) for name, each in spec.task_params.items()},
        assets=tuple(_masked(asset, "group", "extra") for asset in spec.assets),
    )


def _masked(spec: S, *fields: str) -> S:
    changed = {
        field: masked
        for field in fields
        if (value := getattr(spec, field)) and (masked := mask_value(value)) != value
    }
    return replace(spec, **changed) if changed else spec


def _task(task: TaskSpec) -> TaskSpec:
    if task.sql:
        task = replace(task, sql=tuple(_masked(each, "text") for each in task.sql))
    return _masked(task, "owner", "display_name", "doc")


def public_param(name: str, param: ParamSpec) -> ParamSpec:
    # A keyword that is left out here is still checked when a task reads the param.
    schema, annotation = (
        {k: v for k, v in each.items() if mask(text := json.dumps(v)) == text}
        for each in (param.schema, param.annotation)
    )
    public = replace(_masked(param, "description"), schema=schema, annotation=annotation)
    if param.default is None or mask_value(value := codec.readable(param.default), name) == value:
        return public
    try:
        validate_conf({name: param}, {})
    except ParamValidationError:
        return replace(public, default=None)
    if not isinstance(value, str):
        public = replace(public, schema=schema | kind_of(value))
    return replace(public, default=codec.encode(MASK), is_secret=True)
