"""Secrets are planted wherever a user can put one, and then looked for wherever one can read."""

import asyncio
import re
import subprocess
import sys
from contextlib import asynccontextmanager

import httpx
import pytest

from runtime import Client, Runtime
from runtime.operations.declaring import VIEWER
from runtime.sdk import DAG, FileSensor, SignalSensor, masking, step, task
from runtime.stores.errors import StoreError
from runtime.stores.tables import TABLES
from runtime.web.api import ROUTES
from tests.runtime.executors.remote.test_api import Handover
from tests.runtime.web.support import KEY, PATIENCE

PLANTED = re.compile(r"HUSH\w+")

BACKEND = """
from runtime.sdk.secrets import SecretsBackend

class Outside(SecretsBackend):
    def get_variable(self, key):
        return "HUSH" + "backend" if key == "outside_token" else None
"""

DAGS = """
import os
from runtime.sdk import *
from runtime.triggers.base import BaseEventTrigger, TriggerEvent

loaded, marked = Variable.get("load_token"), Variable.get("DB_PASS")

class Echo(BaseEventTrigger):
    def __init__(self, path):
        super().__init__()
        self.path = path

    def serialize(self):
        return f"{__name__}.Echo", {"path": self.path}

    async def run(self):
        yield TriggerEvent(self.path)
        await __import__("asyncio").Event().wait()

class Defers(BaseOperator):
    def execute(self, context):
        self.defer(trigger=Echo(f"/in/{loaded}"), method_name="done", kwargs={"own": marked})

    def done(self, context, event, own):
        assert (event, own) == (f"/in/{loaded}", marked)

watched = Asset("watched", extra={"with": loaded}, watchers=[AssetWatcher("w", Echo(loaded))])
with DAG("watcher", schedule=[watched]):
    EmptyOperator(task_id="nothing")

with DAG("child"):
    EmptyOperator(task_id="nothing")

params = {
    "login": Param(f"me/{loaded}", f"As {marked}", type="string", minLength=5, examples=[loaded]),
    "password": "HUSH" + "default",
    "api_key": "HUSHliteral",
}
about = {"description": loaded, "doc_md": marked, "dag_display_name": loaded, "tags": [marked]}
with DAG("d", params=params, default_args={"owner": loaded}, **about):
    @task(doc_md=loaded, task_display_name=marked, executor_config={"env": {"A": loaded}})
    def given(params):
        values = [params[name] for name in ("login", "password", "api_key")]
        assert values == [f"me/{loaded}", "HUSH" + "default", "HUSHliteral"]
        print(values)
        return values

    @task
    async def read():
        names = "outside_token", "old_token", "gone_token", "DB_PASS", "env_token"
        found = [await Variable.aget(name) for name in names]
        found += [(await Connection.aget("db")).password, os.environ["PGPASSWORD"]]
        print(found)
        return found

    @task
    async def mint():
        mask_secret(token := "HUSH" + "minted-" + "x" * 40)
        return token

    @task
    async def careless():
        return "HUSH" + "late"

    @task
    async def declare(token):
        mask_secret(token)

    @task
    def fail(text, token):
        raise ValueError("." * 8185 + token + "." * 20000)

    @task(outlets=[Asset("a")])
    async def emit(dag_run, outlet_events):
        outlet_events[Asset("a")].extra = {"with": dag_run.conf["asset_token"]}

    with TaskGroup("group", tooltip=loaded):
        Defers(task_id="defers") >> Label(loaded) >> given()
    read(), emit(), declare(careless())
    fail("." * 4088 + "{{ dag_run.conf.cut_token }}", mint())
    BashOperator(task_id="env", bash_command="env")
    conf = {"login": "me/{{ dag_run.conf.child_token }}"}
    TriggerDagRunOperator(task_id="start", trigger_dag_id="child", conf=conf)
"""

# Tasks read these back, so they are stored whole.
STORED_WHOLE = {"xcom", "dag_run", "asset_event", "signal", "dag_source"}

COMMANDS = [
    "runs list --json",
    "dags show d --source",
    "tasks logs d r group.given",
    "variables list --json",
]


def forget(monkeypatch):
    monkeypatch.setattr(masking, "known", masking.SecretSet())


