"""How versions read on the command line: their list, their differences, and a run's move."""

from __future__ import annotations

from functools import partial
from typing import TYPE_CHECKING

from runtime.cli import output
from runtime.cli.listing import FIRST_PAGE, Listing, Paging
from runtime.cli.options import Db, Json, connected_to_show
from runtime.queries.records import VersionView

if TYPE_CHECKING:
    from runtime.commands import Move

VERSIONS = Listing[VersionView](
    {
        "version": lambda version: version.version,
        "created": lambda version: version.created_at,
        "commit": lambda version: version.commit,
    },
    "No versions.",
)


async def versions(dag_id: str, /, *, db: Db = None, paging: Paging = FIRST_PAGE) -> None:
    """List a DAG's versions, newest first, with the git commit of each."""
    async with connected_to_show(db) as client:
        await VERSIONS.show(partial(client.list_versions, dag_id), paging)


async def diff(
    dag_id: str, old: int, new: int | None = None, /, *, db: Db = None, as_json: Json = False
) -> None:
    """Show what differs between two versions of a DAG: its tasks, its file and its helpers.

    Parameters
    ----------
    old
        The version to compare from.
    new
        The version to compare to; by default the newest.
    """
    async with connected_to_show(db) as client:
        found = await client.compare_versions_in_full(dag_id, old, new)
    if as_json:
        return output.print_json(found)
    ends = {"from": with_commit(found.old), "to": with_commit(found.new)}
    output.print_fields(
        ends | {"adds": found.added, "removes": found.removed, "changes": found.changed}
    )
    for file in found.files:
        output.say(f"\n{file.path}: {file.change}\n{file.diff or file.note or ''}".rstrip())


def with_commit(version: VersionView) -> str:
    return (
        f"{version.version} (commit {version.commit})" if version.commit else str(version.version)
    )


def print_move(move: Move, dry_run: bool) -> None:
    run = f"Run {move.run_id} of {move.dag_id}"
    if move.from_version == move.to_version:
        return output.say(f"{run} has the newest version, {move.to_version}.")
    verb = "would move" if dry_run else "moves"
    output.say(f"{run} {verb} from version {move.from_version} to {move.to_version}.")
    lists = {
        "adds": move.added,
        "removes, with their results": move.removed,
        "starts again": move.restarted,
        "keeps the results of": [f"{name} (version {old})" for name, old in move.kept.items()],
    }
    for what, names in lists.items():
        if names:
            output.say(f"  It {what}: {', '.join(names)}")
