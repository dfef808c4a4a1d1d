"""What the root does once, so that no template or worker of an Airflow file has to do it again."""

from __future__ import annotations

import functools
import importlib

MODULES = (
    "_strptime",
    "jinja2.ext",
    "pendulum",
    "runtime.airflow",
    "runtime.sdk.compiler",
    "runtime.sdk.decorators.groups",
    "runtime.sdk.decorators.tasks",
    "runtime.sdk.operators.bash",
    "runtime.sdk.operators.empty",
    "runtime.sdk.templating.lookups",
    "runtime.sdk.templating.macros",
    "runtime.sdk.templating.rendering",
)


@functools.cache
def warm_for_airflow() -> None:
    for name in MODULES:
        importlib.import_module(name)
