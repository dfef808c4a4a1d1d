"""`@asset`: one function that is an asset, the task that updates it, and that task's DAG."""

from __future__ import annotations

import functools
import inspect
from collections.abc import Callable, Iterable, Mapping
from datetime import timedelta
from typing import Any

from runtime.sdk.assets import Asset, AssetWatcher, StaleCallback
from runtime.sdk.decorators.dags import DAG
from runtime.sdk.exceptions import ArgumentError
from runtime.sdk.operators.python import PythonOperator
from runtime.sdk.support.calling import context_keywords, parameters_of
from runtime.sdk.support.checks import suggest


class AssetDefinition(Asset):
    """The asset that `@asset` gives. Hand `.dag` to `Runtime`; a DAG file registers it itself."""

    function: Callable[..., Any]
    dag: DAG


class _AssetOperator(PythonOperator):
    """The one task of the DAG that `@asset` makes."""

    custom_operator_name = "@asset"

    def call(self, context: Mapping[str, Any]) -> Any:
        offered = {"self": self.outlets[0], "context": context}
        offered |= {_parameter_name(inlet): inlet for inlet in self.inlets}
        names = parameters_of(self.python_callable).keywords
        given = {name: offered[name] for name in names if name in offered}
        return self.python_callable(**context_keywords(self.python_callable, (), given, context))


def _parameter_name(asset: Asset) -> str:
    return asset.function.__name__ if isinstance(asset, AssetDefinition) else asset.name


def asset(
    *,
    schedule: Any,
    name: str | None = None,
    uri: str | None = None,
    group: str = "asset",
    extra: Mapping[str, Any] | None = None,
    watchers: Iterable[AssetWatcher] = (),
    fresh_within: timedelta | float | None = None,
    on_stale_callback: StaleCallback = None,
    dag_id: str | None = None,
    **dag_options: Any,
) -> Callable[[Callable[..., Any]], AssetDefinition]:
    """The function may take `self`, `context`, keys of the context, and other assets by name."""

    def decorate(function: Callable[..., Any]) -> AssetDefinition:
        own_name = name or function.__name__
        defined = AssetDefinition(
            own_name,
            uri,
            group=group,
            extra=extra,
            watchers=watchers,
            fresh_within=fresh_within,
            on_stale_callback=on_stale_callback,
        )
        functools.update_wrapper(defined, function, updated=())  # type: ignore[arg-type]
        defined.function = function
        with DAG(dag_id or function.__name__, schedule=schedule, **dag_options) as defined.dag:
            _AssetOperator(
                task_id=function.__name__,
                python_callable=function,
                inlets=_inlets(function, defined.dag),
                outlets=[defined],
                doc_md=function.__doc__,
            )
        return defined

    return decorate


def _inlets(function: Callable[..., Any], dag: DAG) -> list[Asset]:
    """The assets that the function's parameters name: from its module, or from its schedule."""
    visible = [*inspect.unwrap(function).__globals__.values(), *dag.timetable.assets()]
    known = {_parameter_name(value): value for value in visible if isinstance(value, Asset)}
    inlets = []
    for name in parameters_of(function).keywords:
        if name in known:
            inlets.append(known[name])
        elif name not in ("self", "context") and name not in dag.context_keys:
            remedy = suggest(name, [*known, *dag.context_keys], " Define or import that asset.")
            raise ArgumentError(f"{function.__name__}() takes {name!r}, an unknown asset.{remedy}")
    return inlets
