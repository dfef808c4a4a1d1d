"""Builds an attempt's pod from the template and the task's `executor_config`. It does no I/O."""

from __future__ import annotations

import copy
import re
from collections.abc import Sequence
from typing import Any

import msgspec
from msgspec import Struct

from runtime.errors import InvalidInput
from runtime.executors.kubernetes.cluster import Pod
from runtime.executors.remote.wire import TOKEN_VARIABLE, Work

CONTAINER = "base"
OWNER, TERM = "runtime/executor", "runtime/term"
LONGEST = 63

MERGED_BY = {"volumeMounts": "mountPath"}
"""Lists of objects are merged by this key, or else by `name`. Other lists are replaced."""


class Override(Struct, forbid_unknown_fields=True):
    """A task's `executor_config`."""

    image: str | None = None
    resources: dict[str, Any] | None = None
    env: dict[str, str] = {}
    pod_override: dict[str, Any] = {}


def slug(text: str, length: int = LONGEST) -> str:
    """What fits in a name or a label. It may be empty, and need not be unique."""
    return re.sub("[^a-z0-9]+", "-", text.lower()).strip("-")[:length].strip("-")


def pod_name(workload: Work, unique: str) -> str:
    readable = f"{workload.run.dag_id}-{workload.task_id or ''}"
    return f"{slug(readable, LONGEST - 17) or 'task'}-{unique[:16]}"


def merged(base: Any, over: Any, field: str = "") -> Any:
    if isinstance(base, dict) and isinstance(over, dict):
        return base | {name: merged(base.get(name), value, name) for name, value in over.items()}
    key = MERGED_BY.get(field, "name")
    are_lists = isinstance(base, list) and isinstance(over, list) and over
    if not are_lists or not all(isinstance(item, dict) and key in item for item in base + over):
        return over
    items = {item[key]: item for item in base}
    for item in over:  # A variable has either a value or a source, so it is replaced whole.
        items[item[key]] = item if field == "env" else merged(items.get(item[key]), item)
    return list(items.values())


def prepared(template: Pod, image: str | None) -> Pod:
    """The template with its main container named, which is the first unless one has the name."""
    pod: Pod = copy.deepcopy(template)
    try:
        containers = pod.setdefault("spec", {}).setdefault("containers", [{}])
        main = next((c for c in containers if c.get("name") == CONTAINER), containers[0])
        main["name"] = CONTAINER
    except (AttributeError, TypeError, LookupError):
        raise InvalidInput("The pod template must be a Pod, with spec.containers.") from None
    if not (image or main.get("image")):
        raise InvalidInput("The Kubernetes executor needs an image, or a template that has one.")
    main.setdefault("command", ["runtime", "worker"])
    pod["spec"].setdefault("automountServiceAccountToken", "serviceAccountName" in pod["spec"])
    return _with_main(pod, image=image)


def build(
    template: Pod, workload: Work, metadata: dict[str, Any], args: Sequence[str], token: str
) -> Pod:
    try:
        override = msgspec.convert(workload.executor_config or {}, Override)
    except msgspec.ValidationError as error:
        raise InvalidInput(
            f"The task's executor_config is wrong: {error}. "
            f"It takes {', '.join(Override.__struct_fields__)}, as plain data."
        ) from None
    pod = _with_main(
        merged(template, override.pod_override),
        image=override.image,
        resources=override.resources,
        env=[{"name": name, "value": _literal(value)} for name, value in override.env.items()],
    )
    pod = _with_main(
        pod, args=list(map(_literal, args)), env=[{"name": TOKEN_VARIABLE, "value": token}]
    )
    ours = {"apiVersion": "v1", "kind": "Pod", "spec": {"restartPolicy": "Never"}}
    finished: Pod = merged(pod, ours | {"metadata": merged(_described(workload), metadata)})
    return finished


def _described(workload: Work) -> dict[str, Any]:
    """Labels to select by, and annotations that hold the ids as they are."""
    ids = {
        "runtime/dag-id": workload.run.dag_id,
        "runtime/run-id": workload.run.run_id,
        "runtime/task-id": workload.task_id or "",
        "runtime/try-number": str(workload.try_number),
    }
    if workload.map_index >= 0:
        ids["runtime/map-index"] = str(workload.map_index)
    labels = {name: slug(value) for name, value in ids.items()}
    return {"labels": labels | {"app.kubernetes.io/managed-by": "runtime"}, "annotations": ids}


def _with_main(pod: Pod, **fields: Any) -> Pod:
    main = {"name": CONTAINER} | {name: value for name, value in fields.items() if value}
    changed: Pod = merged(pod, {"spec": {"containers": [main]}})
    return changed


def _literal(text: str) -> str:
    """Kubernetes would expand $(NAME), and turn $$ into $."""
    return text.replace("$", "$$")
