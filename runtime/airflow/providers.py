"""What the installed provider packages declare, and the services of Airflow that they call."""

from __future__ import annotations

import functools
import logging
from collections.abc import Iterator
from contextlib import nullcontext
from typing import Any, ClassVar, NamedTuple

VERSION = "3.3.2"
"""What providers are told, whichever version the DAG files are for. It keeps them off the ORM."""

_GROUPS = ("", ".apache", ".atlassian", ".cncf", ".common", ".dbt", ".microsoft")
NAMESPACES = frozenset(f"airflow.providers{group}" for group in _GROUPS)
"""Packages that only hold providers."""

_STANDARD = "apache-airflow-providers-standard"


def package_of(module: str) -> str | None:
    """The top module of the provider that a dotted name is in."""
    parts = module.split(".")
    depth = 4 if ".".join(parts[:3]) in NAMESPACES else 3
    is_inside = module.startswith("airflow.providers.") and len(parts) >= depth
    return ".".join(parts[:depth]) if is_inside and parts[2] != "standard" else None


def distribution_of(package: str) -> str:
    return "apache-" + package.replace(".", "-").replace("_", "-")


class ProviderInfo(NamedTuple):
    """An installed provider, as it describes itself."""

    version: str
    data: dict[str, Any]


class HookInfo(NamedTuple):
    """The hook that a provider declares for a type of connection."""

    hook_class_name: str
    package_name: str


class DialectInfo(NamedTuple):
    """An SQL dialect that a provider declares."""

    name: str
    dialect_class_name: str
    provider_name: str


@functools.cache
def _installed() -> dict[str, ProviderInfo]:
    from importlib.metadata import entry_points

    found = {}
    for entry in entry_points(group="apache_airflow_provider"):
        assert entry.dist is not None
        name = entry.dist.name.replace("_", "-").lower()
        try:
            if name != _STANDARD:
                found[name] = ProviderInfo(entry.dist.version, entry.load()())
        except Exception as error:  # One broken provider must not take the others with it.
            logging.getLogger("runtime").warning("%s cannot be loaded: %r", name, error)
    return found


class ProvidersManager:
    """Tells what the installed providers declare."""

    @property
    def providers(self) -> dict[str, ProviderInfo]:
        return _installed()

    def _declared(self, kind: str) -> Iterator[tuple[str, Any]]:
        for package, provider in self.providers.items():
            yield from ((package, item) for item in provider.data.get(kind) or ())

    @property
    def hooks(self) -> dict[str, HookInfo]:
        """By connection type."""
        return {
            item["connection-type"]: HookInfo(item["hook-class-name"], package)
            for package, item in self._declared("connection-types")
        }

    @property
    def dialects(self) -> dict[str, DialectInfo]:
        return {
            item["dialect-type"]: DialectInfo(
                item["dialect-type"], item["dialect-class-name"], name
            )
            for name, item in self._declared("dialects")
        }

    @property
    def task_decorator_paths(self) -> dict[str, str]:
        return {item["name"]: item["class-name"] for _, item in self._declared("task-decorators")}

    @property
    def filesystem_module_names(self) -> list[str]:
        return [name for _, name in self._declared("filesystems")]

    def initialize_providers_queues(self) -> None:
        """Airflow must be told to read `queue_class_names`, which here is read when asked for."""

    @property
    def queue_class_names(self) -> list[str]:
        return sorted(name for _, name in self._declared("queues"))

    @property
    def config_defaults(self) -> dict[tuple[str, str], str | None]:
        return {
            (section, key): option.get("default")
            for provider in self.providers.values()
            for section, declared in (provider.data.get("config") or {}).items()
            for key, option in declared["options"].items()
        }


def _discard(*args: object, **kwargs: object) -> None:
    pass


class Stats:
    """As in an Airflow with no StatsD server: providers may count, and nothing is sent."""

    incr = decr = gauge = timing = staticmethod(_discard)

    @staticmethod
    def timer(*args: object, **kwargs: object) -> nullcontext[None]:
        return nullcontext()


class NoOpCollector:
    """As in an Airflow with no lineage reader: hooks may report, and nothing is kept."""

    add_input_asset = add_output_asset = create_asset = add_extra = staticmethod(_discard)
    add_input_dataset = add_output_dataset = create_dataset = staticmethod(_discard)
    collected_assets = collected_datasets = None
    has_collected = False
    _extra: ClassVar[dict[str, Any]] = {}  # Providers patch a collector that lacks it.


def get_hook_lineage_collector() -> NoOpCollector:
    return NoOpCollector()


class AirflowProviderDeprecationWarning(DeprecationWarning):
    """A provider is about to drop something."""


class RemovedInAirflow3Warning(DeprecationWarning):
    """Providers written for Airflow 2 warn with it."""
