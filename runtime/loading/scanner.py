"""One look at a folder: what is in it now, and which files should be imported, and how."""

from __future__ import annotations

import asyncio
import contextlib
import os
from collections.abc import Collection
from dataclasses import dataclass

from msgspec.structs import replace

from runtime.airflow.versions import Verdict
from runtime.loading import tree
from runtime.loading.digests import Stamp
from runtime.loading.ignore import READINGS
from runtime.loading.messages import Facts, Survey, Surveyed
from runtime.loading.needs import Installed, Needs
from runtime.loading.parsers import ParserLost, Parsers
from runtime.loading.plans import ImportGraph, ImportPlan, make_plans
from runtime.settings import Settings

_BATCH = 250


@dataclass
class Snapshot:
    """A folder as one scan saw it, with the plan for importing each file."""

    root: str
    target: str  # Where the root leads, if it goes through a link.
    is_file: bool
    listing: tree.Listing
    stamps: dict[str, Stamp | None]
    digests: dict[str, str]
    plans: dict[str, ImportPlan]
    verdict: Verdict
    graph: ImportGraph
    needs: dict[str, Needs]


class FolderScanner:
    """Works off the loop, and reads a file's text again only once it has changed."""

    def __init__(self, path: str, settings: Settings, parsers: Parsers) -> None:
        self._path = path
        self._settings = settings
        self._parsers = parsers
        self._contents = tree.Contents()
        self._facts: dict[str, Facts] = {}
        self._surveyed: dict[str, str] = {}  # The digest that each file's facts are about.

    async def sweep(self, inputs: set[str], known: Collection[str]) -> Snapshot:
        """`inputs` are further files whose digests are wanted. `known` were DAG files so far."""
        done: set[str] = set()
        while True:
            snapshot, outdated = await asyncio.to_thread(self._look, inputs, known)
            # Each round follows imports one step further. None waits for a file to hold still.
            if not (paths := [path for path in outdated if path not in done]):
                return snapshot
            done.update(paths)
            for start in range(0, len(paths), _BATCH * 4):
                chunk = paths[start : start + _BATCH * 4]
                batches = (chunk[i : i + _BATCH] for i in range(0, len(chunk), _BATCH))
                await asyncio.gather(*map(self._survey, batches))
            self._surveyed.update((path, snapshot.digests[path]) for path in paths)

    def _look(self, inputs: set[str], known: Collection[str]) -> tuple[Snapshot, list[str]]:
        path = self._path
        is_file = os.path.isfile(path) or (path.endswith(".py") and not os.path.isdir(path))
        root = os.path.dirname(path) if is_file else path
        target = os.path.realpath(root)
        listing = tree.list_file(path) if is_file else tree.list_folder(path)
        # An archive that is half written has broken files, not none: its DAGs must go on.
        for error in listing.refused.copy():
            if inside := [file for file in known if os.path.dirname(file) == error.file]:
                listing.files |= dict.fromkeys(inside, READINGS)
                listing.refused.remove(error)
        graph = ImportGraph(root, listing.files, self._facts)
        stamps, digests = self._contents.look(inputs.union(graph.nodes))
        for gone in self._facts.keys() - graph.nodes.keys():
            del self._facts[gone]
            self._surveyed.pop(gone, None)
        if is_file and path in self._facts:
            self._facts[path] = replace(self._facts[path], must_run=True)  # It was asked for.
        plans, verdict = make_plans(graph, listing, self._settings.airflow)
        outdated = [file for file in graph.nodes if self._surveyed.get(file) != digests[file]]
        installed = Installed(root, graph)
        needs = {file: installed.needs_of(file, plan) for file, plan in plans.items()}
        self._parsers.tree.weights.update(installed.weights)
        snapshot = Snapshot(
            root, target, is_file, listing, stamps, digests, plans, verdict, graph, needs
        )
        return snapshot, outdated

    async def _survey(self, paths: list[str]) -> None:
        found: list[Facts | None] = [None] * len(paths)
        with contextlib.suppress(ParserLost, OSError):
            timeout = max(self._settings.import_timeout, 30)
            found = (await self._parsers.run(Survey(paths), Surveyed, timeout)).facts
        for path, facts in zip(paths, found, strict=True):
            # Running it will say what is wrong. Meanwhile it says what it did before, so that a
            # typing mistake does not change the folder's version.
            self._facts[path] = facts or replace(self._facts.get(path, Facts()), must_run=True)
