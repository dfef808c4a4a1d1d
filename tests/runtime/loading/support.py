"""A DAG folder to write files into, and a reader of what is found there."""

import asyncio
import contextlib
import inspect
import textwrap
import time
from pathlib import Path

from runtime.loading.folder import Folder
from runtime.sdk.protocol import GetVariable, RequestFailed, SetVariable
from runtime.settings import Settings


class Variables:
    """A channel that knows only variables."""

    xcom_limit = 0

    def __init__(self, **values):
        self.values = values
        self.is_away = False

    def ask_blocking(self, request):
        if self.is_away:
            raise RequestFailed("the database is away")
        if isinstance(request, SetVariable):
            self.values[request.key] = request.value
        return self.values.get(request.key) if isinstance(request, GetVariable) else None

    async def ask(self, request):
        return self.ask_blocking(request)

    def tell(self, notice):
        pass

    def now(self):
        return time.time()


def write(path: Path, text: str) -> Path:
    """Replace the file in one step, so that nobody sees half of it."""
    path.parent.mkdir(parents=True, exist_ok=True)
    draft = path.with_name(".draft")
    draft.write_text(textwrap.dedent(text))
    return draft.replace(path)


def dag_file(dag_id, before="", description="None", arguments=""):
    return (
        f"from runtime.sdk import DAG, EmptyOperator\n{textwrap.dedent(before)}\n"
        f"with DAG({dag_id!r}, description={description}, {arguments}) as dag:\n"
        "    EmptyOperator(task_id='only')\n"
    )


def counting(tally: Path) -> str:
    """A line of code that leaves a mark in `tally` each time it runs."""
    return f"with open({str(tally)!r}, 'a') as marks: marks.write('.')\n"


def folder_at(path, channel=None, known=None, **settings):
    channel = channel or Variables()
    return Folder(path, Settings(**settings), lambda is_airflow: channel, known)


async def scan(path, channel=None, known=None, **settings):
    return await folder_at(path, channel, known, **settings).scan()


def ids(found):
    return sorted(dag.spec.dag_id for dag in found.dags)


async def until(condition, timeout=60):
    """Wait for a function, plain or async, to give something true."""
    async with asyncio.timeout(timeout):
        while not (await value if inspect.isawaitable(value := condition()) else value):
            await asyncio.sleep(0.02)


class View:
    """Takes a folder's reports as the engine does."""

    def __init__(self, folder):
        self.folder = folder
        self.dags = {}
        self.errors = {}
        self.ever_failed = set()
        self.ever_retired = set()

    async def follow(self):
        async with contextlib.aclosing(self.folder.watch()) as reports:
            async for found in reports:
                self.errors = {Path(error.file).name: error for error in found.errors}
                self.ever_failed |= self.errors.keys()
                reported = {dag.spec.dag_id: dag for dag in found.dags}
                for dag_id, dag in (self.dags | reported).items():
                    path = dag.source.path
                    is_gone = found.files is not None and path not in found.files
                    if is_gone or (path in found.loaded and dag_id not in reported):
                        self.ever_retired.add(dag_id)
                        del self.dags[dag_id]
                self.dags |= reported

    async def describes(self, dag_id, description):
        await until(
            lambda: dag_id in self.dags and self.dags[dag_id].spec.description == description
        )


@contextlib.asynccontextmanager
async def watching(path, channel=None, known=None, wait=True, **settings):
    view = View(folder_at(path, channel, known, **settings))
    async with asyncio.TaskGroup() as group:
        follower = group.create_task(view.follow())
        if wait:
            await view.folder.loaded.wait()
        yield view
        follower.cancel()


def is_alive(pid):
    try:
        return Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()[0] != "Z"
    except OSError:
        return False
