"""Files as Windows saves them load as clean ones do, or the error names the file and the remedy."""

import re
import zipfile

import pytest

from runtime import Runtime
from runtime.airflow.cfg import Cfg
from runtime.loading.survey import may_make_dags
from runtime.sdk import DAG
from runtime.sdk.exceptions import AirflowConfigException
from runtime.sdk.templating import TemplateError, render
from runtime.sdk.workloads import Source
from tests.runtime.loading.support import dag_file, ids, scan, write

ZIPPED = """
from runtime.sdk import DAG, task
with DAG("zipped"):
    @task
    async def read():
        from lib.words import WORD
        return WORD
    read()
"""
SCRIPTED = """
from airflow.providers.standard.operators.bash import BashOperator
from airflow.sdk import DAG
with DAG("scripted"):
    BashOperator(task_id="run", bash_command="run.sh")
"""


async def test_a_file_in_another_encoding_is_named_with_the_remedy(tmp_path):
    for name, encoding in {"marked": "utf-8-sig", "wide": "utf-16", "western": "cp1252"}.items():
        text = dag_file(name, description="'café'")
        (tmp_path / f"{name}.py").write_text(text, encoding, newline="\r\n")
    write(tmp_path / "user.py", dag_file("user", "import words"))
    (tmp_path / "words.py").write_text("WORD = 1", "utf-16")
    (tmp_path / "notes.md").write_text("Notes", "utf-16")
    write(
        tmp_path / "noted.py",
        f"from airflow.sdk import DAG\nDAG('noted', doc_md='{tmp_path}/notes.md')",
    )
    (tmp_path / "team").mkdir()
    (tmp_path / "team/.airflowignore").write_text("old", "utf-16")
    found = await scan(tmp_path)
    assert ids(found) == ["marked"]
    errors = {error.file.rpartition("/")[2]: error.message for error in found.errors}
    causes = {"user.py": "words.py", "noted.py": "notes.md", "team": ".airflowignore"}
    for file, cause in (causes | {"wide.py": "wide.py", "western.py": "western.py"}).items():
        assert cause in errors[file]
        assert "as UTF-8" in errors[file]


async def test_an_archive_from_powershell_runs(sqlite_db, tmp_path):
    (dags := tmp_path / "dags").mkdir()
    with zipfile.ZipFile(dags / "TEAM.ZIP", "w") as archive:
        archive.writestr("flow.py", ZIPPED)
        archive.writestr("lib\\", "")
        archive.writestr("lib\\__init__.py", "")
        archive.writestr("lib\\words.py", "WORD = 'found'")
    async with Runtime(sqlite_db, dags) as rt:
        await rt.loaded()
        run = await rt.trigger("zipped")
        await run.result(60)
        assert await run.xcom("read") == "found"


def test_an_installed_factory_with_a_byte_order_mark_is_seen_to_make_dags(tmp_path, monkeypatch):
    (tmp_path / "marked_factory.py").write_text("from airflow import DAG\n", "utf-8-sig")
    monkeypatch.syspath_prepend(tmp_path)
    assert may_make_dags("marked_factory")


async def test_templates_with_a_mark_are_stored_with_what_they_include(tmp_path, sqlite_db):
    write((dags := tmp_path / "dags") / "flow.py", SCRIPTED)
    (dags / "run.sh").write_text("true\n{% include 'part.sh' %}", "utf-8-sig", newline="\r\n")
    (dags / "part.sh").write_text("echo café", "utf-8-sig")
    async with Runtime(sqlite_db, dags) as rt:
        await rt.loaded()
        run = await rt.trigger("scripted")
        await run.result(60)
        assert await run.xcom("run") == "café"


@pytest.mark.parametrize("encoding", ["cp1252", "utf-16"])
async def test_a_template_that_cannot_be_read_is_named_at_the_load_and_at_use(tmp_path, encoding):
    write(tmp_path / "flow.py", SCRIPTED)
    (tmp_path / "run.sh").write_text("{% include 'part.sh' %}")
    (tmp_path / "part.sh").write_text("echo café", encoding)
    said = r"'part\.sh' cannot be read: .* Save it as UTF-8"
    found = await scan(tmp_path)
    assert ids(found) == ["scripted"]
    [[warning]] = [file.warnings for file in found.migration.files]
    assert re.search(said, warning)
    with pytest.raises(TemplateError, match=said):
        render("{% include 'part.sh' %}", {}, dag=DAG("d", template_searchpath=str(tmp_path)))


@pytest.mark.parametrize(
    ("data", "said"),
    [
        ("[core]\nfernet_key = HUSH".encode("utf-16"), r"airflow\.cfg is not UTF-8"),
        (b"[core]\nfernet_key =\nHUSH", r"Line 3 of .*airflow\.cfg"),
        (b"fernet_key = HUSH", r"Line 1 of .*airflow\.cfg"),
        (b"[core]\nfernet_key = a%40HUSH", r"\[core\] fernet_key .* Write it as %%"),
    ],
)
def test_a_bad_airflow_cfg_is_named_and_not_quoted(tmp_path, monkeypatch, data, said):
    monkeypatch.setenv("AIRFLOW_CONFIG", str(tmp_path / "airflow.cfg"))
    (tmp_path / "airflow.cfg").write_bytes(data)
    with pytest.raises(AirflowConfigException, match=said) as raised:
        Cfg(Source("", str(tmp_path / "dags"))).get("core", "fernet_key")
    assert "HUSH" not in str(raised.value)
