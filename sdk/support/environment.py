"""Reads variables and connections from environment variables."""

import os

from runtime.sdk.support.semantics import Semantics


def from_environment(name: str, semantics: Semantics) -> str | None:
    values = (os.environ.get(prefix + name) for prefix in semantics.environment_prefixes)
    return next((value for value in values if value is not None), None)


def outside_a_task(what: str, environment_name: str) -> RuntimeError:
    # Not "not found": a default would silently stand in for a value that is stored.
    return RuntimeError(
        f"{what} was read outside a task and outside the loading of a DAG file, where the store "
        f"cannot be reached. Read it in a task or a template, or set {environment_name}."
    )
