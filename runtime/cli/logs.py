"""`runtime logs`: search across logs."""

from __future__ import annotations

from functools import partial
from typing import Annotated

from cyclopts import App, Parameter

from runtime.cli import output, tables
from runtime.cli.options import Db, Json, connected
from runtime.operations.base import LONGEST_PAGE, PAGE, require_count
from runtime.queries.log_search import LogHit

PATIENCE = 0.2

Moment = Annotated[str | None, Parameter(metavar="DATE")]

app = App(
    name="logs",
    help="""Search the logs of all tasks. `runtime tasks logs` prints one.

For example:
  runtime logs search "connection refused"
  runtime logs search order-4711 --dag orders --since 2025-01-01
""",
)


@app.command
async def search(
    text: str,
    /,
    *,
    dag: str | None = None,
    since: Moment = None,
    until: Moment = None,
    limit: int = PAGE,
    db: Db = None,
    as_json: Json = False,
) -> int:
    """Print the lines that hold a text, in any case, newest first. Exits 1 if there is none.

    Parameters
    ----------
    text
        Taken as it is: no character has a special meaning.
    dag
        Only in this DAG's logs.
    since
        Only lines written from then on. By default, the last 24 hours.
    until
        Only lines written up to then.
    limit
        The most lines to print.
    """
    require_count("--limit", limit)
    hits, after = list[LogHit](), None
    async with connected(db) as client:
        look = partial(client.search_logs, text, dag, since=since, until=until, patience=PATIENCE)
        while True:
            page = await look(limit=min(limit - len(hits), LONGEST_PAGE), after=after)
            for hit in () if as_json else page.items:
                output.say(_line(hit))
            hits += page.items
            if (after := page.next) is None or len(hits) == limit:
                break
    if as_json:
        output.print_json(hits)
    elif not hits:
        output.note(f"No line since {output.cell(page.since)} has this text.")
    if after:
        output.note("There may be more. Give a higher --limit, or an earlier --until.")
    for sentence in page.not_searched:
        output.note(sentence)
    return 0 if hits else 1


def _line(hit: LogHit) -> str:
    task = tables.label(hit.task_id, hit.map_index) if hit.task_id else "(callbacks)"
    place = f"{hit.dag_id} {hit.run_id} {task} try {hit.try_number} line {hit.line}"
    return f"{place}: {output.cell(hit.text)}"
