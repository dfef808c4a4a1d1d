"""Runs a folder of Airflow files and says how each run ended, here or in another environment."""

import asyncio
import contextlib
import email.policy
import json
import os
import sys
import tempfile
from datetime import datetime
from pathlib import Path

from runtime import Runtime

REPOSITORY = Path(__file__).parents[3]
PATIENCE = 150


class Mailbox(list):
    async def handle_DATA(self, server, session, envelope):
        message = email.message_from_bytes(envelope.content, policy=email.policy.default)
        self.append((envelope.rcpt_tos, message))
        return "250 OK"


async def outcome(run):
    """In the form of a recording, with the log of each task that failed."""
    await run.wait(timeout=PATIENCE)
    xcoms = (await run.list_xcoms(masked=False, limit=1000)).items
    tasks, logs = {}, {}
    for view in await run.tasks():
        place = view.task_id, view.map_index
        name = view.task_id if view.map_index < 0 else "{}[{}]".format(*place)
        values = {x.key: x.value for x in xcoms if (x.task_id, x.map_index) == place}
        tasks[name] = {"state": view.state, "xcom": values}
        if view.state == "failed":
            logs[name] = f"{view.error}\n{await run.log(view.task_id, view.map_index)}"
    return {"state": run.state, "tasks": tasks, "logs": logs}


def results(ended):
    """What each task of a successful run returned."""
    assert ended["state"] == "success", "\n".join(ended["logs"].values())
    return {name: task["xcom"].get("return_value") for name, task in ended["tasks"].items()}


async def run_folder(
    folder, dag_ids=None, logical_date=None, conf=None, with_lineage=False, **settings
):
    """Trigger those DAGs, or all, at once."""
    date = {"logical_date": datetime.fromisoformat(logical_date)} if logical_date else {}
    with tempfile.TemporaryDirectory() as scratch:
        async with Runtime(f"sqlite:///{scratch}/state.db", dags=[folder], **settings) as runtime:
            await runtime.loaded()
            assert await runtime.list_load_errors() == []
            dag_ids = dag_ids or [dag.dag_id for dag in (await runtime.list_dags()).items]
            runs = [await runtime.trigger(d, conf=conf, run_id="by_hand", **date) for d in dag_ids]
            ended = dict(zip(dag_ids, await asyncio.gather(*map(outcome, runs)), strict=True))
            for dag_id in dag_ids if with_lineage else ():
                found = await runtime.upstream(dag_id), await runtime.downstream(dag_id)
                edges = {edge for each in found for edge in each.edges}
                ended[dag_id]["lineage"] = [(e.upstream, e.downstream, e.kind) for e in edges]
            return ended


def environment(name):
    """The folder of programs of one that `.ci/airflow` makes."""
    import pytest

    home = REPOSITORY / ".tools/airflow"
    if not (home / "made").exists():
        (pytest.fail if os.environ.get("CI") else pytest.skip)(
            "Run .ci/airflow to install Airflow."
        )
    return home / name / "bin"


async def execute(*command, home, **variables):
    """The JSON that the command prints. It has no credentials but those in `variables`."""
    kept = {name: os.environ[name] for name in ("PATH", "TMPDIR") if name in os.environ}
    places = {"HOME": str(home), "AIRFLOW_HOME": str(home), "AWS_EC2_METADATA_DISABLED": "true"}
    process = await asyncio.create_subprocess_exec(
        *command, cwd=home, env=kept | places | variables, stdout=asyncio.subprocess.PIPE
    )
    try:
        printed, _ = await process.communicate()
        return json.loads(printed)
    finally:
        if process.returncode is None:
            process.kill()
            await process.wait()


async def run_folder_in(programs, folder, variables=None, **arguments):
    request = json.dumps({"folder": str(folder), **arguments})
    command = programs / "python", "-P", __file__, request
    return await execute(*command, home=folder.parent, **variables or {})


if __name__ == "__main__":
    with contextlib.redirect_stdout(sys.stderr):  # Some providers' triggers print.
        ended = asyncio.run(run_folder(**json.loads(sys.argv[1])))
    print(json.dumps(ended))
