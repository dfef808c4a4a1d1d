"""Imports what an Airflow deployment keeps beside its DAGs, and applies it to a file's DAGs.

The modules are imported as helpers are, so a version stores them, and each later import of that
version runs the same policies and plugins.
"""

from __future__ import annotations

import os
import warnings
from collections.abc import Iterable, Iterator
from contextlib import suppress
from functools import partial
from operator import attrgetter
from pathlib import Path
from types import ModuleType
from typing import TYPE_CHECKING, Any

from runtime import airflow
from runtime.airflow import not_followed
from runtime.airflow.cfg import LOCAL_SETTINGS, Cfg, converted
from runtime.loading import modules
from runtime.loading.module_set import ModuleSet, is_hosts, is_ours
from runtime.loading.stored_files import StoredFiles
from runtime.sdk.exceptions import AirflowConfigException
from runtime.sdk.workloads import Source

if TYPE_CHECKING:
    from email.message import EmailMessage

    from runtime.airflow.plugins import AirflowPlugin
    from runtime.sdk.decorators.dags import DAG
    from runtime.sdk.model.task_runtime import XComBackend

_SIGNS = (b"macros", b"listeners", b"operator_extra_links", b"on_load")
"""A plugin's file has one of these words if it must be imported unasked."""

_STORED_PLUGINS = "../plugins/"
_CALL = compile("call()", "<policies>", "exec")


def places_to_watch(source: Source) -> list[str]:
    """Where a new file would change the DAGs, though their import opened nothing there."""
    return [local_settings_file(source.folder), airflow.plugins_folder(source.folder)]


def local_settings_file(root: str) -> str:
    return os.path.join(airflow.config_folder(root), f"{LOCAL_SETTINGS}.py")


def plugin_modules(source: Source, stored: StoredFiles) -> list[str]:
    """Only those that act on DAGs unasked: the rest is imported by whoever uses it."""
    if source.is_stored:
        return _that_act(_stored_plugins(stored))
    return live_plugin_modules(source.folder)


def live_plugin_modules(root: str) -> list[str]:
    return _that_act(_live_plugins(root))


def _that_act(texts: Iterable[tuple[str, bytes]]) -> list[str]:
    return airflow.installed_plugins() + sorted(
        place.removesuffix(".py").removesuffix("/__init__").replace("/", ".")
        for place, text in texts
        if b"AirflowPlugin" in text and any(sign in text for sign in _SIGNS)
    )


def _stored_plugins(stored: StoredFiles) -> Iterator[tuple[str, bytes]]:
    for place, text in stored.modules.items():
        if place.startswith(_STORED_PLUGINS):
            yield place.removeprefix(_STORED_PLUGINS), text


def _live_plugins(root: str) -> Iterator[tuple[str, bytes]]:
    folder = Path(airflow.plugins_folder(root))
    for parent, below, names in os.walk(folder, followlinks=True):
        below[:] = [name for name in below if "." not in name]
        for file in (Path(parent, name) for name in names if name.endswith(".py")):
            with suppress(OSError):
                yield file.relative_to(folder).as_posix(), file.read_bytes()


def _send_alert(message: EmailMessage) -> None:
    from runtime.airflow import mail

    mail.send_alert(message)


class AirflowHome:
    """Owns the policies and plugins of one import. Make it before the DAG file is imported."""

    def __init__(
        self, source: Source, owner: ModuleSet, stored: StoredFiles, plugins: Iterable[str]
    ) -> None:
        from runtime.airflow.plugins import Plugins
        from runtime.airflow.policies import Policies

        self._source, self._owner = source, owner
        owner.enter()
        self._policies = Policies(self._local_settings(stored))
        self._plugins = Plugins(self._load_plugins(plugins))
        for event in self._plugins.never_called():
            self._warn(f"A plugin listens to {event}, which is never called.")

    def admit(self, dags: list[DAG]) -> tuple[list[DAG], dict[str, str]]:
        """The DAGs that no policy leaves out and, by id, why any of those is refused."""
        from runtime.airflow import policies

        cfg = Cfg(self._source)
        if dags and (problems := list(not_followed.refusals(cfg, self._policies))):
            raise AirflowConfigException(" ".join(problems))
        kept, refusals = [], {}
        for dag in dags:
            dag.xcom_backend = self._xcom_backend(cfg)
            dag.send_alert = _send_alert
            try:
                with policies.reaching_each_index(dag):
                    self._apply(dag)
            except policies.AirflowClusterPolicySkipDag:
                continue
            except policies.AirflowClusterPolicyViolation as error:
                refusals[dag.dag_id] = f"A cluster policy refuses DAG {dag.dag_id!r}: {error}"
            kept.append(dag)
        return kept, refusals

    def _apply(self, dag: DAG) -> None:
        from runtime.airflow import priorities

        if "policies" in vars(dag):
            return  # Files that share a helper share its DAGs.
        if self._policies.get("dag_policy") or self._policies.get("task_policy"):
            # As a module is run, so that a policy that looks at the time is noticed.
            self._owner.execute(_CALL, {"call": partial(self._policies.apply, dag)})
        for task in filter(priorities.has_strategy, dag.tasks):
            self._owner.execute(_CALL, {"call": partial(priorities.apply, task, self._resolve)})
        self._plugins.apply(dag)
        vars(dag)["policies"] = self._policies

    def _xcom_backend(self, cfg: Cfg) -> XComBackend | None:
        path = cfg.get("core", "xcom_backend")
        if not path or (path.startswith("airflow.") and path.endswith(".BaseXCom")):
            return None
        from runtime.airflow.xcom_backends import Converter

        return converted("core", "xcom_backend", path, lambda path: Converter(self._resolve(path)))

    def _local_settings(self, stored: StoredFiles) -> ModuleType | None:
        if not is_hosts(LOCAL_SETTINGS):
            spec = self._owner.find(LOCAL_SETTINGS, None) or modules.find_after_path(LOCAL_SETTINGS)
            if spec is None:
                return None
            is_newer = is_ours(spec) and stored.module_at(spec.origin or "") is None
            if is_newer and self._source.is_stored:
                return None  # The version was made before there were policies.
        return self._owner.import_module(LOCAL_SETTINGS)

    def _load_plugins(self, paths: Iterable[str]) -> list[AirflowPlugin]:
        """As in Airflow, a broken plugin stops no DAG. A template that needs it fails."""
        from runtime.airflow.plugins import declared_in

        loaded: dict[type, AirflowPlugin] = {}
        for path in paths:
            module, _, name = path.partition(":")
            try:
                found = self._owner.import_module(module)
                for cls in declared_in(attrgetter(name)(found) if name else found):
                    if cls not in loaded:
                        (plugin := cls()).on_load()
                        loaded[cls] = plugin
            except Exception as error:
                self._warn(f"The plugin {path} could not be imported: {error!r}.")
        return list(loaded.values())

    def _resolve(self, path: str) -> Any:
        module, _, name = path.rpartition(".")
        return getattr(self._owner.import_module(module), name)

    def _warn(self, message: str) -> None:
        warnings.warn_explicit(message, UserWarning, self._source.path, 1)
