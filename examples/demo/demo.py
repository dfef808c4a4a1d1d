"""Runs a pipeline to its end inside this program, then serves the pages on example data.

It serves only on a terminal, or with --serve. Everything is kept in a temporary folder.
"""

import argparse
import asyncio
import sys
import tempfile
from pathlib import Path

from runtime import Runtime, cli

DAGS = Path(__file__).resolve().parent / "dags"

EXPORT = {
    "berlin": [("tea", 12, "3.50"), ("coffee", 30, "4.20")],
    "lisbon": [("coffee", 44, "2.10"), ("cake", 9, "5.00")],
    "oslo": [("tea", 7, "6.00"), ("coffee", 18, "5.50"), ("cake", 3, "8.25")],
}


async def deliver(inbox: Path) -> None:
    """Plays the shops, which send their files some time after the run has begun."""
    await asyncio.sleep(0.5)
    inbox.mkdir()
    for shop, sales in EXPORT.items():
        lines = [f"{item},{quantity},{price}\n" for item, quantity, price in sales]
        (inbox / f"{shop}.csv").write_text("item,quantity,price\n" + "".join(lines))
    (inbox / "_READY").touch()
    print(f"{len(EXPORT)} shops have delivered their files.")


async def run_pipeline(db: str, inbox: Path) -> None:
    async with Runtime(db, dags=DAGS / "takings.py") as rt:
        run = await rt.trigger("takings", conf={"inbox": str(inbox)})
        print("The run has begun. Its sensor waits for the export.")
        await deliver(inbox)
        result = await run.result(timeout=120)
        for task in await run.tasks():
            name = f"{task.task_id} {task.rendered_map_index or ''}"
            print(f"  {name:16}{task.state}")
    print(f"Takings of {result['shops']} shops: {result['total']}. Best: {result['best']}.")


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--serve", action=argparse.BooleanOptionalAction)
    parser.add_argument("--port", default="0", help="by default any free one")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory(prefix="runtime-demo-") as folder:
        db = f"sqlite:///{folder}/state.db"
        asyncio.run(run_pipeline(db, Path(folder, "inbox")))
        if not (sys.stdout.isatty() if options.serve is None else options.serve):
            return 0
        print(f"\nNow serving, until Ctrl-C. For the `runtime` command, set RUNTIME_DB={db}\n")
        return cli.main(["serve", str(DAGS), "--db", db, "--port", options.port])


if __name__ == "__main__":
    sys.exit(main())
