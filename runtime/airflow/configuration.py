"""Airflow's `conf`, for files and providers to read.

A value comes from `AIRFLOW__SECTION__KEY`, then `airflow.cfg`, then the defaults.
"""

from __future__ import annotations

import json
import pkgutil
from collections.abc import Callable
from contextlib import suppress
from datetime import timedelta
from typing import Any, NoReturn

from runtime import airflow
from runtime.airflow import options
from runtime.airflow.cfg import Cfg, boolean, converted, file_in
from runtime.airflow.indirect_options import indirect_value
from runtime.airflow.providers import ProvidersManager
from runtime.airflow.unsupported import refusal
from runtime.sdk.exceptions import AirflowConfigException
from runtime.sdk.model.context import current_context
from runtime.sdk.protocol import current_channel


def _cfg() -> Cfg:
    context = current_context.get(None)
    return Cfg(context.runtime.workload.source if context else airflow.last_source)


def default_timezone() -> str:
    return _cfg().timezone()


def _base_url() -> str:
    return getattr(current_channel.get(None), "base_url", "") or "http://localhost:8080"


_OURS: dict[options.Option, Callable[[], str]] = {
    ("api", "base_url"): _base_url,
    ("core", "dags_folder"): lambda: _cfg().dags_folder,
    ("core", "default_timezone"): default_timezone,
    ("core", "executor"): lambda: "LocalExecutor",
    ("core", "plugins_folder"): lambda: airflow.plugins_folder(_cfg().dags_folder),
}
"""Where Airflow's default would be untrue here."""


def _lookup(section: str, key: str) -> str | None:
    cfg, section, key = _cfg(), section.lower(), key.lower()
    if (value := cfg.get(section, key)) is not None:
        return value
    if value := indirect_value(cfg, section, key):
        return value
    newest = options.spellings(section, key)[0]
    if ours := _OURS.get(newest):
        return ours()
    if (value := options.default(section, key, cfg.version)) is not None:
        return value.replace("{AIRFLOW_HOME}", cfg.home)
    return ProvidersManager().config_defaults.get(newest)


def _getter(convert: Callable[[str], Any], *, skips_empty: bool = False) -> Callable[..., Any]:
    def get(self: object, section: str, key: str, fallback: Any = ..., **options: object) -> Any:
        """Airflow's further options are about its own warnings and teams."""
        text = _lookup(section, key)
        if skips_empty and not text:
            return None if fallback is ... else fallback
        if text is None and fallback is ...:
            raise AirflowConfigException(
                f"The Airflow setting [{section}] {key} has no value. Put it in airflow.cfg, "
                f"or set AIRFLOW__{section.upper()}__{key.upper()}."
            )
        return fallback if text is None else converted(section, key, text, convert)

    return get


def _typed(text: str) -> str | float:
    for convert in (int, float, boolean):
        with suppress(ValueError):
            return convert(text)
    return text


class Configuration:
    """Airflow's `conf`, read from the team's settings."""

    get = get_mandatory_value = _getter(str)
    getboolean = _getter(boolean)
    getint = _getter(int)
    getfloat = _getter(float)
    getjson = _getter(json.loads, skips_empty=True)
    getimport = _getter(pkgutil.resolve_name, skips_empty=True)
    gettimedelta = _getter(lambda text: timedelta(seconds=int(text)), skips_empty=True)

    def getlist(self, section: str, key: str, delimiter: str = ",", **options: Any) -> Any:
        text = self.get(section, key, **options)
        return [item.strip() for item in text.split(delimiter)] if isinstance(text, str) else text

    get_mandatory_list_value = getlist

    def has_option(self, section: str, option: str, **options: object) -> bool:
        return _lookup(section, option) is not None

    def has_section(self, section: str) -> bool:
        return self.getsection(section) is not None

    def getsection(self, section: str, **unused: object) -> dict[str, str | float] | None:
        """As in Airflow, text that reads as a number or a truth value becomes one."""
        names = options.section_names(section.lower())
        known = (*options.with_defaults(), *ProvidersManager().config_defaults)
        keys = _cfg().keys(names[0]) | {key for name, key in known if name in names}
        texts = {key: _lookup(section, key) for key in sorted(keys)}
        return {key: _typed(text) for key, text in texts.items() if text is not None} or None

    def __getattr__(self, name: str) -> NoReturn:
        raise AttributeError(refusal(f"conf.{name}", "Read one setting, or use conf.getsection."))


conf = Configuration()


def get_airflow_home() -> str:
    return _cfg().home


def pod_mutation_hook(pod: object) -> None:
    """Shows a pod to the policy of the running task's deployment, if that has one."""
    context = current_context.get(None)
    policies = None if context is None else vars(context.runtime.dag).get("policies")
    if policies and (hook := policies.get("pod_mutation_hook")):
        hook(pod)


def __getattr__(name: str) -> Any:
    """The constants of `airflow.settings`, and Airflow 2's functions that stand for `conf`."""
    if name == "TIMEZONE":
        import pendulum

        return pendulum.timezone(default_timezone())
    if name in ("DAGS_FOLDER", "PLUGINS_FOLDER"):
        return conf.get("core", name)
    if name == "AIRFLOW_HOME":
        return get_airflow_home()
    if name == "AIRFLOW_CONFIG":
        return file_in(get_airflow_home())
    if name in ("get", "getboolean", "getfloat", "getint", "getsection", "has_option"):
        return getattr(conf, name)
    raise AttributeError(name)
