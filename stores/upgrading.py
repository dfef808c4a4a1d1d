"""Opens a database for those who may migrate it, unless its work could then not go on."""

from __future__ import annotations

from runtime.stores.database import Database, connect
from runtime.stores.errors import NoSecretKey, OlderStore
from runtime.stores.keys import HOW_TO_MAKE, parse_keys
from runtime.stores.migrations import current_format
from runtime.stores.signing import note_key


async def connect_upgraded(
    url: str, schema: str | None, secret_key: str | None, *, create: bool = True
) -> Database:
    """Format 1 needed no key for helpers or secret arguments, and there is no way back to it.

    So PostgreSQL is migrated only with a key, and then refuses a scheduler that has none.
    """
    if url.startswith("sqlite:"):
        return await connect(url, schema, create=create)
    keys = parse_keys(secret_key, "The setting secret_key") if secret_key else {}
    try:
        db = await connect(url, schema, create=create, upgrade=bool(keys))
    except OlderStore:
        raise NoSecretKey(
            "The database has an older format, and was left as it is. To upgrade it, set "
            f"RUNTIME_SECRET_KEY, to the same key in every process. {HOW_TO_MAKE}"
        ) from None
    try:
        if db.found_format not in (None, current_format()):
            await note_key(db, next(iter(keys.values())))
    except BaseException:
        await db.close()
        raise
    return db
