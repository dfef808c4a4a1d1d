"""One import of one file in a parser, and a record of everything that its result rests on."""

from __future__ import annotations

import asyncio
import os
import re
from collections.abc import Callable, Iterable
from typing import Any, cast

import msgspec
from msgspec.structs import replace

from runtime.airflow import plugins_folder
from runtime.airflow.not_followed import installed_policies
from runtime.airflow.versions import refusal
from runtime.commands import versions
from runtime.commands.load_report import FoundDag, LoadError
from runtime.loading.archives import archive_of
from runtime.loading.capture import Captured, Capturer
from runtime.loading.dag_owners import Result
from runtime.loading.digests import content_of, digest, kind_of, revision_of
from runtime.loading.earlier_imports import EarlierImport
from runtime.loading.failures import describe_failure, is_inside, locate
from runtime.loading.messages import Parse, Parsed
from runtime.loading.modules import read_source
from runtime.loading.parsers import ParserLost, Parsers
from runtime.loading.scanner import Snapshot
from runtime.loading.warm_tree import Server, Want
from runtime.sdk.protocol import (
    Channel,
    GetConnection,
    GetVariable,
    Notice,
    ReadTables,
    Request,
    RequestFailed,
    Secret,
    SetVariable,
)
from runtime.sdk.support.semantics import Semantics
from runtime.sdk.workloads import Source
from runtime.settings import Settings

_TRIES = 3  # A file that never holds still is taken as it is.
_QUICK = 0.05


