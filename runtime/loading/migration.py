"""What stands between a folder's Airflow files and running them."""

from __future__ import annotations

from collections.abc import Mapping

from msgspec import Struct, field

from runtime.airflow import Version, needs
from runtime.commands.load_report import LoadReport
from runtime.loading.imports import Import
from runtime.loading.no_dags import WithoutDags
from runtime.loading.scanner import Snapshot


class AirflowFile(Struct):
    """What one Airflow file needs in order to run here."""

    file: str
    loads: bool
    airflow: Version  # What it was loaded as.
    install: list[str]
    unsupported: list[str]  # Also what only a task imports, which fails only when it runs.
    warnings: list[str]


class Migration(Struct):
    """What a folder's Airflow files need in order to run here."""

    version: Version | None
    reason: str
    install: list[str]
    files: list[AirflowFile]


class Scanned(LoadReport):
    """The report of a single scan of a folder."""

    migration: Migration | None = None  # None if there is no Airflow file.
    without_dags: list[WithoutDags] = field(default_factory=list)


def migration_of(
    snapshot: Snapshot, imports: Mapping[str, Import], found: LoadReport
) -> Migration | None:
    """An import stops at its first error, so the rest is read from the files' text."""
    failed, graph, files = {error.file for error in found.errors}, snapshot.graph, []
    for path, latest in sorted(imports.items()):
        if version := latest.source.airflow:
            names = [name for file in graph.reach(path) for name in graph.facts(file).needs]
            install = needs.to_install([*names, latest.missing or ""])
            notes = install, needs.unsupported(names), latest.warnings
            files.append(AirflowFile(path, path not in failed, version, *notes))
    install = sorted({name for file in files for name in file.install})
    return Migration(*snapshot.verdict, install, files) if files else None
