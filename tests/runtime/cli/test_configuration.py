"""Variables, connections and pools, and the files that they travel in."""

import json
import stat
from pathlib import Path

import pytest

WAREHOUSE = {
    "conn_id": "warehouse",
    "conn_type": "postgres",
    "host": "db",
    "schema": "sales",
    "login": "app",
    "password": "0123",
    "port": 5432,
    "extra": '{"api_key": "k3y"}',
    "description": None,
}
URI = "postgres://app:0123@db:5432/sales?api_key=k3y"
YAML = """\
warehouse:
  conn_type: postgres
  description: null
  extra: '{"api_key": "k3y"}'
  host: db
  login: app
  password: 0123
  port: 5432
  schema: sales
"""


@pytest.mark.parametrize("value", ["none", "-5", "", '{"a": 1}', "two\nlines", "--dry-run"])
def test_a_variable_comes_back_as_it_was_set(cli, value):
    cli("variables", "set", "--", "key", value)
    assert cli("variables", "get", "key").out == f"{value}\n"


def test_a_variable_keeps_its_mark_as_a_secret(cli):
    cli("variables", "set", "DB_PASS", "first-one", "--secret")
    cli("variables", "set", "DB_PASS", "second-one")
    cli("variables", "export", "all.json")
    cli("variables", "delete", "DB_PASS")
    cli("variables", "import", "all.json")
    [listed] = json.loads(cli("variables", "list", "--json").out)
    assert (listed["value"], listed["is_secret"]) == ("***", True)
    assert cli("variables", "get", "DB_PASS").out == "second-one\n"
    cli("variables", "set", "DB_PASS", "not-private", "--no-secret")
    assert "not-private" in cli("variables", "list").out


def test_listings_mask_secrets(cli):
    cli("variables", "set", "api_key", "hunter2")
    cli("variables", "set", "shop", '{"user": "ada", "password": "hunter2"}')
    cli("variables", "set", "url", "https://ada:hunter2@shop.example")
    cli("variables", "set", "dsn", "DRIVER=x;PWD=hunter2;UID=ada")
    cli("connections", "add", "warehouse", "postgres://app:hunter2@db/?token=hunter2")
    cli("connections", "add", "odd", '{"conn_type": "http", "extra": "hunter2"}')
    listings = [("variables", "list"), ("connections", "list"), ("audit",)]
    for words in [*listings, ("connections", "get", "warehouse"), ("connections", "get", "odd")]:
        assert "hunter2" not in cli(*words).out + cli(*words, "--json").out
    assert '{"user": "ada", "password": "***"}' in cli("variables", "list").out
    assert "hunter2" in cli("connections", "get", "warehouse", "--reveal").out


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("c.json", json.dumps({"warehouse": WAREHOUSE})),
        ("c.json", json.dumps({"warehouse": URI})),
        ("c.YAML", YAML),
        (".env", f"# Exported\n\nwarehouse={URI}\n"),
        ("c.env", f"warehouse={json.dumps(WAREHOUSE)}\n"),
        ("c.env", f"export AIRFLOW_CONN_WAREHOUSE='{URI}'  # The main one\n"),
    ],
)
def test_connections_are_imported_as_people_save_them(cli, name, text):
    Path(name).write_text(text, encoding="utf-8-sig", newline="\r\n")
    cli("connections", "import", name)
    assert cli("connections", "get", "warehouse", "--reveal", "--json").json == WAREHOUSE


def test_variables_are_imported_without_changing_their_text(cli, write):
    text = """
        country: NO
        version: 1.10
        day: 2025-01-31
        7: {retries: 3, fast: true}
        noted: {value: 5, description: Five}
        price: {value: 5, unit: EUR}
    """
    cli("variables", "import", write("v.yml", text))
    assert cli("variables", "export").json == {
        "country": "NO",
        "version": "1.10",
        "day": "2025-01-31",
        "7": '{"retries": 3, "fast": true}',
        "noted": {"value": "5", "description": "Five"},
        "price": '{"value": 5, "unit": "EUR"}',
    }


