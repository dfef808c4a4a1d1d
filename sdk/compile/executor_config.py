"""Turns a task's `executor_config` into the plain data that is stored and sent to executors."""

from __future__ import annotations

from collections.abc import Mapping
from importlib import import_module
from typing import Any

from runtime.sdk import codec


def plain_config(config: Mapping[str, Any]) -> dict[str, Any]:
    """The settings as JSON can hold them."""
    if not config:
        return {}
    plain = {name: _manifest(value) for name, value in dict(config).items()}
    shown: dict[str, Any] = codec.readable(codec.encode(plain))
    return shown


def _manifest(value: Any) -> Any:
    """A model of the Kubernetes client, such as `V1Pod`, under the names that the API has."""
    if not type(value).__module__.startswith("kubernetes."):
        return value
    with import_module("kubernetes.client").ApiClient() as client:
        manifest = client.sanitize_for_serialization(value)
    # The model demands the list, so an empty one means "as in the template".
    if manifest.get("spec", {}).get("containers") == []:
        del manifest["spec"]["containers"]
    return manifest
