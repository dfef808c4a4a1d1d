"""Small parts of Airflow's insides that providers use as they are imported, built or run."""

from __future__ import annotations

import functools
import importlib
import json
import os
import pkgutil
import secrets
import string
import subprocess
import sys
from collections.abc import Mapping, Sequence
from datetime import date, datetime
from decimal import Decimal
from pathlib import Path
from types import ModuleType
from typing import Any

WEB_COLORS = {"LIGHTBLUE": "#4d9de0", "LIGHTORANGE": "#FF9933"}
DEFAULT_QUEUE = "default"


class AirflowBaseView:
    """A plugin's page. Databricks makes one as it is imported, and nothing serves it."""


class CommandPart:
    """A command or option for Airflow's CLI. Executors declare some on import, and none is run."""

    def __init__(self, *args: object, **options: object) -> None:
        vars(self).update(options)


class _Modules(dict[str, Any]):
    """Holds the names of modules, and imports one when it is asked for."""

    def __getitem__(self, key: str) -> ModuleType:
        return importlib.import_module(super().__getitem__(key))


SERIALIZERS = _Modules(pickle="pickle", dill="dill", cloudpickle="cloudpickle")


class AirflowJsonEncoder(json.JSONEncoder):
    """Writes any value, for people to read."""

    def default(self, o: Any) -> Any:
        from runtime.airflow.timezone import convert_to_utc

        if isinstance(o, datetime) and o.utcoffset() is None:
            o = convert_to_utc(o)
        if isinstance(o, date):
            return o.isoformat()
        if isinstance(o, Decimal):
            return int(o) if o.is_finite() and o == o.to_integral_value() else float(o)
        if isinstance(o, bytes):
            return o.decode(errors="backslashreplace")
        if isinstance(o, set | frozenset):
            return list(o)
        return o.tolist() if hasattr(o, "tolist") else repr(o)


def prepare_virtualenv(
    venv_directory: str,
    python_bin: str,
    system_site_packages: bool,
    requirements: Sequence[str] | None = None,
    requirements_file_path: str | None = None,
    pip_install_options: Sequence[str] | None = None,
    index_urls: Sequence[str] | None = None,
) -> str:
    """Makes or updates the environment, and returns its Python."""
    from runtime.sdk.operators.virtualenv import make_virtualenv

    if requirements is not None and requirements_file_path is not None:
        raise ValueError("Give requirements or requirements_file_path, not both.")
    wanted = ["-r", requirements_file_path] if requirements_file_path else requirements
    options, environment = [*(pip_install_options or ())], dict(os.environ)
    if index_urls:
        for tool in ("PIP", "UV"):  # In the environment, where `ps` does not show their passwords.
            environment[f"{tool}_INDEX_URL"] = index_urls[0]
            environment[f"{tool}_EXTRA_INDEX_URL"] = " ".join(index_urls[1:])
    elif index_urls is not None:
        options.append("--no-index")
    return make_virtualenv(
        Path(venv_directory),
        python_bin,
        system_site_packages=system_site_packages,
        install=[*options, *wanted] if wanted else [],
        run=lambda command, purpose: subprocess.run(command, env=environment, check=True),
    )


def get_attr_renderer() -> dict[str, Any]:
    """The languages that Airflow's pages can colour, of which providers choose one."""
    return {}


def get_random_string(length: int = 8, choices: str = string.ascii_letters + string.digits) -> str:
    return "".join(secrets.choice(choices) for _ in range(length))


def add_deprecated_classes(
    module_imports: Mapping[str, Mapping[str, str]], package: str, **wording: object
) -> None:
    """Keeps old paths working. Each module of the package lists its names and their new paths."""
    for name, moved in module_imports.items():
        path = package if name == package else f"{package}.{name}"
        module = sys.modules.setdefault(path, ModuleType(path))
        vars(module)["__getattr__"] = functools.partial(_moved, moved)


def _moved(moved: Mapping[str, str], name: str) -> Any:
    if name in moved:
        return pkgutil.resolve_name(moved[name])
    if "*" in moved and not name.startswith("__"):
        return getattr(importlib.import_module(moved["*"]), name)
    raise AttributeError(name)
