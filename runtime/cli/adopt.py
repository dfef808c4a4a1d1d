"""`runtime adopt`: copies Airflow's state into our store, or proves beforehand that it would do."""

from __future__ import annotations

import asyncio
import base64
import contextlib
import os
import sys
import tempfile
import time
from collections.abc import AsyncIterator, Sequence
from pathlib import Path
from typing import Annotated

from cyclopts import Parameter
from msgspec.structs import replace

from runtime.adoption import configuration
from runtime.adoption.findings import DagFindings, Difference, Verification
from runtime.adoption.report import Adoption
from runtime.adoption.transfer import Transfer
from runtime.cli import adopt_report, hosting, output
from runtime.cli.check import scan
from runtime.cli.options import CommandClient, Db, DryRun, Json, load_settings
from runtime.client import Client
from runtime.commands.load_report import LoadReport
from runtime.errors import InvalidInput, NotFound
from runtime.operations.base import require_count
from runtime.settings import Settings
from runtime.stores.airflow_history import state
from runtime.stores.airflow_history.schema import AirflowDatabase, open_airflow
from runtime.stores.errors import NoStore

DIFFERS = 1
RUNS = 10


def adopt(
    airflow_db_url: str,
    /,
    *,
    dags: Annotated[Path, Parameter(metavar="FOLDER")] = Path("dags"),
    logs: Annotated[Path | None, Parameter(metavar="FOLDER")] = None,
    dag: Annotated[list[str] | None, Parameter(metavar="ID")] = None,
    dry_run: DryRun = False,
    verify: bool = False,
    runs: int | None = None,
    db: Db = None,
    as_json: Json = False,
) -> int:
    """Copy Airflow's history and settings, so that its DAGs go on here where it stopped.

    Airflow's database is only read. Repeat the command to bring what is new, or after an
    interruption. Secrets need AIRFLOW__CORE__FERNET_KEY.

    For example:
      runtime adopt postgresql://airflow@db/airflow --verify
      runtime adopt postgresql://airflow@db/airflow --logs /opt/airflow/logs
      runtime adopt sqlite:////home/ann/airflow/airflow.db --dag sales --dry-run

    Parameters
    ----------
    airflow_db_url
        Airflow's sql_alchemy_conn.
    dags
        The folder of DAG files.
    logs
        Airflow's base_log_folder, to copy the tasks' logs too.
    dag
        Only this DAG. May be repeated.
    verify
        Store nothing and run no task. Compare our run dates, tasks, edges and rendered fields with
        Airflow's, and exit 1 if any differ.
    runs
        How many recent runs of each DAG --verify compares; by default 10.
    """
    if runs is not None and not verify:
        raise InvalidInput("--runs is for --verify. An adoption copies every run.")
    runs = RUNS if runs is None else require_count("--runs", runs, most=10_000)
    if not dags.exists():
        raise NotFound(f"There is no folder {dags}. Name Airflow's DAG folder with --dags.")
    if logs and verify:
        raise InvalidInput("--verify copies nothing. Leave out --logs.")
    if logs and not logs.is_dir():
        raise NotFound(f"There is no folder {logs}. Give --logs Airflow's base_log_folder.")
    job = _Job(airflow_db_url, dags, dag or (), load_settings(db=db))
    work = job.verify(runs, as_json) if verify else job.adopt(logs, as_json, dry_run=dry_run)
    return hosting.host(work)