@pytest.mark.parametrize(
    ("name", "text", "cause"),
    [
        ("c.json", '{"a": "http://a", "a": "http://b"}', "gives 'a' two values"),
        ("c.yaml", "a: http://a\na: http://b\n", "gives 'a' two values"),
        ("c.json", '{"a": "http://a", "b": {"hots": "b"}}', "unknown field 'hots'"),
        ("c.env", "", "is empty"),
        ("c.json", "[]", "must hold names with values"),
        ("c.yaml", "a: [hunter2\nb: 2", "not valid YAML at line 2"),
        ("c.env", "a=http://a\nhunter2\n", "Line 2"),
        ("c.env", "a=http://a # hunter2\n", "more than one way"),
        ("c.env", "a= # hunter2\n", "more than one way"),
        ("c.env", "a=postgres://me:12/hunter2@db/sales\n", "Percent-encode the /"),
    ],
)
def test_a_bad_file_imports_nothing(cli, write, name, text, cause):
    cli("db", "migrate")
    refusal = cli("connections", "import", write(name, text), code=2).err
    assert cause in refusal
    assert "hunter2" not in refusal
    assert cli("connections", "list", "--json").json == []


def test_what_is_stored_is_replaced_only_on_request(cli, write):
    cli("variables", "set", "region", "north")
    words = "variables", "import", write("v.json", '{"region": "south", "size": 3}')
    assert "other values: region" in cli(*words, code=2).err
    assert cli("variables", "export").json == {"region": "north"}
    cli(*words, "--existing", "skip")
    assert cli("variables", "export").json == {"region": "north", "size": "3"}
    cli(*words, "--existing", "overwrite")
    assert cli("variables", "get", "region").out == "south\n"
    cli("connections", "add", "shop", "http://old")
    assert "--overwrite" in cli("connections", "add", "shop", "http://new", code=2).err
    cli("connections", "add", "shop", "http://new", "--overwrite")
    assert cli("connections", "get", "shop", "--json").json["host"] == "new"


@pytest.mark.parametrize(
    ("kind", "making"),
    [
        ("variables", ["set", "it", '{"value": "é"}', "--description", "Odd"]),
        ("connections", ["add", "it", URI, "--description", "Main"]),
        ("pools", ["set", "it", "-1", "--rate", "5", "--per", "60", "--include-deferred"]),
    ],
)
def test_an_export_is_private_and_imports_to_the_same(cli, kind, making):
    cli(kind, *making)
    cli(kind, "export", "out.json")
    assert stat.S_IMODE(Path("out.json").stat().st_mode) == 0o600
    assert "exists" in cli(kind, "export", "out.json", code=2).err
    before = cli(kind, "export").json
    cli(kind, "delete", "it")
    assert "There is no" in cli(kind, "get", "it", code=2).err
    cli(kind, "import", "out.json")
    assert cli(kind, "export").json == before != {}


def test_a_number_that_differs_from_itself_is_no_duplicate(cli, write):
    cli("variables", "import", write("v.json", '{"ratio": NaN}'))
    assert cli("variables", "get", "ratio").out == "NaN\n"


@pytest.mark.parametrize("command", [["pools"], ["airflow", "pools"]])
def test_pools_are_imported_all_or_none(cli, tmp_path, command):
    cli("pools", "set", "old", 1)
    entries = {"first": {"slots": 2}, "second": {"slots": 3, "description": "a\x07"}}
    (tmp_path / "pools.json").write_text(json.dumps(entries))
    code = 1 if "airflow" in command else 2
    assert "control characters" in cli(*command, "import", "pools.json", code=code).err
    assert [pool["name"] for pool in cli("pools", "list", "--json").json] == ["old"]


def test_changing_a_pool_keeps_what_is_not_given(cli):
    cli("pools", "set", "api", 2, "The shop", "--rate", 5)
    cli("pools", "set", "api", 4)
    pool = cli("pools", "get", "api", "--json").json
    assert (pool["slots"], pool["rate"], pool["description"]) == (4, 5, "The shop")
    cli("pools", "set", "api", 4, "--rate", 0)
    assert cli("pools", "get", "api", "--json").json["rate"] is None


def test_an_extra_is_read_from_a_file(cli, write):
    write("extra.json", '{"region": "north"}')
    cli("connections", "add", "shop", "--type", "http", "--extra", "@extra.json")
    assert cli("connections", "get", "shop", "--json").json["extra"] == '{"region": "north"}'


@pytest.mark.parametrize(
    ("name", "value", "cause"),
    [
        ("DEFAULT_TIMEZONE", "Europe", "not a known time zone"),
        ("BASE_URL", "shop", "not an address"),
    ],
)
def test_a_wrong_setting_is_named(cli, monkeypatch, name, value, cause):
    monkeypatch.setenv(f"RUNTIME_{name}", value)
    assert cause in cli("pools", "list", code=2).err