class Import:
    """Owns one import of one file, and what its result rests on."""

    def __init__(
        self,
        path: str,
        snapshot: Snapshot,
        settings: Settings,
        channel_for: Callable[[Semantics], Channel],
        *,
        is_one_of_many: bool = False,
        keeps_output: bool = False,
        was_swaying: bool = False,
    ) -> None:
        self.plan = snapshot.plans[path]
        self.files = {file: snapshot.digests[file] for file in (path, *self.plan.helpers)}
        """The digest of each file and folder that the result rests on."""
        self.values: dict[tuple[str, str], str] = {}
        """The same for variables and connections, by kind and name."""
        self.may_pass_next_time = False
        """It met a fault of ours, such as the database being away."""
        self.warnings: list[str] = []
        self.missing: str | None = None
        """The module whose absence made it fail."""
        self.made_nothing = False
        self.output = ""
        """With `keeps_output`, what it printed if it made no DAG."""
        self._keeps_output = keeps_output
        self._plain_helpers: frozenset[str] = frozenset()  # It ran them, and they have no DAG.
        self.source = Source(path, snapshot.root, timezone=settings.default_timezone)
        self._may_share = is_one_of_many and not any(
            snapshot.graph.facts(file).may_patch or archive_of(file) for file in self.files
        )
        self._needs = snapshot.needs[path]
        self.libraries = self._needs.sure if was_swaying else self._needs.likely
        """Those that are imported for it beforehand, if they can be shared."""
        self.may_sway_libraries = was_swaying
        self._seconds = 0.0
        self._target = snapshot.target
        self._asked: dict[tuple[str, str], GetVariable | GetConnection] = {}
        self._is_repeatable = True  # To ask its questions again is all that a restart must do.
        self._parsed: Parsed | None = None
        self._is_alone = snapshot.is_file
        self._written: set[str] = set()
        self._queried: set[str] = set()  # The words of its queries, the tables' names among them.
        self._settings = settings
        self._channel_for = channel_for

    def is_outdated(self, snapshot: Snapshot) -> bool:
        now = snapshot.digests
        changed = any(now.get(file, then) != then for file, then in self.files.items())
        return changed or snapshot.plans[self.source.path] != self.plan

    def depends_on(self, kind: str, name: str) -> bool:
        is_read = (kind, name) in self.values or kind in self._queried
        return is_read and not (kind == "variable" and name in self._written)

    async def run(self, parsers: Parsers, capturer: Capturer) -> Result:
        path, root = self.source.path, self.source.root
        try:
            for _ in range(_TRIES):
                parsed = await self._parse(parsers, bool(self.plan.is_airflow))
                if parsed.is_airflow:
                    parsed = await self._parse(parsers, True)
                if (captured := await self._capture(parsed, capturer)).is_whole:
                    break
        except ParserLost as lost:
            await self._watch_too(file for file, _ in lost.frames if self._is_in_folders(file))
            return Result(error=locate(str(lost), lost.frames, path, root))
        except OSError as error:
            self.may_pass_next_time = True
            return Result(error=LoadError(path, f"The file could not be parsed: {error}."))
        return await self._conclude(parsed, captured)

    def follow(self, importer: Import) -> Result | None:
        """In place of `run`, if the import of another file has shown that this one has no DAG."""
        is_current = self.files.items() <= importer.files.items()
        if not (is_current and self.source.path in importer._plain_helpers):
            return None
        self.files |= {f: seen for f, seen in importer.files.items() if f != importer.source.path}
        self.values, self._queried = importer.values, importer._queried
        self._written = importer._written
        version = self.plan.version if self.plan.is_airflow else None
        self.source = replace(self.source, airflow=version)
        return Result()

    async def recall(
        self, earlier: EarlierImport, snapshot: Snapshot, installation: str, capturer: Capturer
    ) -> Result | None:
        """In place of `run`: the earlier result, unless something that it rests on has changed."""
        self.source = replace(
            self.source, airflow=self.plan.version if earlier.is_airflow else None
        )
        self.files |= {file: snapshot.digests[file] for file in earlier.files}
        try:
            for request in earlier.asked:
                await self.ask(request)
            has_text = bool(earlier.parsed.dags)
            text = await asyncio.to_thread(read_source, self.source.path) if has_text else ""
        except (RequestFailed, OSError, SyntaxError, ValueError):
            return None
        parsed = replace(earlier.parsed, text=text, reads=dict(self.files))
        if self._basis(parsed, installation) != earlier.basis:
            return None
        if parsed.probed != await asyncio.to_thread(lambda: {p: kind_of(p) for p in parsed.probed}):
            return None
        if not (captured := await self._capture(parsed, capturer)).is_whole:
            return None
        self.libraries, self._seconds = earlier.libraries, parsed.seconds
        self.may_sway_libraries = parsed.may_sway_libraries
        return await self._conclude(parsed, captured)

    def take_record(self, installation: str) -> EarlierImport | None:
        """What `recall` needs after a restart, if it could do without `run`."""
        parsed, self._parsed = self._parsed, None
        if not parsed or parsed.has_asked_outside:
            return None
        if not self._is_repeatable or self.may_pass_next_time:
            return None
        return EarlierImport(
            self._basis(parsed, installation),
            list(self.files),
            list(self._asked.values()),
            bool(self.source.airflow),
            tuple(self.libraries),
            replace(parsed, text="", reads={}),
        )

    def _basis(self, parsed: Parsed, installation: str) -> str:
        plan = sorted(self.plan.helpers), self.plan[1:]
        settings = self._settings.default_timezone, self._settings.max_tasks
        inputs = sorted(self.files.items()), sorted(self.values.items()), self._target
        text = parsed.text if parsed.dags else ""
        return versions.digest(ascii((installation, plan, settings, inputs, text)).encode())

    async def _conclude(self, parsed: Parsed, captured: Captured) -> Result:
        path, root = self.source.path, self.source.root
        self.files |= parsed.reads
        self.warnings, self.missing = parsed.warnings, parsed.missing
        self.made_nothing, self.output = parsed.output is not None, parsed.output or ""
        if parsed.missing:
            folders = root, plugins_folder(root), os.path.dirname(path)
            stems = [os.path.join(folder, *parsed.missing.split(".")) for folder in folders]
            await self._watch_too(stem + end for stem in stems for end in (".py", "/__init__.py"))
        if captured.broken:
            return Result(error=describe_failure(captured.broken, path, root))
        is_airflows = self.source.airflow and parsed.dags
        if is_airflows and (problem := await asyncio.to_thread(installed_policies)):
            return Result(error=LoadError(path, problem))
        if parsed.error:
            return Result(error=parsed.error)
        self._parsed = parsed if captured.is_whole else None
        self._plain_helpers = frozenset(parsed.modules if parsed.helpers_are_plain else ())
        return self._result(parsed, captured)

    def _is_in_folders(self, file: str) -> bool:
        root = self.source.root
        return is_inside(file, root) or is_inside(file, plugins_folder(root))

    async def _watch_too(self, files: Iterable[str]) -> None:
        """For helpers that a failed import needs, though the text does not name them."""
        found = await asyncio.to_thread(lambda: {file: content_of(file) for file in files})
        self.files = found | self.files

    async def _capture(self, parsed: Parsed, capturer: Capturer) -> Captured:
        has_files = self.plan.helpers or parsed.modules or parsed.opened or parsed.templates
        if not (parsed.dags and (has_files or archive_of(self.source.path))):
            return Captured("", {}, is_whole=True)
        seen = self.files | parsed.reads
        return await asyncio.to_thread(
            capturer.capture, self.source, parsed, self.plan.helpers, seen
        )

    async def _parse(self, parsers: Parsers, as_airflow: bool) -> Parsed:
        self.source = replace(self.source, airflow=self.plan.version if as_airflow else None)
        server = await parsers.server_for(self.source, self.libraries)
        if server.names:
            self._may_share = False  # Nothing would show what a file has done to a library.
        job = Parse(
            self.source,
            max_tasks=self._settings.max_tasks,
            now=self._channel_for(self.source.semantics).now(),
            may_be_airflow=self.plan.is_airflow is None,
            only_through=None if as_airflow else self.plan.only_through,
            may_share=self._may_share,
            keeps_output=self._keeps_output,
        )
        channel, parsed = cast(Channel, self), None  # It only asks and tells.
        try:
            parsed = await parsers.run(job, Parsed, self._settings.import_timeout, server, channel)
        except ParserLost as lost:
            if lost.has_timed_out or not server.names:
                raise
        if parsed is None or (parsed.error and self._may_be_to_blame(server, parsed)):
            self._may_share, self.libraries = False, ()  # Only a fresh process may find it broken.
            return await self._parse(parsers, as_airflow)
        self.may_sway_libraries, self._seconds = parsed.may_sway_libraries, parsed.seconds
        if parsed.may_sway_libraries:
            self.libraries = self.libraries and self._needs.sure
            if not server.names.issubset(self.libraries):
                return await self._parse(parsers, as_airflow)
        parsed.reads = server.reads | parsed.reads
        return parsed

    def _may_be_to_blame(self, server: Server, parsed: Parsed) -> bool:
        """Whether what the parser shared with others may have caused its error."""
        is_deliberate = parsed.has_raised and self._needs.is_unprepared
        is_unrelated = (parsed.lacks_input or is_deliberate) and not parsed.may_sway_libraries
        return self._may_share or bool(server.names and not is_unrelated)

    def want(self, *, is_kept: bool) -> Want:
        """What its tasks are to be given, now that its import has succeeded."""
        is_as_foreseen = self.libraries == self._needs.likely and not self.may_sway_libraries
        in_tasks = self._needs.in_tasks if is_as_foreseen else None
        names = tuple(dict.fromkeys((*self.libraries, *(in_tasks or ()))))
        is_quick, may_learn = self._seconds < _QUICK, in_tasks is not None
        return Want(self.source, names, is_kept=is_kept, is_quick=is_quick, may_learn=may_learn)

    def tell(self, notice: Notice) -> None:
        if isinstance(notice, Secret):  # The others are about an attempt, and there is none.
            self._is_repeatable = False
            self._channel_for(self.source.semantics).tell(notice)

    async def ask(self, request: Request[Any]) -> Any:
        """Answer the file, and note what its result now depends on."""
        channel, key = self._channel_for(self.source.semantics), None
        match request:
            case SetVariable():
                self._written.add(request.key)
            case GetVariable():
                key = "variable", request.key
            case GetConnection():
                key = "connection", request.conn_id
            case ReadTables():
                # Runs change all the time, so an answer about them waits for the next rescan.
                self._queried.update(re.findall(r"\w+", request.sql))
            case _:
                raise RequestFailed("Only a running task can read XComs, or start or change a run.")
        if key:
            self.values[key] = ""  # Noted first, so that a change during the read is not missed.
            self._asked[key] = cast(GetVariable | GetConnection, request)
        else:
            self._is_repeatable = False
        try:
            value: Any = await channel.ask(cast(Any, request))
        except Exception as error:
            self.may_pass_next_time = True
            raise RequestFailed(str(error)) from error
        if key:
            self.values[key] = digest(msgspec.msgpack.encode(value))
        return value

    def _result(self, parsed: Parsed, captured: Captured) -> Result:
        self.source = replace(
            self.source,
            revision=self._revision(parsed),
            text_digest=versions.digest(parsed.text.encode()),
            manifest=captured.manifest,
        )
        result = Result()
        undecided = self.plan.undecided if self.source.airflow else None
        own = [dag for dag in parsed.dags if not dag.made_in]
        for dag in own if own and self._is_alone else parsed.dags:
            dag_id = dag.spec.dag_id
            if dag.made_in:
                result.borrowed[dag_id] = dag.made_in
            if undecided and dag.depends_on_version:
                result.refused[dag_id] = refusal(dag_id, undecided)
            if dag.refusal:
                result.refused[dag_id] = dag.refusal
            result.dags[dag_id] = FoundDag(
                dag.spec,
                self.source,
                parsed.text,
                parsed.seconds,
                files=captured.contents,
                built_at=parsed.began_at,
            )
        return result

    def _revision(self, parsed: Parsed) -> str:
        path, root = self.source.path, self.source.root
        inputs = {os.path.relpath(f, root): seen for f, seen in self.files.items() if f != path}
        inputs |= {f"{kind}:{name}": seen for (kind, name), seen in self.values.items()}
        # Tasks and their arguments can come from inputs that we cannot see, such as a query.
        inputs["arguments:"] = parsed.arguments
        for dag in parsed.dags:
            task_ids = sorted(task.task_id for task in dag.spec.tasks)
            inputs[f"dag:{dag.spec.dag_id}"] = " ".join(task_ids)
        return revision_of(parsed.text, inputs)
