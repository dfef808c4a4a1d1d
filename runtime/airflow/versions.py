"""Tells from a folder's code which Airflow it was written for. The version changes dates, so it
is taken only from names that one version alone has, and never guessed."""

from __future__ import annotations

import ast
import re
from collections.abc import Iterator, Mapping
from typing import Literal, NamedTuple

from runtime.airflow.names import ONLY_IN_2, ONLY_IN_3

Version = Literal[2, 3]

_OLD_KEYS = (
    "execution_date|next_execution_date|prev_execution_date|prev_execution_date_success"
    "|(next|prev|tomorrow|yesterday)_ds(_nodash)?|triggering_dataset_events"
)
_OLD_KEY = re.compile(_OLD_KEYS)
_OLD_KEY_IN_TEMPLATE = re.compile(rf"\{{\{{[^{{}}]*?(?<![\w.'\"])(?P<key>{_OLD_KEYS})\b")
_OLD_DAG_KEYWORDS = ("schedule_interval", "concurrency")
_CONTEXT_NAMES = ("context", "ctx", "kwargs")


class Verdict(NamedTuple):
    """The version of Airflow that files are loaded as, and why."""

    version: Version | None
    reason: str


def signs_in(tree: ast.Module) -> dict[Version, str]:
    """For each version, the first name in the code that only it has."""
    signs: dict[Version, str] = {}
    for version, name in _signs(tree):
        signs.setdefault(version, name)
    return signs


def _signs(tree: ast.Module) -> Iterator[tuple[Version, str]]:
    pending: list[ast.AST] = [tree]
    for node in pending:
        if isinstance(node, ast.Import | ast.ImportFrom):
            yield from _import_signs(node)
        elif name := _old_name(node):
            yield 2, name
        if not says_nothing(node):
            pending += ast.iter_child_nodes(node)


def says_nothing(node: ast.AST) -> bool:
    """Docstrings do not run, and a choice between imports is there to suit both versions."""
    if isinstance(node, ast.Try | ast.If):
        return any(isinstance(child, ast.Import | ast.ImportFrom) for child in node.body)
    return isinstance(node, ast.Expr) and isinstance(node.value, ast.Constant)


def _import_signs(node: ast.Import | ast.ImportFrom) -> Iterator[tuple[Version, str]]:
    prefix = f"{node.module}." if isinstance(node, ast.ImportFrom) else ""
    for alias in node.names:
        name = prefix + alias.name
        if any(f"{name}.".startswith(f"{new}.") for new in ONLY_IN_3):
            yield 3, name
        elif any(f"{name}.".startswith(f"{old}.") for old in ONLY_IN_2):
            yield 2, name


def _old_name(node: ast.AST) -> str | None:
    match node:
        case ast.Call(func=ast.Name(id=called) | ast.Attribute(attr=called), keywords=keywords):
            old = _OLD_DAG_KEYWORDS if called in ("DAG", "dag") else ("provide_context",)
            return next((keyword.arg for keyword in keywords if keyword.arg in old), None)
        case ast.Subscript(value=ast.Name(id=holder), slice=ast.Constant(value=str(key))):
            return key if holder in _CONTEXT_NAMES and _OLD_KEY.fullmatch(key) else None
        case ast.Constant(value=str(text)) if found := _OLD_KEY_IN_TEMPLATE.search(text):
            return found["key"]
    return None


def decide(setting: Version | None, signs: Mapping[Version, str]) -> Verdict:
    """`signs` says, for each version that the folder shows, where it does."""
    if setting:
        return Verdict(setting, "the airflow setting says so")
    if len(signs) == 1:
        return Verdict(*next(iter(signs.items())))
    if signs:
        return Verdict(None, f"the files show both Airflow 2 ({signs[2]}) and 3 ({signs[3]})")
    return Verdict(None, "no file uses a name that only one version of Airflow has")


def refusal(dag_id: str, verdict: Verdict) -> str:
    return (
        f"DAG {dag_id!r} has a time schedule, or takes the default one, which gives other "
        f"dates in Airflow 2 than in Airflow 3, and {verdict.reason}. Say which it is "
        "written for: set the airflow setting to 2 or 3."
    )
