"""Reads from Sentry's text which libraries its `init` imports: each that it knows and finds."""

from __future__ import annotations

import ast
import re

from runtime.loading.import_order import names_in
from runtime.syntax import parse_python

INIT = "sentry_sdk.init"
INTEGRATIONS = "sentry_sdk.integrations"


def automatic_integrations(file: str, text: str) -> list[str]:
    listed = text.partition("_AUTO_ENABLING_INTEGRATIONS = [")[2].partition("]")[0]
    return re.findall(r"sentry_sdk[\w.]+", listed)


def integration_imports(file: str, text: str) -> list[tuple[str, bool]]:
    """In order, each with whether the integration gives up without it.

    An empty name stands for anything else that may make it give up.
    """
    found = []
    for statement in parse_python(text).body:
        if isinstance(statement, ast.Try):
            is_needed = not statement.handlers or any(map(_may_raise, statement.handlers))
            names = [name for each in statement.body for name in names_in(each) or [""]]
            found += [(name, is_needed) for name in (names if is_needed else names[:1])]
        elif isinstance(statement, ast.If) and _may_raise(statement):
            found.append(("", True))
        else:
            found += [(name, True) for name in names_in(statement)]
    return found


def _may_raise(node: ast.AST) -> bool:
    return any(isinstance(each, ast.Raise) for each in ast.walk(node))
