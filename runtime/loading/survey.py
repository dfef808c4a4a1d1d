"""What can be known of a file without running it. This runs in a parser process."""

from __future__ import annotations

import ast
import codecs
import importlib.util
import os
import re
from collections.abc import Iterator
from pathlib import Path

from runtime.airflow.versions import says_nothing, signs_in
from runtime.loading import import_order
from runtime.loading.messages import Facts
from runtime.loading.modules import read_source
from runtime.loading.traces import may_patch
from runtime.syntax import parse_python

_RUNS_OTHER_CODE = re.compile(r"runtime\.sdk|\b(exec|__import__|import_module|run_path)\(")
_NAMES_A_DAG = re.compile(r"@dag\b|(DAG|Dag|\bdag|_dag)s?\(")
_IMPORT_BY_NAME = re.compile(r"""\b(?:import_module|__import__)\(\s*["'](\w[\w.]*)["']\s*[,)]""")
_IMPORTS_AN_SDK = re.compile(
    rb"^\s*((from|import)\s+(airflow|runtime\.sdk)|from\s+runtime\s+import\s+sdk)\b", re.MULTILINE
)


def facts_of(path: str) -> Facts | None:
    try:
        text = read_source(path)
        tree = parse_python(text)
    except (OSError, SyntaxError, ValueError, RecursionError, MemoryError):
        return None
    lowered = text.lower()
    return Facts(
        imports=sorted(set(_imports(tree))),
        named=_IMPORT_BY_NAME.findall(text),
        needs=sorted({n for n in _imports(tree, optional=False) if n.startswith("airflow.")}),
        top_imports=import_order.top_imports(tree),
        first_calls=import_order.first_calls(tree),
        task_imports=import_order.task_imports(tree),
        sets_environment=import_order.sets_environment(text),
        signs=signs_in(tree),
        may_patch=may_patch(tree),
        names_a_dag=bool(_NAMES_A_DAG.search(text)),
        is_marked="airflow" in lowered and ("dag" in lowered or "asset" in lowered),
        must_run=bool(_RUNS_OTHER_CODE.search(text)),
    )


def _imports(tree: ast.Module, optional: bool = True) -> Iterator[str]:
    pending: list[ast.AST] = [tree]
    for node in pending:
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            prefix = "." * node.level + (f"{node.module}." if node.module else "")
            yield from (prefix + alias.name for alias in node.names)
        elif optional or not says_nothing(node):
            pending += (c for c in ast.iter_child_nodes(node) if not isinstance(c, ast.expr))


def may_make_dags(name: str) -> bool:
    """Whether the installed package behind an import uses our SDK or Airflow's, or is missing."""
    top, *rest = name.split(".")
    try:
        spec = importlib.util.find_spec(top)
    except (ImportError, ValueError):
        return True
    if spec is None:
        return True
    if spec.submodule_search_locations is None:
        return _imports_an_sdk(Path(spec.origin or ""))
    for folder in spec.submodule_search_locations:
        # A namespace, such as `google`, is shared by many unrelated packages.
        below = [] if spec.origin else rest
        for part in below:
            if os.path.isfile(f"{folder}/__init__.py") or not os.path.isdir(f"{folder}/{part}"):
                break
            folder = f"{folder}/{part}"
        if any(map(_imports_an_sdk, Path(folder).rglob("*.py"))):
            return True
    return False


def _imports_an_sdk(file: Path) -> bool:
    if file.suffix != ".py" or not file.is_file():
        return False
    data = file.read_bytes().removeprefix(codecs.BOM_UTF8)
    return (b"airflow" in data or b"runtime" in data) and bool(_IMPORTS_AN_SDK.search(data))
