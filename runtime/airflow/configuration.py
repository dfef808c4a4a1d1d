"""Airflow's `conf`, for files and providers to read. None of it changes how the runtime works.

A value comes from `AIRFLOW__SECTION__KEY`, then `airflow.cfg`, then the defaults.
"""

from __future__ import annotations

import configparser
import functools
import json
import os
import pkgutil
from collections.abc import Callable
from typing import Any

from runtime import airflow
from runtime.airflow.providers import ProvidersManager
from runtime.sdk.context import current_context
from runtime.sdk.exceptions import AirflowConfigException
from runtime.sdk.protocol import current_channel
from runtime.sdk.workloads import Source


def _source() -> Source:
    context = current_context.get(None)
    return context.session.workload.source if context else airflow.last_source


def dags_folder() -> str:
    return _source().root or os.path.dirname(_source().path)


def home() -> str:
    return os.environ.get("AIRFLOW_HOME") or os.path.dirname(dags_folder())


def default_timezone() -> str:
    return _source().timezone


def _base_url() -> str:
    return getattr(current_channel.get(None), "base_url", "") or "http://localhost:8080"


_DEFAULTS: dict[tuple[str, str], Callable[[], str]] = {
    ("api", "base_url"): _base_url,
    ("core", "dags_folder"): dags_folder,
    ("core", "default_timezone"): default_timezone,
    ("core", "multi_team"): lambda: "False",
    ("core", "plugins_folder"): lambda: airflow.plugins_folder(dags_folder()),
    ("email", "email_conn_id"): lambda: "smtp_default",
    ("email", "ssl_context"): lambda: "default",
    ("operators", "default_deferrable"): lambda: "False",
    ("webserver", "base_url"): _base_url,
}


@functools.cache
def _file(path: str) -> configparser.ConfigParser:
    parser = configparser.ConfigParser()
    parser.read(path, encoding="utf-8-sig")
    return parser


def _lookup(section: str, key: str) -> str | None:
    section, key = section.lower(), key.lower()
    value = os.environ.get(f"AIRFLOW__{section.replace('.', '_')}__{key}".upper())
    if value is None:
        path = os.environ.get("AIRFLOW_CONFIG") or os.path.join(home(), "airflow.cfg")
        value = _file(path).get(section, key, fallback=None)
    if value is not None:
        return os.path.expanduser(os.path.expandvars(value))
    if default := _DEFAULTS.get((section, key)):
        return default()
    return ProvidersManager().config_defaults.get((section, key))


def _boolean(text: str) -> bool:
    word = text.partition("#")[0].strip().lower()
    if word not in ("t", "true", "1", "f", "false", "0"):
        raise ValueError("write True or False")
    return word in ("t", "true", "1")


def _getter(convert: Callable[[str], Any], *, skips_empty: bool = False) -> Callable[..., Any]:
    def get(self: object, section: str, key: str, fallback: Any = ...) -> Any:
        text = _lookup(section, key)
        if skips_empty and not text:
            return None if fallback is ... else fallback
        if text is None and fallback is ...:
            raise AirflowConfigException(
                f"The Airflow setting [{section}] {key} has no value. Put it in airflow.cfg, "
                f"or set AIRFLOW__{section.upper()}__{key.upper()}."
            )
        try:
            return fallback if text is None else convert(text)
        except (ImportError, AttributeError, ValueError) as error:
            message = f"The Airflow setting [{section}] {key} has a wrong value: {error}."
            raise AirflowConfigException(message) from None

    return get


class Configuration:
    get = get_mandatory_value = _getter(str)
    getboolean = _getter(_boolean)
    getint = _getter(int)
    getfloat = _getter(float)
    getlist = _getter(lambda text: [item.strip() for item in text.split(",")])
    getjson = _getter(json.loads, skips_empty=True)
    getimport = _getter(pkgutil.resolve_name, skips_empty=True)

    def has_option(self, section: str, option: str) -> bool:
        return _lookup(section, option) is not None


conf = Configuration()


def pod_mutation_hook(pod: object) -> None:
    """Airflow's policy when `airflow_local_settings` has none: the pod stays as it is."""


def __getattr__(name: str) -> Any:
    """The constants of `airflow.settings`."""
    if name == "TIMEZONE":
        import pendulum

        return pendulum.timezone(default_timezone())
    if name in ("DAGS_FOLDER", "PLUGINS_FOLDER"):
        return conf.get("core", name)
    if name == "AIRFLOW_HOME":
        return home()
    raise AttributeError(name)
