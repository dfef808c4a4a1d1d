"""Variables, connections and masking."""

import base64
import json
import random
import re
import shlex
from urllib.parse import quote

import pytest

from runtime import Runtime
from runtime.sdk import DAG, BaseHook, Connection, Variable, codec, masking, task
from runtime.sdk.connection import from_environment_connection
from runtime.sdk.masking import add_secret, add_variable, looks_secret, mask, mask_value
from runtime.sdk.secrets import (
    SecretsBackend,
)
from runtime.sdk.support.semantics import BY_AIRFLOW_VERSION, NATIVE
from runtime.sdk.variable import from_environment_variable
from runtime.testing import sandbox
from runtime.triggers.host import ConnectionData


@pytest.mark.parametrize("spell", [str, repr, json.dumps, quote, shlex.quote, str.encode])
def test_a_secret_is_hidden_however_it_was_escaped(spell):
    add_secret("left'\"\\ é/right")
    masked = mask(f"a {spell('left' + chr(39) + chr(34) + chr(92) + ' é/right')} z")
    assert "***" in masked and "left" not in masked and "right" not in masked


@pytest.mark.parametrize("before", ["", "a:", "me:", "you:"])
@pytest.mark.parametrize("encode", [base64.b64encode, base64.urlsafe_b64encode])
def test_a_secret_is_hidden_in_base64_wherever_it_begins(encode, before):
    add_secret(secret := "p???>>>~~~é-word")
    for after in ("", "&", "&x"):
        masked = mask(encode(f"{before}{secret}{after}".encode()).decode())
        left, right = masked.split("***")
        assert len(left) <= 4 * len(before) / 3 + 1
        assert len(right.rstrip("=")) <= 4 * len(after) / 3 + 2


def test_overlapping_short_and_multi_line_secrets():
    add_secret(["abcdef", "defghi", "pw", "first line\nsecond line", "", "true"])
    assert mask("abcdefghi pw upward true") == "*** *** upward true"
    assert mask("> second line\n") == "> ***\n"


def test_a_confs_secrets_are_hidden_for_one_call_and_not_kept():
    conf = {"day": "monday", "auth": {"token": "only-this-run"}}
    assert mask("monday only-this-run", masking.secrets_of(codec.encode(conf))) == "monday ***"
    assert mask("only-this-run") == "only-this-run"


def test_a_secret_is_hidden_when_it_was_escaped_twice():
    add_secret(secret := 'left"\\/right')
    assert "right" not in mask(f"{json.dumps(secret)!r} {quote(json.dumps(secret))}")


def test_many_secrets_are_found_as_a_few_are():
    draw = random.Random(1)
    words = ["".join(draw.choices("abc", k=draw.randint(5, 30))) for _ in range(600)]
    add_secret(words)
    for _ in range(40):
        text = "".join(draw.choice(words)[draw.randint(0, 1) :] for _ in range(3))
        expected = {
            (at, at + len(word))
            for word in words
            for at in range(len(text))
            if text.startswith(word, at)
        }
        assert set(masking.known.spans(text)) == expected


def test_a_text_is_searched_no_more_after_thousands_of_secrets():
    class Counted(str):
        looks = 0

        def __contains__(self, part):
            self.looks += 1
            return super().__contains__(part)

        def __getitem__(self, place):
            self.looks += 1
            return super().__getitem__(place)

    looks = []
    for count in 100, 5000:
        add_secret([f"eyJhbGciOiJIUzI1NiJ9{number:08}" for number in range(count)])
        text = Counted("sent eyJhbGciOiJIUzI1NiJ900000007 on")
        assert mask(text) == "sent *** on"
        looks.append(text.looks)
    assert looks[0] == looks[1]


def test_a_secret_is_found_anywhere_in_a_large_value():
    secret = "pässwörd-😀😀😀"
    for before in range(2**20 - 32, 2**20 + 2, 3):
        data = codec.encode(b"\xff" * before + secret.encode() + b" xq7 ab1c ")
        assert masking.stored_in(data, masking.SecretSet([secret, "xq7"])) == {secret, "xq7"}


def test_no_cut_leaves_part_of_a_secret():
    add_secret("SECRET-TEXT")
    text = "aaaa SECRET-TEXT bbbb SECRET-TEXT cccc"
    for head in range(len(text)):
        for tail in range(len(text)):
            assert not re.search("[A-Z]", masking.mask_and_cut(text, head, tail))


