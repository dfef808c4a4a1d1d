"""The options that commands share, and the settings and open database that they stand for."""

from __future__ import annotations

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress
from pathlib import Path
from typing import Annotated, Any, Literal

from cyclopts import Parameter
from cyclopts.validators import Number

from runtime.client import Client
from runtime.errors import InvalidInput
from runtime.settings import Settings
from runtime.stores.errors import StoreError

SETTINGS_FILE = Path("runtime.toml")

Db = Annotated[
    str | None,
    Parameter(
        metavar="URL",
        help="The database. By default RUNTIME_DB, runtime.toml's db, or ./.runtime/state.db.",
    ),
]
Json = Annotated[bool, Parameter(name="--json", help="Print one JSON value and nothing else.")]
Owner = Annotated[
    str | None, Parameter(help="The project whose own it is. By default, it is shared.")
]
OnlyOwner = Annotated[str | None, Parameter(help="Only this project's own.")]
Search = Annotated[str | None, Parameter(help="Only those that show this text, in any case.")]
Yes = Annotated[bool, Parameter(alias="-y", help="Do not ask first.")]
DryRun = Annotated[bool, Parameter(help="Show what would change, and change nothing.")]
KeepVersion = Annotated[bool, Parameter(help="Do not move the run to the newest version.")]
Cascade = Annotated[bool, Parameter(help="Also what waited for these in other DAGs.")]
Airflow = Annotated[
    Literal[2, 3] | None, Parameter(help="Load Airflow files as this version would.")
]
Conf = Annotated[
    str | None,
    Parameter(metavar="JSON", help="The run's conf: a JSON object, or @FILE that holds one."),
]
RunId = Annotated[
    str | None, Parameter(help="The run's id. The same id and inputs give the same run again.")
]
LogicalDate = Annotated[
    str | None, Parameter(metavar="ISO|none", help="The run's logical date; by default now.")
]
Since = Annotated[str | None, Parameter(metavar="ISO", help="The earliest logical date.")]
Until = Annotated[str | None, Parameter(metavar="ISO", help="The latest logical date.")]
MapIndex = Annotated[
    int | None,
    Parameter(help="Which instance of a mapped task.", validator=Number(gte=-1, lt=2**31)),
]
BackfillId = Annotated[int, Parameter(validator=Number(gte=0, lt=2**63))]


def load_settings(**flags: Any) -> Settings:
    """Flags, then the environment, then `runtime.toml`."""
    try:
        return Settings.load(flags, SETTINGS_FILE)
    except OSError as error:
        raise InvalidInput(f"{SETTINGS_FILE} cannot be read: {error.strerror}.") from None


class CommandClient(Client):
    """Refuses an older store: a passing command must not stop the scheduler that runs on it."""

    _migrates = False


def connected(db: str | None, *, create: bool = False) -> Client:
    """For `async with`. Unless `create` is set, a mistyped URL makes no store."""
    return CommandClient(settings=load_settings(db=db), create=create)


@asynccontextmanager
async def connected_to_show(db: str | None) -> AsyncIterator[Client]:
    """For a command that prints what may hold a secret, such as a conf or a log."""
    async with connected(db) as client:
        with suppress(StoreError):  # Runs can be listed without the secret key.
            await client.session.vault.mask_all()
        yield client
