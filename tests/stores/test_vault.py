"""Secrets are encrypted at rest, and a missing or wrong key is said plainly."""

import asyncio
import base64
import subprocess
import sys

import pytest

from runtime.stores.errors import BatchRefused, StoreError
from runtime.stores.tables.secrets import CONNECTION, VARIABLE
from runtime.stores.vault import VariableData, Vault
from runtime.triggers.host import ConnectionData

OLD, NEW = (base64.b64encode(bytes([byte]) * 32).decode() for byte in (0xFB, 0xFF))
WAREHOUSE = ConnectionData("warehouse", "postgres", password="hunter2", port=5432)


async def test_secrets_are_set_listed_and_deleted(store):
    vault = Vault(store, OLD)
    await vault.set_many([VariableData("b", "1"), VariableData("b", "", "why")], [WAREHOUSE])
    await vault.set_variable("a", "hunter2\0é")
    assert await vault.list_variables() == [
        VariableData("a", "hunter2\0é"),
        VariableData("b", "", "why"),
    ]
    assert await vault.get_variable("b") == ""
    assert await vault.get_connection("warehouse") == WAREHOUSE
    stored = await store.fetch("SELECT * FROM variable UNION ALL SELECT * FROM connection")
    assert "hunter2" not in repr(stored)

    stamps = await vault.stamps(VARIABLE)
    await vault.set_variable("a", "again")
    assert (await vault.stamps(VARIABLE))["a"] > stamps["a"]
    assert [await vault.delete(VARIABLE, "a") for _ in range(2)] == [True, False]
    assert await vault.delete(CONNECTION, "warehouse")
    assert (await vault.get_variable("a"), await vault.list_connections()) == (None, [])


@pytest.mark.parametrize(("key", "problem"), [(None, "no secret key"), (NEW, "wrong secret key")])
async def test_without_the_key_nothing_is_read_or_written(db, opened, key, problem):
    store = await opened(db)
    vault = Vault(store, key)
    await vault.check()
    await Vault(store, OLD).set_connection(WAREHOUSE)
    for attempt in (vault.check, vault.list_connections, lambda: vault.set_variable("a", "b")):
        with pytest.raises(StoreError, match=problem):
            await attempt()
    assert await vault.stamps(VARIABLE) == {}
    assert not (store.key_file and store.key_file.exists())


async def test_a_key_is_rotated(store):
    await Vault(store, OLD).set_many([VariableData("a", "1")], [WAREHOUSE])
    both = Vault(store, f"{NEW}, {OLD}")
    await both.set_variable("b", "2")
    with pytest.raises(StoreError, match="wrong secret key"):
        await Vault(store, NEW).check()
    assert [await both.rotate(), await both.rotate()] == [2, 0]
    await Vault(store, NEW).check()
    assert await Vault(store, NEW).get_variable("a") == "1"


async def test_sqlite_makes_one_private_key_on_first_use(sqlite_db, opened):
    store = await opened(sqlite_db)
    earlier = Vault(store, None)
    await earlier.check()
    await asyncio.gather(*(Vault(store, None).set_variable(key, key) for key in "abcdef"))
    assert store.key_file.stat().st_mode & 0o777 == 0o600
    assert [variable.value for variable in await earlier.list_variables()] == list("abcdef")

    key = store.key_file.read_text().strip()
    store.key_file.write_bytes(f"\ufeff{key}\r\n".encode())
    assert await Vault(store, None).get_variable("a") == "a"
    assert await Vault(store, key).get_variable("a") == "a"


async def test_postgres_needs_a_supplied_key(postgres_db, opened):
    with pytest.raises(StoreError, match="Set RUNTIME_SECRET_KEY"):
        await Vault(await opened(postgres_db), None).set_variable("a", "b")


async def test_bad_keys_values_and_tokens_are_named_but_not_shown(sqlite_db, opened):
    store = await opened(sqlite_db)
    with pytest.raises(StoreError, match="secret_key must hold 32 random bytes") as refusal:
        Vault(store, "hunter2")
    assert "hunter2" not in str(refusal.value)
    vault = Vault(store, OLD)
    with pytest.raises(BatchRefused, match="'b' cannot be stored"):
        await vault.set_many([VariableData("a", "fine"), VariableData("b", 5)])
    assert await vault.list_variables() == []
    await vault.set_variable("a", "b")
    await store.transact([("UPDATE variable SET token = ?", [b"scribble"])])
    with pytest.raises(StoreError, match="variable 'a' is damaged"):
        await vault.get_variable("a")


def test_a_store_without_secrets_loads_no_cryptography_and_lets_the_process_end(sqlite_db):
    script = f"""
import asyncio, sys
from runtime.stores.database import connect
from runtime.stores.vault import Vault

async def main():
    global left_open
    left_open = await connect({sqlite_db!r})
    await Vault(left_open, {OLD!r}).check()
    await anext(left_open.hints())
    print(await Vault(left_open, None).get_variable("a"))

asyncio.run(main())
print({{"cryptography", "asyncpg"}} & set(sys.modules))
"""
    done = subprocess.run([sys.executable, "-c", script], capture_output=True, timeout=60)
    assert (done.stdout, done.stderr, done.returncode) == (b"None\nset()\n", b"", 0)
