"""Lets `try: from airflow... import name / except ImportError:` choose as it would in Airflow.

A stand-in for a name of the other major version would hide a fallback that works.
"""

from __future__ import annotations

import ast
import inspect
import linecache
from types import FrameType

from runtime.airflow import index, lookup
from runtime.sdk.support.semantics import current_semantics
from runtime.syntax import parse_python

_CATCH_IMPORTS = {"ImportError", "ModuleNotFoundError", "Exception", "BaseException"}


def depends_on_version(module: str, name: str) -> bool:
    is_refused = lookup.is_refused(module, name)
    return is_refused and any(index.is_absent(module, name, version) for version in (2, 3))


def check(module: str, name: str) -> None:
    """Fails the import if the importer's Airflow lacks the name, and it is ready for that."""
    frame = inspect.currentframe()
    while frame and frame.f_globals.get("__name__", "").startswith(
        ("runtime.airflow.", "importlib.", "_frozen_importlib")
    ):
        frame = frame.f_back
    if frame is None:
        return
    is_library = "-packages/" in frame.f_code.co_filename  # Those go by `airflow.__version__`.
    version = 3 if is_library else current_semantics.get().airflow or 3
    if index.is_absent(module, name, version) and _has_fallback(frame):
        raise ModuleNotFoundError(f"{module}.{name} is not in Airflow {version}.")


def _has_fallback(frame: FrameType) -> bool:
    """Whether the frame is at an import whose failure it catches, and then goes on."""
    source = "".join(linecache.getlines(frame.f_code.co_filename, frame.f_globals))
    return any(
        isinstance(statement, ast.ImportFrom) and statement.lineno == frame.f_lineno
        for node in ast.walk(parse_python(source))
        if isinstance(node, ast.Try) and _goes_on(node)
        for child in node.body
        for statement in ast.walk(child)
    )


def _goes_on(node: ast.Try) -> bool:
    """A handler that ends by raising only explains the failure."""
    handler = next(filter(_catches_imports, node.handlers), None)
    return handler is not None and not isinstance(handler.body[-1], ast.Raise)


def _catches_imports(handler: ast.ExceptHandler) -> bool:
    if handler.type is None:
        return True
    return any(getattr(node, "id", None) in _CATCH_IMPORTS for node in ast.walk(handler.type))
