"""Zipped DAGs load and run, and an archive is a version like any other."""

import textwrap
import zipfile

import pytest

from runtime import Runtime
from tests.runtime.loading.support import dag_file, ids, scan, until, watching

FLOW = """
import importlib, importlib.resources, pkgutil
from {sdk} import DAG, BashOperator, task
from support import RELEASE

@task
{kind} def read():
    late = importlib.import_module("support." + "late").RELEASE
    by_path = (importlib.resources.files("support") / "data.txt").read_text()
    return [RELEASE, late, by_path, pkgutil.get_data("support", "data.txt").decode()]

with DAG("{name}", is_paused_upon_creation=False):
    BashOperator(task_id="script", bash_command="scripts/say.sh", pool="gate") >> read()
"""


def pack(path, files):
    path.parent.mkdir(exist_ok=True)
    with zipfile.ZipFile(draft := path.with_name(".draft"), "w", zipfile.ZIP_DEFLATED) as archive:
        for name, text in files.items():
            archive.writestr(name, textwrap.dedent(text))
    return draft.replace(path)


def release(folder, name, label, sdk, kind):
    flow = FLOW.format(name=name, sdk="runtime.sdk", kind=kind).replace("\n def", "\ndef")
    files = {
        "flow.py": f"import {sdk}\n{flow}",
        "support/__init__.py": f"RELEASE = {label!r}",
        "support/late.py": f"RELEASE = {label!r}",
        "support/data.txt": label,
        "scripts/say.sh": f"echo {{{{ {label!r} }}}}",
    }
    return pack(folder / f"{name}.zip", files)


@pytest.mark.parametrize(("sdk", "kind"), [("airflow.sdk", ""), ("runtime.sdk", "async")])
async def test_each_run_has_the_archive_that_it_began_with(db, tmp_path, sdk, kind):
    async def has_two_versions():
        return len(await rt.list_versions("north")) == 2

    for name in ("north", "south"):
        release(tmp_path / "dags", name, name, sdk, kind)
    async with Runtime(db, tmp_path / "dags", airflow=3) as rt:
        await rt.set_pool("gate", 0)
        runs = {name: await rt.trigger(name) for name in ("north", "south")}
        release(tmp_path / "dags", "north", "newer", sdk, kind)
        await until(has_two_versions)
        runs["newer"] = await rt.trigger("north")
        await rt.set_pool("gate", 3)
        for label, run in runs.items():
            await run.wait(timeout=60)
            assert run.state == "success", await run.log("script") + await run.log("read")
            assert await run.xcom("script") == label
            assert await run.xcom("read") == [label] * 4


async def test_a_half_written_archive_keeps_its_dags_and_a_deleted_one_does_not(tmp_path):
    path = pack(tmp_path / "a.zip", {"flow.py": dag_file("a")})
    async with watching(tmp_path) as view:
        path.write_bytes(path.read_bytes()[:50])
        await until(lambda: view.errors)
        assert "a.zip cannot be read as a zip archive" in view.errors["flow.py"].message
        pack(path, {"flow.py": dag_file("a", description="'mended'")})
        await view.describes("a", "mended")
        assert not view.ever_retired
        path.unlink()
        await until(lambda: not view.dags)


async def test_other_archives_are_left_alone_or_named(tmp_path):
    pack(tmp_path / "data.zip", {"rows.csv": "1"})
    pack(tmp_path / "job.zip", {"main.py": "import missing_here"})
    pack(tmp_path / "odd.zip", {"flow.py": dag_file("odd"), "../out.py": dag_file("out")})
    (tmp_path / "text.zip").write_text("no archive")
    found = await scan(tmp_path)
    assert (ids(found), found.without_dags) == (["odd"], [])
    assert [error.file for error in found.errors] == [str(tmp_path / "text.zip")]
    assert ids(await scan(tmp_path / "odd.zip")) == ["odd"]
