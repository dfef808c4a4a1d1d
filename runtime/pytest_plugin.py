"""The pytest plugin: `import airflow` gives ours, and the fixture `sandbox`.

Every pytest in the environment loads it, so it imports nothing until a test imports `airflow`.
"""

from __future__ import annotations

import importlib
import os
import sys
from collections.abc import Iterator, Sequence
from importlib.machinery import ModuleSpec, PathFinder
from types import ModuleType
from typing import TYPE_CHECKING, Any

import pytest

if TYPE_CHECKING:
    from runtime.testing import Sandbox

CHOICES = ("auto", "2", "3", "off")
_HELP = "Which Airflow's defaults `import airflow` has: auto, 2 or 3. With off it is left alone."


def pytest_addoption(parser: pytest.Parser) -> None:
    parser.getgroup("runtime").addoption("--runtime-airflow", choices=CHOICES, help=_HELP)
    parser.addini("runtime_airflow", _HELP, default="auto")
    parser.addini("runtime_dags", "The DAG folder, from the root directory. By default dags.")


@pytest.hookimpl(tryfirst=True)
def pytest_load_initial_conftests(early_config: pytest.Config) -> None:
    given = early_config.known_args_namespace.runtime_airflow
    choice = str(given or early_config.getini("runtime_airflow")).strip().lower()
    if choice not in CHOICES:
        raise pytest.UsageError(f"runtime_airflow is {choice!r}. Write auto, 2, 3 or off.")
    if choice != "off":
        early_config.pluginmanager.register(_FirstImport(early_config, choice), "runtime-airflow")


@pytest.fixture
def sandbox() -> Iterator[Sandbox]:
    """An empty store for this test alone, and the means to run DAGs on it."""
    from runtime.local.scratch import empty_scratch
    from runtime.testing import Sandbox

    with empty_scratch() as store:
        yield Sandbox(store)


class _FirstImport:
    """Waits for the first `import airflow`, and afterwards says what that gave."""

    def __init__(self, config: pytest.Config, choice: str) -> None:
        self._config, self._choice = config, choice
        self._notes: list[str] = []
        if "airflow" in sys.modules and _is_apaches(sys.modules["airflow"].__spec__):
            self._notes.append(
                "runtime: these tests used Apache Airflow, which was imported before this plugin. "
                "Turn off what imports it with -p no:NAME, or pass --runtime-airflow=off."
            )
        sys.meta_path.insert(0, self)
        config.add_cleanup(self._stop_waiting)

    def find_spec(
        self, name: str, path: Sequence[str] | None = None, target: ModuleType | None = None
    ) -> ModuleSpec | None:
        if name != "airflow":
            return None
        other = PathFinder.find_spec(name)
        if other and other.origin and not _is_apaches(other):
            return None  # The project's own module of that name.
        return ModuleSpec(name, self, loader_state=other)  # type: ignore[arg-type]

    def create_module(self, spec: ModuleSpec) -> None:
        return None

    def exec_module(self, module: ModuleType) -> None:
        """Python hands the importer whatever is in `sys.modules` afterwards."""
        from runtime.local import project

        self._stop_waiting()
        del sys.modules["airflow"]
        root = self._config.rootpath
        if root.name in ("test", "tests"):  # With no ini file, the root is where the tests are.
            root = root.parent
        folder = self._config.getini("runtime_dags")
        version: Any = None if self._choice == "auto" else int(self._choice)
        found = project.find(str(root), folder and str(self._config.rootpath / folder), version)
        project.activate(found)
        importlib.import_module("airflow")
        assert module.__spec__
        if _is_apaches(hidden := module.__spec__.loader_state):
            self._notes.append(
                "runtime: `import airflow` gave runtime's names, and not the Apache Airflow in "
                f"{os.path.dirname(hidden.origin)}. Pass --runtime-airflow=off to test on that."
            )
        if os.path.isdir(found.folder) and found.verdict.version is None:
            self._notes.append(
                f"runtime: the version of Airflow is not known, since {found.verdict.reason}. "
                "Set runtime_airflow to 2 or 3."
            )

    def _stop_waiting(self) -> None:
        if self in sys.meta_path:
            sys.meta_path.remove(self)

    def pytest_sessionfinish(self) -> None:
        getattr(self._config, "workeroutput", {})["runtime"] = self._notes

    @pytest.hookimpl(optionalhook=True)
    def pytest_testnodedown(self, node: Any) -> None:
        """Under xdist only the workers import anything, and only this process prints."""
        self._notes += getattr(node, "workeroutput", {}).get("runtime", ())

    def pytest_unconfigure(self) -> None:
        """The one hook that is also called when a conftest fails, or with --no-summary."""
        for note in dict.fromkeys(() if hasattr(self._config, "workeroutput") else self._notes):
            print(note, file=sys.stderr)


def _is_apaches(spec: ModuleSpec | None) -> bool:
    folders = (spec.submodule_search_locations or ()) if spec and spec.origin else ()
    return any(os.path.isfile(os.path.join(folder, "configuration.py")) for folder in folders)