class _Job:
    """Owns what the command was given, and opens the databases for it."""

    def __init__(self, url: str, folder: Path, dag_ids: Sequence[str], settings: Settings) -> None:
        self._url, self._folder, self._dag_ids, self._settings = url, folder, dag_ids, settings
        self._progress = _Progress()

    async def adopt(self, logs: Path | None, as_json: bool, *, dry_run: bool) -> int:
        async with self._airflow() as airflow:
            report = await (self._rehearse if dry_run else self._adopt)(airflow, logs)
        if as_json:
            output.print_json(report)
        else:
            adopt_report.print_adoption(report, self._folder)
        return 0

    async def _adopt(self, airflow: AirflowDatabase, logs: Path | None) -> Adoption:
        secrets = await configuration.read_secrets(airflow)
        async with CommandClient(settings=self._settings) as client:
            transfer = Transfer(airflow, client.session, self._progress.show, dry_run=False)
            await transfer.begin(self._dag_ids)
            found = await self._load(transfer, secrets)
            await transfer.copy(
                found.origin, await transfer.choose(found, self._dag_ids), logs=logs
            )
        return transfer.report

    async def _rehearse(self, airflow: AirflowDatabase, logs: Path | None) -> Adoption:
        secrets = await configuration.read_secrets(airflow)
        async with self._throwaway() as client:  # To give the files Airflow's variables.
            transfer = Transfer(airflow, client.session, self._progress.show, dry_run=False)
            found = await self._load(transfer, secrets)
        async with contextlib.AsyncExitStack() as stack:
            try:
                client = CommandClient(settings=self._settings, create=False)
                await stack.enter_async_context(client)
            except NoStore:
                client = await stack.enter_async_context(self._throwaway())
            transfer = Transfer(airflow, client.session, self._progress.show, dry_run=True)
            await configuration.copy_secrets(transfer, secrets)
            await transfer.copy(
                found.origin, await transfer.choose(found, self._dag_ids), logs=logs
            )
        return transfer.report

    async def verify(self, count: int, as_json: bool) -> int:
        async with self._airflow() as airflow, self._throwaway() as client:
            report = await self._verify(airflow, client, count)
        (output.print_json if as_json else adopt_report.print_verification)(report)
        return DIFFERS if report.differences else 0

    async def _verify(self, airflow: AirflowDatabase, client: Client, count: int) -> Verification:
        from runtime.adoption.verify import LOOK_BACK, Verifier, gather

        transfer = Transfer(airflow, client.session, lambda *_: None, dry_run=False)
        found = await self._load(transfer, await configuration.read_secrets(airflow))
        chosen, theirs = await transfer.choose(found, self._dag_ids), await state.dags(airflow)
        await transfer.copy(found.origin, chosen, most_runs=count + LOOK_BACK)
        report = Verification(airflow.major, errors=transfer.report.errors)
        with contextlib.closing(await asyncio.to_thread(Verifier, client.settings)) as verifier:
            deployed = {dag.dag_id for dag in transfer.report.dags}
            for done, each in enumerate(chosen):
                if (dag_id := each.spec.dag_id) in deployed:
                    self._progress.show(dag_id, done, len(chosen), "DAG")
                    evidence = await gather(airflow, each, theirs[dag_id], count)
                    report.dags.append(await asyncio.to_thread(verifier.compare, evidence))
        active = self._dag_ids or [dag.dag_id for dag in theirs.values() if dag.is_active]
        for dag_id in sorted(set(active) - deployed):
            absent = Difference("load", "the DAG", "loads", "no file of the folder gives it")
            report.dags.append(DagFindings(dag_id, differences=[absent]))
        if not self._dag_ids:
            report.only_here = sorted({each.spec.dag_id for each in found.dags} - theirs.keys())
        return report

    async def _load(self, transfer: Transfer, secrets: configuration.Secrets) -> LoadReport:
        """Secrets come first, since files read them as they are imported."""
        await configuration.copy_secrets(transfer, secrets)
        output.note(f"Loading {self._folder} as Airflow {self._settings.airflow}.")
        return await scan(self._folder, self._settings, transfer.session.vault, transfer.db)

    @contextlib.asynccontextmanager
    async def _airflow(self) -> AsyncIterator[AirflowDatabase]:
        airflow = await open_airflow(self._url)
        self._settings = replace(self._settings, airflow=self._settings.airflow or airflow.major)
        try:
            yield airflow
        finally:
            self._progress.end()
            await airflow.aclose()

    @contextlib.asynccontextmanager
    async def _throwaway(self) -> AsyncIterator[Client]:
        """Its key is only in memory, so its secrets cannot be read even if we are killed."""
        with tempfile.TemporaryDirectory(prefix="runtime-adopt-") as folder:
            settings = replace(
                self._settings,
                db=f"sqlite:///{folder}/state.db",
                db_schema=None,
                secret_key=base64.urlsafe_b64encode(os.urandom(32)).decode(),
            )
            async with CommandClient(settings=settings) as client:
                yield client


class _Progress:
    """One line that is rewritten on a terminal. Elsewhere, a line every few seconds."""

    def __init__(self) -> None:
        self._is_terminal = sys.stderr.isatty()
        self._pause = 0.1 if self._is_terminal else 5.0
        self._shown_at = -self._pause

    def show(self, subject: str, done: int, total: int, noun: str = "run") -> None:
        if time.monotonic() - self._shown_at >= self._pause:
            self._shown_at = time.monotonic()
            line = f"{done:,} of {output.counted(total, noun)}: {output.cell(subject, 50)}"
            output.write(sys.stderr, f"\r{line}\x1b[K" if self._is_terminal else f"{line}\n")

    def end(self) -> None:
        if self._is_terminal:
            output.write(sys.stderr, "\r\x1b[K")
