"""Finds, when a DAG is loaded, the mistakes in a template that do not depend on a run."""

from __future__ import annotations

import re
from collections.abc import Collection, Iterator
from functools import lru_cache
from typing import Any

import jinja2
from jinja2 import meta, nodes

from runtime.sdk.exceptions import DagDefinitionError
from runtime.sdk.support.checks import suggest
from runtime.sdk.templating import TemplateError, macros
from runtime.sdk.templating.environment import describe, environment_for, load

_NO_SUCH_FILTER = re.compile(r"No (filter|test) named '(\w+)'\.")
_PULLS_ELSEWHERE = frozenset({"dag_id", "run_id", "default", "include_prior_dates"})
_FORGIVING = frozenset({"default", "d", "defined", "undefined"})


def check_template(text: str, from_file: bool, dag: Any, known_names: Collection[str]) -> None:
    try:
        environment = environment_for(dag)
        source = text
        if from_file and environment.loader:
            load(environment, text, from_file)
            source = environment.loader.get_source(environment, text)[0]
        mistake = _first_mistake(environment, source, frozenset(known_names))
        mistake = mistake or _unknown_task(environment, source, dag)
    except TemplateError as error:
        raise DagDefinitionError(str(error)) from None
    except jinja2.TemplateSyntaxError as error:
        mistake = error.lineno, _explain(error, environment)
    if mistake:
        raise DagDefinitionError(f"{describe(text, from_file, mistake[0])}: {mistake[1]}")


def _explain(error: jinja2.TemplateSyntaxError, environment: jinja2.Environment) -> str:
    message = error.message or ""
    if found := _NO_SUCH_FILTER.fullmatch(message):
        known = environment.filters if found[1] == "filter" else environment.tests
        return message + suggest(found[2], known)
    return message


def _unknown_task(environment: jinja2.Environment, source: str, dag: Any) -> tuple[int, str] | None:
    for name in _pulled_ids(environment, source) if "xcom_pull" in source else ():
        if not dag.has_task(name.value):
            remedy = suggest(str(name.value), dag.task_dict, " If it is optional, pass default=.")
            return name.lineno, f"there is no task {name.value!r} to pull from.{remedy}"
    return None


@lru_cache(maxsize=256)
def _pulled_ids(environment: jinja2.Environment, source: str) -> list[nodes.Const]:
    """The task ids that are written out in pulls from the own run."""
    found: list[nodes.Node] = []
    for call in environment.parse(source).find_all(nodes.Call):
        owner = call.node.node if isinstance(call.node, nodes.Getattr) else None
        is_ours = isinstance(owner, nodes.Name) and owner.name in ("ti", "task_instance")
        if not is_ours or getattr(call.node, "attr", "") != "xcom_pull":
            continue
        keywords = {keyword.key: keyword.value for keyword in call.kwargs}
        if len(call.args) > 1 or call.dyn_kwargs or keywords.keys() & _PULLS_ELSEWHERE:
            continue
        if ids := call.args[0] if call.args else keywords.get("task_ids"):
            found += ids.items if isinstance(ids, nodes.List | nodes.Tuple) else [ids]
    return [each for each in found if isinstance(each, nodes.Const) and each.value]


@lru_cache(maxsize=256)
def _first_mistake(
    environment: jinja2.Environment, source: str, known: frozenset[str]
) -> tuple[int, str] | None:
    tree = environment.parse(source)
    undeclared = meta.find_undeclared_variables(tree)
    if not issubclass(environment.undefined, jinja2.StrictUndefined):
        return None
    return next(_unknown_names(tree, undeclared, known | environment.globals.keys()), None)


def _unknown_names(
    tree: nodes.Template, undeclared: set[str], known: Collection[str]
) -> Iterator[tuple[int, str]]:
    tolerated: list[Any] = [
        node.node for node in tree.find_all((nodes.Filter, nodes.Test)) if node.name in _FORGIVING
    ]
    excused = {node.name for node in tolerated if isinstance(node, nodes.Name)}
    # A name that is set on only some paths counts as undeclared, yet may be used rightly.
    excused |= {node.name for node in tree.find_all(nodes.Name) if node.ctx != "load"}
    excused |= {node.name for node in tree.find_all(nodes.Macro)}
    for name in tree.find_all(nodes.Name):
        if name.name in undeclared and name.name not in known and name.name not in excused:
            remedy = suggest(name.name, known, " Add it to user_defined_macros, or use literal().")
            yield name.lineno, f"{name.name!r} is undefined.{remedy}"
    for read in tree.find_all(nodes.Getattr):
        is_macro = isinstance(read.node, nodes.Name) and read.node.name == "macros"
        is_ours = is_macro and "macros" in undeclared and read not in tolerated
        if is_ours and read.attr not in dir(macros):
            yield read.lineno, f"there is no macro {read.attr!r}.{suggest(read.attr, dir(macros))}"
