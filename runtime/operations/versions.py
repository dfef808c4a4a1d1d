"""Operations on the versions of a DAG: list them, read them and compare them."""

from __future__ import annotations

from typing import TYPE_CHECKING

from runtime.errors import NotAllowed, NotFound
from runtime.operations.about import a_dag
from runtime.operations.base import PAGE, number_after, one_more, page_of, require_count
from runtime.operations.declaring import ADMIN, VIEWER, operation
from runtime.queries import listings
from runtime.queries.hidden import shares_text
from runtime.queries.records import Page, VersionView, when
from runtime.queries.versions import Difference, difference
from runtime.stores.queries.dags import find_version, source_text
from runtime.stores.tables.dags import VersionRow

if TYPE_CHECKING:
    from runtime.operations import Operations


@operation(role=VIEWER, about=a_dag)
async def list_versions(
    self: Operations, dag_id: str, *, limit: int = PAGE, after: str | None = None
) -> Page[VersionView]:
    """The versions that `version` chooses from, newest first."""
    await self.session.dag(dag_id)
    rows = await listings.versions(
        self.session.db, one_more(limit), number_after(after), dag_id=dag_id
    )
    return page_of(rows, limit, lambda r: VersionView(r[0], when(r[1]), *r[2:]), lambda r: r[0])


@operation(role=VIEWER, about=a_dag)
async def get_version(self: Operations, dag_id: str, version: int | None = None) -> VersionView:
    """One version, with its git commit; by default the newest."""
    return VersionView.of(await _find(self, dag_id, version))


@operation(role=VIEWER, about=a_dag)
async def get_source(self: Operations, dag_id: str, version: int | None = None) -> str | None:
    """The text of the file that defined that version, if there was one."""
    row = await _find(self, dag_id, version)
    if await shares_text(self.session.db, self._scope, [row]):
        raise NotAllowed(
            f"The file of {dag_id!r} also defines a DAG that you may not see. Its authors can "
            "give each project files of its own."
        )
    return await source_text(self.session.db, row)


@operation(role=VIEWER, about=a_dag)
async def compare_versions(
    self: Operations, dag_id: str, old: int, new: int | None = None
) -> Difference:
    """The tasks and files that differ from `old` to `new`, by default the newest.

    Only the DAG's own file has its text. Known secrets are masked.
    """
    rows = await _find(self, dag_id, require_count("old", old)), await _find(self, dag_id, new)
    is_shared = await shares_text(self.session.db, self._scope, rows)
    return await difference(self.session.vault, *rows, in_full=False, is_shared=is_shared)


@operation(role=ADMIN)
async def compare_versions_in_full(
    self: Operations, dag_id: str, old: int, new: int | None = None
) -> Difference:
    """As `compare_versions`, with the text of helpers, templates and files that the DAG read."""
    rows = await _find(self, dag_id, require_count("old", old)), await _find(self, dag_id, new)
    return await difference(self.session.vault, *rows, in_full=True)


async def _find(operations: Operations, dag_id: str, version: int | None) -> VersionRow:
    dag = await operations.session.dag(dag_id)
    row = await find_version(operations.session.db, dag_id, version or dag.version)
    if row is None:
        raise NotFound(f"DAG {dag_id!r} has no version {version}; its newest is {dag.version}.")
    return row
