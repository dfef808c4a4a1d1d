"""Finds the DAGs that a function's own text gives to `durable.call`, for lineage."""

from __future__ import annotations

import ast
import inspect
from typing import Any

from runtime.sdk.spec import LinkSpec
from runtime.syntax import parse_python

_CALLS = ("durable.call", "durable.blocking.call")


def links_of(function: Any, own_dag: str) -> tuple[LinkSpec, ...]:
    """Those that it names by a text or by a global. A DAG that calls itself has no link."""
    try:
        source = inspect.getsource(function)
        tree = parse_python(f"if 1:\n{source}" if source[0].isspace() else source)
    except (OSError, SyntaxError):  # It has no file, or is a lambda in a longer statement.
        return ()
    code, names = function.__code__, set()
    for node in ast.walk(tree):
        if isinstance(node, ast.Call) and ast.unparse(node.func) in _CALLS:
            match [*node.args, *(each.value for each in node.keywords if each.arg == "dag")]:
                case [ast.Constant(value), *_]:
                    names.add(value)
                case [ast.Name(name), *_] if name in code.co_names:
                    given = function.__globals__.get(name)
                    names.add(given if isinstance(given, str) else getattr(given, "dag_id", None))
    dag_ids = sorted(name for name in names if isinstance(name, str) and name != own_dag)
    return tuple(LinkSpec("trigger", dag_id) for dag_id in dag_ids)