@pytest.mark.parametrize("word", ["postgres", "shop"])
def test_a_password_is_not_given_away_by_stars_in_other_names(word):
    masking.add_connection(ConnectionData("db", host=f"{word}.dev.internal", password=word))
    public = f"import {word}; connecting to {word}.dev.internal as {word}"
    assert mask(public) == public
    assert mask(f"{word}://{word}:{word}@db") == f"{word}://{word}:***@db"
    assert mask(str({"user": word, "password": word})) == str({"user": word, "password": "***"})


def test_other_programs_passwords_in_the_environment_are_hidden():
    secret = {"PGPASSWORD": "hush-one", "GITHUB_TOKEN": "hush-two", "URL": "pg://me:hush3@db"}
    masking.add_environment(secret | {"PWD": "/home/me", "TOKENIZERS_CACHE": "/var/cache"})
    assert mask("hush-one hush-two hush3 /home/me /var/cache") == "*** *** *** /home/me /var/cache"


def test_names_decide_what_is_secret():
    assert all(map(looks_secret, ["DB_PASSWORD", "apiKey", "x-api-key", "accessToken"]))
    assert not any(map(looks_secret, ["region", "key", "author", 3]))
    add_variable("region", "north-one")
    add_variable("settings", '{"db": {"password": "inner-one", "host": "host-one"}}')
    add_variable("url", "postgres://me:in%40url@host/db")
    assert mask("north-one inner-one host-one in@url") == "north-one *** host-one ***"


def test_structured_values_are_masked_by_name_and_by_content():
    add_secret("known-one")
    value = {"token": {"a": 1}, "list": ["a known-one", "x://me:hidden@host", 2], "use_token": True}
    assert mask_value(value) == {
        "token": "***",
        "list": ["a ***", "x://me:***@host", 2],
        "use_token": True,
    }


@pytest.mark.parametrize(
    "fields",
    [
        {"conn_type": "postgres", "host": "Db.Example", "port": 5432, "schema": "a/b"},
        {"conn_type": "google_cloud", "login": "a@b", "password": "p:/?#@ %", "extra": {"a": "&"}},
        {"conn_type": "http", "host": "https://example.com", "login": "me", "port": 8443},
        {"conn_type": "sqlite", "host": "/var/data.db", "extra": {"nested": {"n": 1}}},
        {"conn_type": "redis", "host": "::1", "port": 1},
    ],
)
def test_a_connection_survives_its_uri_and_json_forms(fields):
    connection = Connection("c", **fields)
    for text in (connection.get_uri(), connection.as_json()):
        copy = Connection.parse("c", text + "\r\n")
        assert {k: v for k, v in copy.to_dict().items() if v} == {"conn_id": "c", **fields}


@pytest.mark.parametrize(
    "text",
    [
        "hush",
        "postgres://me:hush/hush@host/db",
        "postgres://me:12#hush@host/db",
        "postgres://me:[hush@host/db",
        '{"password": "hush", ',
        '{"pasword": "hush"}',
        '{"password": ["hush"]}',
    ],
)
def test_a_malformed_connection_is_refused_without_showing_it(text):
    with pytest.raises(ValueError, match="'c'") as raised:
        Connection.parse("c", text)
    assert "hush" not in str(raised.value)


def test_airflows_environment_names_count_only_for_airflow_files(monkeypatch):
    monkeypatch.setenv("AIRFLOW_VAR_A", "theirs")
    monkeypatch.setenv("AIRFLOW_CONN_C", "postgresql://host")
    assert from_environment_variable("a", NATIVE) is None
    assert from_environment_variable("a", BY_AIRFLOW_VERSION[3]) == "theirs"
    assert from_environment_connection("c", NATIVE) is None
    assert from_environment_connection("c", BY_AIRFLOW_VERSION[3]).conn_type == "postgres"
    monkeypatch.setenv("RUNTIME_VAR_A", "")
    assert from_environment_variable("a", BY_AIRFLOW_VERSION[3]) == ""


def test_outside_a_task_a_default_never_stands_in_for_the_store(monkeypatch):
    with pytest.raises(RuntimeError, match="outside a task"):
        Variable.get("region", "default")
    monkeypatch.setenv("RUNTIME_VAR_REGION", "north")
    assert Variable.get("region") == "north"


class Vault(SecretsBackend):
    async def get_variable(self, key):
        return {"first": "backend"}.get(key)

    def get_conn_value(self, conn_id):
        return {"vaulted": "http://vault-host"}.get(conn_id)


