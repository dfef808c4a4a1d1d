"""`runtime check`: loads DAG files beside no scheduler, and changes nothing."""

from __future__ import annotations

import asyncio
import contextlib
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Annotated, Any, TypeVar

from cyclopts import Parameter

from runtime.cli import REFUSED, hosting, output
from runtime.cli.options import Airflow, Json, connected, load_settings
from runtime.cli.report import Checker, print_report
from runtime.commands.load_report import LoadReport
from runtime.errors import InvalidInput
from runtime.loading.folder import Folder
from runtime.operations.base import require_count
from runtime.sdk import masking, protocol
from runtime.sdk.support.dates import to_moment
from runtime.sdk.support.semantics import Semantics
from runtime.session.secret_resolver import SecretResolver
from runtime.settings import Settings
from runtime.stores.airflow.reading import AirflowTables
from runtime.stores.database import Database
from runtime.stores.errors import StoreError
from runtime.stores.vault import Vault

T = TypeVar("T")


def check(
    path: Path = Path("dags"),
    /,
    *,
    airflow: Airflow = None,
    now: Annotated[str | None, Parameter(metavar="ISO")] = None,
    runs: int = 3,
    db: Annotated[str | None, Parameter(metavar="URL")] = None,
    resource: Annotated[list[str] | None, Parameter(metavar="NAME", negative=())] = None,
    strict: bool = False,
    as_json: Json = False,
) -> int:
    """Load DAG files and run nothing. Show each DAG, its first runs, and each error.

    Exits 2 if there are errors.

    For example:
      runtime check
      runtime check dags/orders.py --now 2025-03-30 --runs 5

    Parameters
    ----------
    path
        A folder of DAG files, or one file.
    now
        Show the runs as if the DAGs were deployed at this time.
    runs
        How many runs of each DAG to show.
    db
        Read variables, connections and the deployed DAGs from this database, and name the live
        runs that deploying these files would hold.
    resource
        The name of a resource that the embedding program gives to tasks. May be repeated.
    strict
        For CI: also exit 2 for any warning, unsupported name or missing provider.
    """
    settings = load_settings(db=db, airflow=airflow)
    require_count("--runs", runs, least=0, most=100_000)
    try:
        moment = time.time() if now is None else to_moment(now, settings.default_timezone)
    except (ValueError, OverflowError) as error:
        raise InvalidInput(f"--now: {error}") from None
    return hosting.host(_check(path, settings, db, moment, runs, as_json, strict, resource or []))


async def _check(
    path: Path,
    settings: Settings,
    db: str | None,
    now: float,
    runs: int,
    as_json: bool,
    strict: bool,
    resources: list[str],
) -> int:
    async with contextlib.nullcontext() if db is None else connected(db) as client:
        vault, store = (client.session.vault, client.session.db) if client else (None, None)
        checker = Checker(settings, _channels(settings, vault, store), store, resources)
        report = await checker.report(await scan(path, settings, vault, store), now, runs)
    (output.print_json if as_json else print_report)(report)
    warnings = report.count_warnings() if strict else 0
    if warnings:
        output.note(
            f"--strict allows no warnings, and there {'is' if warnings == 1 else 'are'} {warnings}."
        )
    return REFUSED if report.errors or warnings else 0


async def scan(
    path: Path, settings: Settings, vault: Vault | None, db: Database | None
) -> LoadReport:
    """Import each file once, in a subprocess. Files may read the store, and cannot change it."""
    return await Folder(path, settings, _channels(settings, vault, db)).scan()


def _channels(
    settings: Settings, vault: Vault | None, db: Database | None
) -> Callable[[Semantics], protocol.Channel]:
    resolver = SecretResolver(settings.secrets_backend, vault)
    try:
        _ = resolver.backend  # One message, and not one for each file.
    except ValueError as error:
        raise InvalidInput(str(error)) from None
    return partial(_ReadOnlyChannel, asyncio.get_running_loop(), resolver, AirflowTables(db, vault))


class _ReadOnlyChannel:
    """Gives a file that is being imported its variables and connections, and keeps nothing."""

    xcom_limit = 0
    base_url = ""

    def __init__(
        self,
        loop: asyncio.AbstractEventLoop,
        resolver: SecretResolver,
        tables: AirflowTables,
        semantics: Semantics,
    ) -> None:
        self._loop, self._resolver, self._semantics = loop, resolver, semantics
        self._tables = tables

    async def ask(self, request: protocol.Request[T]) -> T:
        return await asyncio.wrap_future(
            asyncio.run_coroutine_threadsafe(self._answer(request), self._loop)
        )

    def ask_blocking(self, request: protocol.Request[T]) -> T:
        answer: T = asyncio.run_coroutine_threadsafe(self._answer(request), self._loop).result()
        return answer

    def tell(self, notice: protocol.Notice) -> None:
        if isinstance(notice, protocol.Secret):
            masking.add_secret(notice.value)

    def now(self) -> float:
        return time.time()

    async def sleep_until(self, moment: float) -> None:
        await asyncio.sleep(moment - time.time())

    async def _answer(self, request: protocol.Request[Any]) -> Any:
        try:
            match request:
                case protocol.GetVariable(key):
                    return await self._resolver.variable(key, self._semantics)
                case protocol.SetVariable(key, value):
                    self._resolver.unsaved[key] = value
                    return None
                case protocol.GetConnection(conn_id):
                    return await self._resolver.connection(conn_id, self._semantics)
                case protocol.ReadTables():
                    return await self._tables.read(request, self._semantics)
                case protocol.GetRuns():
                    return []
        except (StoreError, ValueError) as error:
            raise protocol.RequestFailed(str(error)) from error
        raise protocol.RequestFailed("XComs and runs can be read only while a task is running.")