@pytest.fixture
async def planted(sqlite_db, tmp_path, monkeypatch):
    """A database with a finished run. The process that led it has left nothing in memory."""
    (tmp_path / "dags").mkdir()
    (tmp_path / "dags/planted.py").write_text(DAGS)
    (tmp_path / "outside_vault.py").write_text(BACKEND)
    monkeypatch.syspath_prepend(tmp_path)
    forget(monkeypatch)
    async with Client(sqlite_db, secret_key=KEY) as client:
        for name in "load", "old", "gone", "unread":
            await client.set_variable(f"{name}_token", f"HUSH{name}")
        await client.set_variable("DB_PASS", "HUSHmarked", is_secret=True)
        await client.set_connection("db", "postgres://me:HUSHpassword@host/db")
    with pytest.MonkeyPatch.context() as leader:
        leader.setenv("PGPASSWORD", "HUSHenvironment")
        leader.setenv("RUNTIME_VAR_ENV_TOKEN", "HUSHvariable")
        settings = {"secret_key": KEY, "secrets_backend": "outside_vault.Outside"}
        async with Runtime(sqlite_db, [tmp_path / "dags"], **settings) as rt:
            await rt.loaded()
            assert not await rt.list_load_errors()
            conf = {f"{name}_token": f"HUSH{name}-in-conf" for name in ("asset", "cut", "child")}
            run = await rt.trigger("d", run_id="r", conf=conf | {"note": "HUSHunread"})
            await rt.signal("hello", "HUSHgone")
            failed = [t for t in await (await run.wait()).tasks() if t.state != "success"]
            assert [each.task_id for each in failed] == ["fail"], failed
            assert (await run.xcom("read"))[0] == "HUSHbackend"
            async with asyncio.timeout(PATIENCE):
                while not await rt.list_runs("watcher"):
                    await asyncio.sleep(0.02)
    async with Client(sqlite_db, secret_key=KEY) as client:
        await client.set_variable("old_token", "another")
        await client.delete_variable("gone_token")
        await client.delete_variable("unread_token")
        await client.set_connection("db", "postgres://me:changed@host/db")
    forget(monkeypatch)
    return sqlite_db


@asynccontextmanager
async def viewer(client):
    transport = httpx.ASGITransport(client.asgi(auth=lambda _: ("viewer", "vi")))
    async with httpx.AsyncClient(transport=transport, base_url="http://127.0.0.1") as http:
        yield http


async def test_no_table_route_or_command_shows_a_planted_secret(planted, monkeypatch):
    seen = {}
    async with Client(planted, secret_key=KEY) as client, viewer(client) as http:
        for table in TABLES:
            seen[table.name] = repr(await client.session.db.select(table))
        whole = "".join(seen.pop(name) for name in STORED_WHOLE)
        assert all(text in whole for text in PLANTED.findall(seen.pop("hidden_text")))
        tasks = [each.task_id for each in (await client.get_spec("d")).tasks]
        for route in ROUTES:
            if route.method == "GET" and route.role == VIEWER and route.path != "/changes":
                for task_id in tasks if "task_id" in route.names else [""]:
                    names = dict.fromkeys(route.names, 1)
                    names |= {"dag_id": "d", "run_id": "r", "task_id": task_id}
                    query = (
                        {"target": "d"}
                        if "target" in route.signature.query.__struct_fields__
                        else {}
                    )
                    response = await http.get(path := route.address.format(**names), params=query)
                    assert response.status_code < 500, path
                    seen[path] = response.text
    monkeypatch.setenv("RUNTIME_SECRET_KEY", KEY)
    for command in COMMANDS:
        line = [sys.executable, "-m", "runtime", *command.split(), "--db", planted]
        seen[command] = await asyncio.to_thread(subprocess.check_output, line, text=True)
    assert {at: set(found) for at, text in seen.items() if (found := PLANTED.findall(text))} == {}
    assert '"value":["***","***","***"' in seen["/api/v1/dags/d/runs/r/xcoms"]


async def test_a_secret_stays_hidden_with_no_key_and_leaves_with_its_run(db, monkeypatch):
    monkeypatch.delenv("RUNTIME_SECRET_KEY", raising=False)
    forget(monkeypatch)
    with DAG("login") as dag:

        @task
        async def mint(ti=None):
            masking.mask_secret(["HUSHreturned", "HUSHkept"])
            ti.xcom_push("HUSHreturned", "HUSHreturned")
            return "HUSHreturned"

        mint()

    async with Runtime(db, [dag]) as rt:
        await (await rt.trigger("login", run_id="r")).wait()
    forget(monkeypatch)
    async with Client(db) as client:
        run = await client.get_run("login", "r")
        shown = {xcom.key: xcom.value for xcom in await run.list_xcoms()}
        assert shown == {"***": "***", "return_value": "***"}
        assert "HUSHkept" not in repr(await client.session.db.fetch("SELECT * FROM hidden_text"))
        await client.clean("2200-01-01")
        assert not await client.session.db.fetch("SELECT * FROM hidden_text WHERE run <> 0")


async def test_a_value_that_a_later_task_calls_secret_is_hidden_with_no_key(db, monkeypatch):
    monkeypatch.delenv("RUNTIME_SECRET_KEY", raising=False)
    forget(monkeypatch)
    with DAG("login") as dag:

        @task
        async def mint(name):
            return f"HUSH{name}"

        @task
        async def use(value):
            masking.mask_secret(value)

        use.expand(value=mint.expand(name=["one", "two"]))

    async with Runtime(db, [dag]) as rt:
        await (await rt.trigger("login", run_id="r")).result()
    forget(monkeypatch)
    async with Client(db) as client:
        run = await client.get_run("login", "r")
        assert [xcom.value for xcom in await run.list_xcoms()] == ["***", "***"]


