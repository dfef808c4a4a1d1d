"""Finds the DAGs that a folder left behind when it came to be served from another path."""

from __future__ import annotations

import os
from collections.abc import Collection, Iterator, Mapping

from runtime.commands.load_report import LoadReport


def left_behind(
    stored: Mapping[str, Mapping[str, str]],
    reports: Collection[LoadReport],
    ids: Collection[str],
    local: Collection[str],
) -> Iterator[LoadReport]:
    """For each old path, the report that retires what is left there. It blocks.

    `stored` has the file of each DAG by origin, as it stood before the folders of `reports` were
    loaded, and `ids` are their DAGs. A path is old if one of its DAGs has moved here, or it is
    gone and among the `local` ones, which were loaded on this machine. Any other may well be
    served by another process.
    """
    origins = [report.origin for report in reports]
    broken = {
        os.path.relpath(error.file, report.origin) for report in reports for error in report.errors
    }
    for origin, files in stored.items():
        # Serving one file or subfolder says nothing about the rest.
        if not os.path.isabs(origin) or any(f"{o}/".startswith(f"{origin}/") for o in origins):
            continue
        if not files.keys().isdisjoint(ids) or (origin in local and not os.path.exists(origin)):
            kept = {file for file in files.values() if os.path.relpath(file, origin) in broken}
            yield LoadReport(origin, files=sorted(kept))
