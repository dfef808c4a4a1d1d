"""Finds the template files that a DAG's tasks name, and those that these include."""

from __future__ import annotations

import contextlib
import os
import re
from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING

from runtime.sdk.model.mapped_operator import MappedOperator
from runtime.sdk.support.checks import warn
from runtime.sdk.templating import TemplateError, is_file, strings_in
from runtime.sdk.templating.files import decode, path_of, search_folders

if TYPE_CHECKING:
    from runtime.sdk.decorators.dags import DAG
    from runtime.sdk.model.operator import BaseOperator

_INCLUDING_TAG = re.compile(r"\{%[-+]?\s*(?:include|import|from|extends)\b(.*?)%\}", re.DOTALL)
_QUOTED = re.compile(r"""["']([^"'\n]+)["']""")


def template_files(dag: DAG) -> dict[str, str]:
    """The path of each, by the name that Jinja is asked for."""
    found: dict[str, str] = {}
    names: list[str] = []
    for task in dag.tasks:
        with contextlib.suppress(Exception):  # The task will say what is wrong with its fields.
            names += _named_by(task)
    names = list(dict.fromkeys(names))
    for name in names:
        if name not in found and (path := path_of(name, search_folders(dag))):
            found[name] = os.path.abspath(path)
            try:
                names += _included_by(decode(name, Path(path).read_bytes()))
            except TemplateError as error:  # The tasks that do not read it can still run.
                warn(str(error), dag.location)
    return found


def _named_by(task: BaseOperator) -> Iterator[str]:
    if isinstance(task, MappedOperator):
        written = [
            *task.partial_kwargs.items(),
            *(task.expansion.written if task.expansion else ()),
        ]
        task = task.stand_in()
        values = [value for name, value in written if name in task.template_fields]
    else:
        values = [getattr(task, field, None) for field in task.template_fields]
    for text in strings_in(values, set()):
        if is_file(text, task.template_ext):
            yield text
        elif "{%" in text:
            yield from _included_by(text)


def _included_by(text: str) -> list[str]:
    return [name for tag in _INCLUDING_TAG.findall(text) for name in _QUOTED.findall(tag)]
