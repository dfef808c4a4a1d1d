"""Copies the logs of adopted tries from Airflow's log folder."""

from __future__ import annotations

import io
import json
from datetime import UTC, datetime
from pathlib import Path
from types import SimpleNamespace
from typing import TYPE_CHECKING, Any

from jinja2 import TemplateError
from jinja2.sandbox import SandboxedEnvironment

from runtime.adoption.history import BYTES_AT_ONCE
from runtime.adoption.rows import label
from runtime.sdk.masking import mask
from runtime.stores.airflow_history.runs import AirflowRun, pages_of_runs
from runtime.stores.queries import adoption
from runtime.stores.table import Batch
from runtime.stores.tables.runs import LOG, LogRow

if TYPE_CHECKING:
    from runtime.adoption.transfer import Transfer

DEFAULT_NAME = (
    "dag_id={{ ti.dag_id }}/run_id={{ ti.run_id }}/task_id={{ ti.task_id }}/"
    "{% if ti.map_index >= 0 %}map_index={{ ti.map_index }}/{% endif %}attempt={{ try_number }}.log"
)
RUNS_AT_ONCE = 50
PIECE = 64 * 1024  # Logs are read a number of rows at a time, so a row must be small.


class LogFolder:
    """Owns the folder, and the templates by which Airflow named the files in it."""

    def __init__(self, transfer: Transfer, folder: Path, templates: dict[int, str]) -> None:
        self._transfer, self._folder = transfer, folder.resolve()
        texts = {0: DEFAULT_NAME} | {k: text for k, text in templates.items() if "{{" in text}
        self._templates = {k: SandboxedEnvironment().from_string(t) for k, t in texts.items()}

    async def copy(self, dag_id: str) -> None:
        """Only of tries that have no log here, so it may be done at a later adoption."""
        transfer = self._transfer
        async for page in pages_of_runs(transfer.airflow, dag_id):
            for start in range(0, len(page), RUNS_AT_ONCE):
                runs = page[start : start + RUNS_AT_ONCE]
                names = dict.fromkeys(run.run_id for run in runs)
                standings = await adoption.standings(transfer.db, dag_id, names)
                pairs = ((standings[run.run_id], run) for run in runs)
                keyed = {s.stored.id: run for s, run in pairs if s.adopted and s.stored}
                await self._copy(dag_id, keyed)
                transfer.advance(len(runs))

    async def _copy(self, dag_id: str, runs: dict[int, AirflowRun]) -> None:
        transfer, batch, size = self._transfer, Batch(), 0
        for key, task_id, index, number in await adoption.tries_without_logs(transfer.db, [*runs]):
            try:
                text = self._read(self._path(dag_id, runs[key], task_id, index, number))
            except (FileNotFoundError, NotADirectoryError):
                continue
            except (OSError, ValueError, TemplateError) as error:
                reason = f"Logs that cannot be read ({getattr(error, 'strerror', error)})"
                transfer.report.leave(reason, f"{runs[key].run_id} {label(task_id, index)}", dag_id)
                continue
            for position, start in enumerate(range(0, len(text), PIECE), 1):
                piece = text[start : start + PIECE].encode(errors="replace")
                batch.put(LOG, LogRow(key, task_id, index, number, position, piece))
            transfer.report.copied["log"] += bool(text)
            if (size := size + len(text)) > BYTES_AT_ONCE:
                await transfer.write(batch)
                batch, size = Batch(), 0
        await transfer.write(batch)

    def _path(self, dag_id: str, run: AirflowRun, task_id: str, index: int, number: int) -> Path:
        date = datetime.fromtimestamp(run.logical_date or run.run_after, UTC)
        ti = SimpleNamespace(dag_id=dag_id, run_id=run.run_id, task_id=task_id, map_index=index)
        ti.try_number, ti.execution_date, ti.logical_date = number, date, date
        template = self._templates.get(run.log_template or 0) or self._templates[0]
        name = template.render(vars(ti), ti=ti, ts=date.isoformat(), ds=date.date().isoformat())
        if name.startswith("/") or ".." in name.split("/"):
            raise ValueError("the name leads out of the folder")
        return self._folder / name

    def _read(self, path: Path) -> str:
        limit = self._transfer.session.settings.max_log_size
        with path.open(encoding="utf-8", errors="replace") as file:
            text = file.read(limit + 1)
        is_cut = len(text) > limit
        if text.startswith("{"):
            text = "".join(map(_as_text, io.StringIO(text)))
        cut = f"\n[The log was cut here, at {limit:,} bytes: the max_log_size setting.]\n"
        return mask(text)[:limit] + (cut if is_cut else "")


def _as_text(line: str) -> str:
    """Airflow 3 writes each record as a line of JSON."""
    try:
        record: dict[str, Any] = json.loads(line)
        text = f"[{record['timestamp']}] {record.get('level', '').upper()} - {record['event']}\n"
        for error in reversed(record.get("error_detail") or ()):
            text += "Traceback (most recent call last):\n"
            for frame in error["frames"]:
                text += (
                    f'  File "{frame["filename"]}", line {frame["lineno"]}, in {frame["name"]}\n'
                )
            text += f"{error['exc_type']}: {error['exc_value']}\n"
        return text
    except (ValueError, LookupError, TypeError, AttributeError):
        return line
