"""`runtime init`: writes a starter folder."""

from __future__ import annotations

import shlex
from pathlib import Path

from runtime.cli import output
from runtime.errors import InvalidInput

HELLO = '''\
"""A first DAG. Edit it while `runtime serve` runs, and the change goes live as you save."""

from runtime.sdk import dag, task


@dag(schedule="@daily")
def hello():
    @task
    async def names() -> list[str]:  # async def runs on the event loop
        return ["Ada", "Grace", "Edsger"]

    @task(retries=2, retry_delay=5)
    async def greet(name: str) -> str:  # one instance for each name
        return f"Hello, {name}!"

    @task
    def join(greetings) -> str:  # plain def runs in a worker process
        print(f"Joining {len(greetings)} greetings")
        return " ".join(greetings)

    join(greet.expand(name=names()))


hello()
'''

SETTINGS = """\
# Settings for the `runtime` command in this folder. Flags and RUNTIME_* variables come first.

# db = "sqlite:///.runtime/state.db"
# host = "127.0.0.1"
# port = 8080
# default_timezone = "UTC"
# retention_days = 90
"""

FILES = {
    "dags/hello.py": HELLO,
    "runtime.toml": SETTINGS,
    ".gitignore": "# History, and the key to stored secrets.\n.runtime/\n__pycache__/\n",
}


def init(folder: Path = Path(), /) -> None:
    """Write a starter folder: one DAG and a settings file. Files that exist are kept.

    For example:
      runtime init pipelines
    """
    for name, text in FILES.items():
        path = folder / name
        try:
            path.parent.mkdir(parents=True, exist_ok=True)
            output.say(f"{'Wrote' if _write_new(path, text) else 'Kept '} {path}")
        except OSError as error:
            raise InvalidInput(f"{path} cannot be written: {error.strerror}.") from None
    enter = "" if folder == Path() else f"  cd {shlex.quote(str(folder))}\n"
    output.say(f"\nNext:\n{enter}  runtime run dags/hello.py\n  runtime serve")


def _write_new(path: Path, text: str) -> bool:
    try:
        with path.open("x", encoding="utf-8") as file:
            file.write(text)
    except FileExistsError:
        return False
    return True