async def test_tasks_read_the_backend_then_the_environment_then_the_store(monkeypatch):
    monkeypatch.setenv("RUNTIME_VAR_FIRST", "environment")
    monkeypatch.setenv("RUNTIME_VAR_SECOND", "environment")

    @task
    async def on_loop():
        await Variable.aset("json", {"n": [1]}, serialize_json=True)
        await Variable.adelete("gone")
        host = (await BaseHook.aget_connection("vaulted")).host
        return [await Variable.aget("first"), Variable.get("second"), Variable.get("third"), host]

    @task
    def in_thread(text):
        with pytest.raises(KeyError, match="There is no variable 'gone'"):
            Variable.get("gone")
        return [Variable.get("json", deserialize_json=True), Variable.get("gone", None), text]

    with DAG("d") as dag:
        on_loop() >> in_thread("{{ var.json.json.n[0] }} {{ conn.get('no', conn.vaulted).host }}")
    async with sandbox(dag, secrets_backend=f"{__name__}:Vault") as rt:
        for key in ("first", "second", "third", "gone"):
            await rt.set_variable(key, "store")
        run = await rt.trigger("d")
        await run.result()
        assert await run.xcom("on_loop") == ["backend", "environment", "store", "vault-host"]
        assert await run.xcom("in_thread") == [{"n": [1]}, None, "1 vault-host"]


@pytest.mark.parametrize("template", ["{{ params.absent }}", "{{ var.value.absent }}"])
async def test_a_template_that_fails_names_its_field(template):
    @task
    async def show(text):
        return text

    with DAG("d") as dag:
        show(text=template)
    async with sandbox(dag) as rt:
        run = await (await rt.trigger("d")).wait()
        assert "The field 'op_kwargs' cannot be rendered." in await run.log("show")


LEAKY = """
import logging, os
from runtime.sdk import DAG, BashOperator, mask_secret, task

@task
def leak(password):
    print("printed", password)
    logging.getLogger("mine").warning("logged %s", password)
    mask_secret("made" + "-up-here")
    print("made" + "-up-here")
    return password, os.getpid()

@task
def fail(password):
    raise ValueError(f"refused {password}")

with DAG("d"):
    leak("{{ conn.db.password }}")
    fail("{{ var.value.api_token }}")
    BashOperator(task_id="shell", bash_command="echo said {{ conn.db.password | quote }}; env")
"""


async def test_secrets_used_in_another_process_are_masked(sqlite_db, tmp_path, monkeypatch):
    monkeypatch.setenv("RUNTIME_VAR_API_TOKEN", "hush-token")
    (tmp_path / "leaky.py").write_text(LEAKY)
    async with Runtime(sqlite_db, [tmp_path / "leaky.py"]) as rt:
        await rt.loaded()
        await rt.set_connection("db", "postgres://me:hush%27word@host/db")
        run = await (await rt.trigger("d")).wait()
        tasks = await run.tasks()
        shown = {
            t.task_id: f"{await run.log(t.task_id)}{await run.rendered(t.task_id)}" for t in tasks
        }
        assert "printed ***" in shown["leak"] and "logged ***" in shown["leak"]
        assert "said ***" in shown["shell"] and "RUNTIME_" not in shown["shell"]
        assert "echo said '***'" in (await run.rendered("shell"))["bash_command"]
        assert "refused ***" in shown["fail"]
        everything = f"{shown} {tasks} {await run.list_xcoms()}"
        assert "hush" not in everything and "made-up-here" not in everything
        assert (await run.xcom("leak"))[0] == "hush'word"


async def test_secrets_in_the_environment_are_hidden_before_anyone_reads_them(
    sqlite_db, monkeypatch
):
    key = "c3RvcmVkLWZpeHR1cmVzLW9ubHktbm90LXNlY3JldCE="
    environment = {
        "RUNTIME_SECRET_KEY": key,
        "RUNTIME_CONN_A": "postgres://me:hunter2@db/sales",
        "AIRFLOW_CONN_B": '{"conn_type": "http", "password": "hunter3"}',
        "AIRFLOW_CONN_C": "http://shop/?api_key=hunter4",
        "AIRFLOW_VAR_API_TOKEN": "hunter5",
        "RUNTIME_VAR_DSN": "host=db password=hunter6",
        "AIRFLOW__CORE__FERNET_KEY": "hunter7",
        "RUNTIME_VAR_REGION": "env PWD=northern make",
    }
    for name, value in environment.items():
        monkeypatch.setenv(name, value)

    @task
    async def dump():
        raise ValueError(environment)

    with DAG("d") as dag:
        dump()
    async with Runtime(sqlite_db, [dag]) as rt:
        log = await (await (await rt.trigger("d")).wait()).log("dump")
    assert "northern" in log and "hunter" not in log and key not in log
