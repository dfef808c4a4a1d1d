"""Operations on stored schedules: any number for one DAG, each with its own conf and key."""

from __future__ import annotations

import json
from collections.abc import Mapping
from contextlib import suppress
from functools import partial
from typing import TYPE_CHECKING, Any
from zoneinfo import ZoneInfo

from runtime.commands.schedules import DeleteSchedule, SetSchedule, schedule_revision
from runtime.errors import Conflict, InvalidInput, require_name, unknown_schedule
from runtime.operations.about import a_dag, a_schedule, their_dags
from runtime.operations.base import PAGE, one_more, page_of
from runtime.operations.declaring import OPERATOR, VIEWER, operation
from runtime.queries.hidden import hidden_among
from runtime.queries.instances import marker, unmark
from runtime.queries.records import Page, shown
from runtime.queries.schedules import ScheduleView, schedule_views
from runtime.sdk.exceptions import DagDefinitionError
from runtime.sdk.spec import DagSpec
from runtime.sdk.support.value_types import as_json
from runtime.session.conf import decode_conf, encode_conf
from runtime.stores.queries.reader import row_with
from runtime.stores.queries.schedules import schedule_page
from runtime.stores.tables.schedules import SCHEDULE, ScheduleRow

if TYPE_CHECKING:
    from runtime.operations import Operations

LONGEST_ID = 200  # It is a part of its runs' ids.


@operation(role=OPERATOR, about=a_dag)
async def set_schedule(
    self: Operations,
    schedule_id: str,
    dag_id: str,
    cron: str,
    *,
    timezone: str | None = None,
    conf: Mapping[str, Any] | None = None,
    key: str | None = None,
    revision: str | None = None,
) -> ScheduleView:
    """Trigger a DAG at each moment of a cron expression, by default in the DAG's time zone.

    It replaces any schedule with that id. Setting the same again loses and repeats no tick. With a
    `revision`, a value of the conf that comes back as it was shown stays as it is stored.
    """
    if len(require_name("schedule id", schedule_id).encode()) > LONGEST_ID:
        raise InvalidInput(f"The schedule id {schedule_id!r:.80} is over {LONGEST_ID} bytes long.")
    spec = await self.session.spec(require_name("DAG id", dag_id))
    scope, is_edit = self._principal.scope(OPERATOR), revision is not None
    is_read = is_edit or not scope.is_everything
    old = await row_with(self.session.db, SCHEDULE, id=schedule_id) if is_read else None
    if is_edit and old and old.dag_id == dag_id and isinstance(conf, Mapping):
        conf = await _keeping_untouched(self, spec, old, conf)
    if not scope.is_everything:
        if old and await hidden_among(self.session.db, scope, [old.dag_id]):
            raise Conflict(f"The schedule id {schedule_id!r} is another project's. Choose another.")
        # Or it could replace one that another project sets meanwhile.
        revision = schedule_revision(old) if revision is None else revision
    await encode_conf(self.session, spec, conf)  # Only to check it: each tick converts it anew.
    row = ScheduleRow(
        id=schedule_id,
        dag_id=dag_id,
        cron=_expression(cron),
        timezone=_zone(spec.schedule.timezone if timezone is None else timezone),
        conf=self.session.encode("conf", dict(conf or {})),
        user_key=None if key is None else require_name("key", key),
    )
    return (await _views(self, [await self._submit(SetSchedule(row, revision))]))[schedule_id]


@operation(role=OPERATOR, about=a_schedule)
async def delete_schedule(
    self: Operations, schedule_id: str, *, revision: str | None = None
) -> None:
    """Remove a stored schedule. The runs that it has made go on."""
    await self._submit(DeleteSchedule(require_name("schedule id", schedule_id), revision))


@operation(role=VIEWER, about=a_schedule)
async def get_schedule(self: Operations, schedule_id: str) -> ScheduleView:
    """A stored schedule."""
    row = await row_with(self.session.db, SCHEDULE, id=require_name("schedule id", schedule_id))
    if row is None:
        raise unknown_schedule(schedule_id)
    return (await _views(self, [row]))[schedule_id]


@operation(role=VIEWER, about=their_dags)
async def list_schedules(
    self: Operations,
    dag_id: str | None = None,
    *,
    key: str | None = None,
    limit: int = PAGE,
    after: str | None = None,
) -> Page[ScheduleView]:
    """Stored schedules, by id."""
    if dag_id is not None:
        await self.session.dag(dag_id)
    rows = await schedule_page(
        self.session.db,
        self._scope,
        one_more(limit),
        None if after is None else unmark(after, (str,))[0],
        dag_id=dag_id,
        key=None if key is None else require_name("key", key),
    )
    views = await _views(self, rows)
    return page_of(rows, limit, lambda row: views[row.id], lambda row: marker(row.id))


async def _keeping_untouched(
    self: Operations, spec: DagSpec, old: ScheduleRow, conf: Mapping[str, Any]
) -> dict[str, Any]:
    """What is shown has lost its types and its secrets."""
    await self.session.vault.mask_readable()
    if any(param.needs_code for param in spec.params.values()):
        self.session.own_code(spec)  # It loads the classes of the stored values.
    stored, seen, kept = decode_conf(old.conf), as_json(shown(old.conf)), dict(conf)
    spelled = partial(json.dumps, sort_keys=True)  # To Python, 1 is also 1.0 and True.
    for key in conf.keys() & seen.keys() & stored.keys():
        with suppress(TypeError, ValueError):  # JSON has no such value, so it is a new one.
            kept[key] = stored[key] if spelled(conf[key]) == spelled(seen[key]) else conf[key]
    return kept


async def _views(self: Operations, rows: list[ScheduleRow]) -> dict[str, ScheduleView]:
    await self.session.vault.mask_readable()
    return await schedule_views(self.session.db, rows)


def _expression(cron: str) -> str:
    from runtime.sdk.timetables.cron import PRESETS, check_cron

    word = cron.strip().lower() if isinstance(cron, str) else ""
    if word.startswith("@") and word not in PRESETS:
        raise InvalidInput(
            f"A stored schedule cannot be {cron!r:.80}. Give a cron expression or one of "
            f"{', '.join(PRESETS)}. For a single run, give `trigger` a run_after."
        )
    try:
        return check_cron(require_name("cron expression", " ".join(cron.split()) if word else cron))
    except DagDefinitionError as error:
        raise InvalidInput(error.message) from None


def _zone(name: str) -> str:
    try:
        return ZoneInfo(require_name("time zone", name)).key
    except (KeyError, ValueError, OSError):
        raise InvalidInput(
            f"There is no time zone {name!r:.80}. Give a name such as 'Europe/Berlin'."
        ) from None