async def test_with_no_key_postgres_is_given_no_secret_argument_and_no_signing_key(
    postgres_db, monkeypatch
):
    forget(monkeypatch)
    monkeypatch.delenv("RUNTIME_SECRET_KEY")
    monkeypatch.setenv("RUNTIME_VAR_DROP_TOKEN", "HUSHpath")

    @step
    async def refuse():
        raise ValueError("no")

    with DAG("waits") as dag:
        FileSensor(task_id="file", filepath="/{{ var.value.drop_token }}", deferrable=True)
        SignalSensor(task_id="go", name="go")

        @task
        async def catches():
            try:
                await refuse()
            except ValueError as error:
                return str(error)

        catches()

    with pytest.raises(StoreError, match=r"tokens of workers .* Set RUNTIME_SECRET_KEY"):
        await Runtime(
            postgres_db, [dag], executors={"far": {"class": Handover, "tokens": None}}
        ).start()
    async with Runtime(postgres_db, [dag]) as rt:
        run = await rt.trigger("waits")
        await rt.signal("go", {"token": "given"}, dag_id="waits", run_id=run.run_id)
        await run.wait(PATIENCE)
        assert "Set RUNTIME_SECRET_KEY" in (await run.task("file")).error
        assert (await run.xcom("go"), await run.xcom("catches")) == ({"token": "given"}, "no")
        assert not await rt.session.db.fetch("SELECT * FROM signing_key")
        assert "HUSH" not in repr(await rt.session.db.fetch("SELECT * FROM task_instance"))


async def test_a_sealed_path_and_an_old_secret_outlive_a_change_of_key(db, tmp_path, monkeypatch):
    forget(monkeypatch)
    new_key = "YW5vdGhlci1rZXktdGhhdC1vbmx5LXRlc3RzLXVzZSE="
    with DAG("waits") as dag:
        path = f"{tmp_path}/{{{{ var.value.drop_token }}}}"
        FileSensor(task_id="file", filepath=path, deferrable=True, poke_interval=0.05)

    async with Runtime(db, [dag], secret_key=KEY) as rt:
        await rt.set_variable("drop_token", "HUSHpath")
        await rt.trigger("waits", run_id="r")
        async with asyncio.timeout(PATIENCE):
            while not any(each.trigger for each in await rt.list_waiting()):
                await asyncio.sleep(0.02)
        assert "HUSH" not in repr(await rt.session.db.fetch("SELECT * FROM task_instance"))
        await rt.set_variable("drop_token", "another")
    async with Client(db, secret_key=f"{new_key},{KEY}") as client:
        await client.session.vault.rotate()
    forget(monkeypatch)
    (tmp_path / "HUSHpath").touch()
    async with Runtime(db, [dag], secret_key=new_key) as rt:
        assert (await (await rt.get_run("waits", "r")).wait(PATIENCE)).state == "success"
        assert masking.mask("HUSHpath") == "***"


async def test_listings_hide_a_secret_whose_note_goes_with_the_last_value(db, monkeypatch):
    with DAG("d") as dag:
        task(lambda: None, task_id="work")()
    forget(monkeypatch)
    secrets = conf, signal, event = [f"HUSH{n}" for n in range(3)]  # This file is stored too.
    masking.add_secret(secrets)
    async with Runtime(db, [dag]) as rt:
        await (await rt.trigger("d", run_id="r", conf={"a": conf})).wait()
        await rt.signal("s", signal)
        await rt.emit_asset_event("e", {"a": event})

    async def details(client):
        return (await client.get_run("d", "r")).details

    for listing in details, Client.list_runs, Client.list_signals, Client.list_asset_events:
        forget(monkeypatch)
        async with Client(db) as client:
            assert "***" in (text := repr(await listing(client))) and "HUSH" not in text
    async with Client(db) as client:
        await client.clean("2200-01-01", tables=["signal", "asset_event"])
        noted = repr(await client.session.db.fetch("SELECT * FROM hidden_text"))
        assert PLANTED.findall(noted) == [conf]


async def test_a_long_line_or_error_is_not_cut_through_a_secret(sqlite_db, tmp_path, monkeypatch):
    forget(monkeypatch)
    (tmp_path / "long.py").write_text(
        """
from runtime.sdk import DAG, task

with DAG("long"):
    @task(executor="process")
    def talk():
        secret = "HUSH" + "known, only to the leader"
        print("x" * 2**20, secret[:12], end="", flush=True)
        print(secret[12:])
        raise ValueError((secret + " ") * 20_000)

    talk()
"""
    )
    masking.add_secret("HUSHknown, only to the leader")
    async with Runtime(sqlite_db, [tmp_path / "long.py"]) as rt:
        await rt.loaded()
        run = await (await rt.trigger("long")).wait(PATIENCE)
        log = await run.log("talk")
    assert "x ***\n" in log
    assert set(re.findall(r"ValueError: (.*)", log, re.DOTALL)[0].split()) == {"***"}
