"""Operations that tell how an asset stands."""

from __future__ import annotations

from typing import TYPE_CHECKING

from runtime.operations.about import their_dags
from runtime.operations.base import PAGE, number_after, require_count
from runtime.operations.declaring import VIEWER, operation
from runtime.operations.lineage import present_graph
from runtime.queries.freshness import Freshness, freshness
from runtime.queries.records import Page

if TYPE_CHECKING:
    from runtime.operations import Operations


@operation(role=VIEWER, about=their_dags)
async def list_freshness(
    self: Operations, *, only_stale: bool = False, limit: int = PAGE, after: str | None = None
) -> Page[Freshness]:
    """The assets that have a `fresh_within`, in the order in which they lapse, with the causes."""
    start = number_after(after) or 0
    end = start + require_count("limit", limit, most=1000)
    found = await freshness(self.session.db, self.session.clock.now(), self._scope)
    found = [each for each in found if each.is_stale or not only_stale]
    return Page(await explained(self, found[start:end]), str(end) if end < len(found) else None)


async def explained(self: Operations, assets: list[Freshness]) -> list[Freshness]:
    """Fill in the causes of those that are stale."""
    if not (stale := [asset for asset in assets if asset.is_stale]):
        return assets
    from runtime.lineage.holdups import holdups

    for asset in stale:
        asset.causes = await holdups(self.session, await present_graph(self, asset.uri), asset.uri)
    return assets
