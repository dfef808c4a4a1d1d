"""Which folder and which Airflow the code of a test or a script belongs to."""

from __future__ import annotations

import functools
import logging
import os
import sys
from pathlib import Path

from runtime import airflow
from runtime.airflow import Version
from runtime.airflow.cfg import Cfg
from runtime.airflow.versions import Verdict
from runtime.loading import modules, survey, tree
from runtime.loading.digests import Stamp, stamp_of
from runtime.loading.messages import Facts
from runtime.loading.plans import ImportGraph, ImportPlan, make_plans
from runtime.sdk.location import author_frame
from runtime.sdk.protocol import Channel
from runtime.sdk.support import outside
from runtime.sdk.support.semantics import NATIVE, Semantics, current_semantics
from runtime.sdk.workloads import Source
from runtime.settings import Settings

DAGS = "dags"


class Project:
    """Owns a DAG folder's settings, and what the text of its files says about each of them."""

    def __init__(self, folder: str, settings: Settings, *, only: str | None = None) -> None:
        """With `only`, the folder is just where that file lies, and the rest of it is not read."""
        self.folder, self.settings, self._only = os.path.abspath(folder), settings, only

    @functools.cached_property
    def _plans(self) -> tuple[dict[str, ImportPlan], Verdict]:
        """As the scheduler makes them, so that a test sees the version that production will."""
        listing = tree.list_file(self._only) if self._only else tree.list_folder(self.folder)
        facts: dict[str, Facts] = {}
        while True:
            graph = ImportGraph(self.folder, listing.files, facts)
            if not (unread := graph.nodes.keys() - facts.keys()):
                return make_plans(graph, listing, self.settings.airflow)
            facts |= {path: facts_of(path) for path in unread}

    @property
    def verdict(self) -> Verdict:
        if self.settings.airflow:
            return Verdict(self.settings.airflow, "as set")
        return self._plans[1]

    def source(self, path: str = "") -> Source:
        """For any file: one of the folder's, a test's or a library's."""
        version: Version | None = None
        if not self._is_native(path):
            version = self.verdict.version or (2 if facts_of(path).signs.keys() == {2} else 3)
        return Source(path, self.folder, airflow=version, timezone=self.settings.default_timezone)

    def _is_native(self, path: str) -> bool:
        imports = [f"{name}." for name in facts_of(path).imports]
        if any(name.startswith("airflow.") for name in imports):
            return False
        if plan := self._plans[0].get(path):
            return plan.is_airflow is False
        return any(name.startswith("runtime.sdk.") for name in imports)

    def holding(self, path: str) -> Project:
        """The project of a DAG file or folder, which may be another than this one."""
        return self if Path(path).is_relative_to(self.folder) else around(path, self.settings)

    def make_importable(self, source: Source) -> None:
        sys.path += [folder for folder in modules.folders_of(source) if folder not in sys.path]


def facts_of(path: str) -> Facts:
    return _facts(path, stamp_of(path))


@functools.cache
def _facts(path: str, stamp: Stamp | None) -> Facts:
    return survey.facts_of(path) or Facts(must_run=True)


def settings_in(root: str, version: Version | None = None) -> Settings:
    return Settings.load({"airflow": version}, Path(root, "runtime.toml"))


def find(root: str, folder: str | None = None, version: Version | None = None) -> Project:
    """The project of a repository. Airflow's own settings say where its DAGs are, if they can."""
    usual = os.path.join(root, DAGS)
    cfg = Cfg(Source("", usual))
    places = (cfg.get("core", "dags_folder"), os.path.join(cfg.home, DAGS))
    found = next((place for place in places if place and os.path.isdir(place)), usual)
    return Project(folder or found, settings_in(root, version))


def around(path: str, settings: Settings | None = None) -> Project:
    """The project of a DAG file or folder: the nearest folder named `dags`, or else its own."""
    place = Path(os.path.abspath(path))
    own = place if place.is_dir() else place.parent
    folder = next((each for each in (own, *own.parents) if each.name == DAGS), own)
    only = str(place) if folder.name != DAGS and place != own else None
    return Project(str(folder), settings or settings_in(os.getcwd()), only=only)


active: Project | None = None
"""Set once this process is known to be a test or a script, and no part of a deployment."""


def current() -> Project:
    """Where none is active, that of the DAG which this process loaded last."""
    if active is None and (source := airflow.last_source).folder:
        settings = Settings(airflow=source.airflow, default_timezone=source.timezone)
        return Project(source.folder, settings)
    return active or find(os.getcwd())


def activate(project: Project) -> None:
    """From now on `airflow` is ours, and its names work with no task running."""
    global active
    active = project
    source = Source("", project.folder, airflow=3, timezone=project.settings.default_timezone)
    airflow.install(source)
    project.make_importable(source)
    current_semantics.outside = _semantics_of_caller
    outside.test_channel = _channel
    root = logging.getLogger()
    if root.level == logging.WARNING:  # As Airflow does. Tests read such records with `caplog`.
        root.setLevel(logging.INFO)


def _semantics_of_caller() -> Semantics:
    assert active is not None
    return _semantics(active, author_frame().f_code.co_filename, _airflow_settings())


def _airflow_settings() -> tuple[tuple[str, str], ...]:
    """Tests change them as they go."""
    return tuple((name, os.environ[name]) for name in os.environ if name.startswith("AIRFLOW__"))


@functools.lru_cache(maxsize=1024)
def _semantics(project: Project, file: str, settings: object) -> Semantics:
    path = os.path.abspath(file)
    source = (project.holding(path) if DAGS in Path(path).parts[:-1] else project).source(path)
    return airflow.semantics_for(source) if source.airflow else NATIVE


def _channel() -> Channel:
    from runtime.local.channel import LocalChannel

    return LocalChannel(_semantics_of_caller())
