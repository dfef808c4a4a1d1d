"""Which files of a folder are run, which DAGs are found in them, and how failures are told."""

import os
import shutil
from pathlib import Path

import pytest

from runtime.errors import NotFound
from tests.runtime.loading.support import Variables, counting, dag_file, ids, scan, write

EXAMPLES = Path(__file__).parents[3] / "examples"

FACTORY = """
    from runtime.sdk import DAG, EmptyOperator
    def build(name):
        with DAG(name) as made:
            EmptyOperator(task_id="only")
        return made
"""


def errors_of(found):
    return {Path(error.file).name: (error.line, error.message) for error in found.errors}


async def test_dags_are_found_however_they_are_made(tmp_path):
    write(tmp_path / "lib/making.py", FACTORY)
    write(tmp_path / "looped.py", "from lib.making import build\nfor n in 'ab': build(n)")
    write(tmp_path / "team/__init__.py", "")
    write(tmp_path / "team/names.py", "NAME = 'c'")
    write(
        tmp_path / "team/various.py",
        """
        from runtime.sdk import DAG, dag
        from .names import NAME
        globals()[NAME] = DAG(NAME)
        @dag
        def d(): ...
        d()
        with DAG("unlisted", auto_register=False): ...
        """,
    )
    found = await scan(tmp_path)
    assert (ids(found), found.errors) == (["a", "b", "c", "d"], [])
    first = found.dags[0]
    assert first.source.path == str(tmp_path / "looped.py")
    assert first.text == (tmp_path / "looped.py").read_text()
    assert first.parse_seconds > 0


async def test_a_dag_imported_from_another_dag_file_counts_once(tmp_path):
    write(tmp_path / "a.py", dag_file("a", "from z import dag as other"))
    write(tmp_path / "z.py", dag_file("z"))
    found = await scan(tmp_path)
    assert [Path(dag.source.path).name for dag in found.dags] == ["a.py", "z.py"]
    assert found.errors == []
    assert ids(await scan(tmp_path / "a.py")) == ["a"]


async def test_a_dag_imported_from_an_ignored_file_belongs_to_the_importer(tmp_path):
    write(tmp_path / ".runtimeignore", "lib/")
    write(tmp_path / "lib/made.py", dag_file("made"))
    entry = write(tmp_path / "entry.py", "import lib.made")
    for path in (tmp_path, entry):
        assert [dag.source.path for dag in (await scan(path)).dags] == [str(entry)]


async def test_a_subfolder_may_have_the_name_by_which_the_folder_is_imported(tmp_path, monkeypatch):
    write(tmp_path / "flows/__init__.py", "")
    write(tmp_path / "flows/flows/daily.py", dag_file("daily"))
    monkeypatch.syspath_prepend(tmp_path)
    assert ids(await scan(tmp_path / "flows")) == ["daily"]


async def test_a_script_that_shares_helpers_with_airflow_files_is_not_run(tmp_path):
    dags, tally = tmp_path / "dags", tmp_path / "tally"
    write(dags / "tokens.py", "from airflow.models import Variable")
    write(dags / "places.py", "HOME = '/opt/airflow/dags'")
    write(dags / "making.py", "from airflow import DAG\ndef build(name): return DAG(name)")
    write(dags / "entry.py", "import places, tokens, making\nmade = making.build('made')")
    write(dags / "purge.py", "import tokens\n" + counting(tally))
    write(dags / "tidy.py", "import places\n" + counting(tally))
    write(dags / "rotate.py", "from airflow.models import Variable\n" + counting(tally))
    found = await scan(dags)
    assert (ids(found), errors_of(found), tally.exists()) == (["made"], {}, False)


async def test_only_files_that_can_hold_a_dag_are_run(tmp_path, monkeypatch):
    dags, tally = tmp_path / "dags", tmp_path / "tally"
    write(tmp_path / "installed/company/making.py", FACTORY)
    write(tmp_path / "installed/plain_library.py", "")
    monkeypatch.syspath_prepend(tmp_path / "installed")
    write(dags / "quiet.py", "from company.making import build\nbuild('quiet')")
    write(dags / "lost.py", "from not_installed import build\nbuild('lost')")
    write(dags / "script.py", "import json\n" + counting(tally))
    write(dags / "job.py", "import plain_library\n" + counting(tally))
    write(dags / "env/pyvenv.cfg", "")
    for skipped in ("env/lib/x.py", ".hidden/x.py", ".x.py", "node_modules/x.py"):
        write(dags / skipped, dag_file("skipped", counting(tally)))
    found = await scan(dags)
    assert ids(found) == ["quiet"]
    assert errors_of(found) == {
        "lost.py": (1, "ModuleNotFoundError: No module named 'not_installed'")
    }
    assert not tally.exists()


async def test_ignore_files_nest_and_negate(tmp_path):
    (tmp_path / ".runtimeignore").write_bytes(b"\xef\xbb\xbfold_*.py\r\n# note\r\n/drafts/\r\n")
    write(tmp_path / "team/.runtimeignore", "!old_but_gold.py\n/local.py")
    for name in ("old_a", "drafts/b", "team/old_c", "team/old_but_gold", "team/local", "local"):
        write(tmp_path / f"{name}.py", dag_file(name.replace("/", ".")))
    assert ids(await scan(tmp_path)) == ["local", "team.old_but_gold"]


async def test_each_failure_is_told_with_its_line_and_harms_no_other_file(tmp_path, capfd):
    bad = {
        "raises": "1 / 0",
        "exits": "import sys; sys.exit(3)",
        "vanishes": "import os; os._exit(7)",
        "crashes": "import ctypes; ctypes.string_at(0)",
        "hangs": "import threading; threading.Event().wait()",
        "syntax": "def (",
        "deeper": "import helper",
    }
    for name, line in bad.items():
        write(tmp_path / f"{name}.py", dag_file(name, line))
    write(tmp_path / "helper.py", "\n\nraise KeyError('gone')")
    noise = "import os, sys; print('out'); os.system('echo child'); sys.stderr.write('err')"
    write(tmp_path / "good.py", dag_file("good", noise))
    found = await scan(tmp_path, import_timeout=3)
    assert ids(found) == ["good"]
    assert found.loaded == [str(tmp_path / "good.py")]
    expected = {
        "raises.py": (2, "ZeroDivisionError: division by zero"),
        "exits.py": (2, "sys.exit(3)"),
        "vanishes.py": (None, "exit code 7"),
        "crashes.py": (2, "SIGSEGV"),
        "hangs.py": (2, "more than 3 s"),
        "syntax.py": (2, "SyntaxError"),
        "deeper.py": (2, "helper.py, line 3"),
    }
    errors = errors_of(found)
    assert errors.keys() == expected.keys()
    for name, (line, words) in expected.items():
        assert errors[name][0] == line, name
        assert words in errors[name][1]
    assert capfd.readouterr() == ("", "")


async def test_a_file_gets_no_secrets_no_descriptors_and_nothing_from_other_files(
    tmp_path, monkeypatch
):
    monkeypatch.setenv("RUNTIME_SECRET_KEY", "hush")
    monkeypatch.setenv("OWN_SETTING", "kept")
    look = """
        import json, os
        seen = [os.environ.get(name) for name in ("RUNTIME_SECRET_KEY", "OWN_SETTING")]
        seen += [hasattr(json, "touched")]
        seen += [any("held" in os.path.realpath(e) for e in os.scandir("/dev/fd"))]
        json.touched = True
    """
    for name in "abcdef":
        write(tmp_path / f"{name}.py", dag_file(name, look, "repr(seen)"))
    with open(tmp_path / "held", "w") as held:
        os.set_inheritable(held.fileno(), True)
        found = await scan(tmp_path)
    assert [dag.spec.description for dag in found.dags] == ["[None, 'kept', False, False]"] * 6


async def test_a_secret_that_was_read_is_masked_in_the_error(tmp_path):
    line = "from runtime.sdk import Variable; int(Variable.get('api_key'))"
    write(tmp_path / "a.py", dag_file("a", line))
    (error,) = (await scan(tmp_path, Variables(api_key="open-sesame"))).errors
    assert "ValueError" in error.message and "open-sesame" not in error.message


async def test_a_file_that_starts_a_runtime_on_its_own_folder_is_stopped(tmp_path):
    start = f"""
        import asyncio, runtime
        async def main():
            async with runtime.Runtime("sqlite:///{tmp_path}/state.db", {str(tmp_path)!r}) as rt:
                await rt.trigger("app")
        asyncio.run(main())
    """
    write(tmp_path / "app.py", dag_file("app", start))
    (error,) = (await scan(tmp_path)).errors
    assert "starts a Runtime while it is imported" in error.message


async def test_too_many_tasks_and_a_repeated_id_are_refused(tmp_path):
    write(tmp_path / "big.py", dag_file("big") + "    EmptyOperator(task_id='more')")
    write(tmp_path / "twice.py", dag_file("twice") + dag_file("twice"))
    errors = errors_of(await scan(tmp_path, max_tasks=1))
    assert "has 2 tasks, and max_tasks is 1" in errors["big.py"][1]
    assert "two DAGs with the id 'twice'" in errors["twice.py"][1]


async def test_a_duplicate_id_names_both_files_and_the_known_one_wins(tmp_path):
    a, b = (str(write(tmp_path / name, dag_file("same"))) for name in ("a.py", "b.py"))
    for known, winner, loser in (({}, a, b), ({"same": b}, b, a)):
        found = await scan(tmp_path, known=known)
        assert [dag.source.path for dag in found.dags] == [winner]
        (error,) = found.errors
        assert error.file == loser
        assert a in error.message and b in error.message


async def test_a_file_with_a_bom_and_crlf_is_the_same_as_a_clean_one(tmp_path):
    path = write(tmp_path / "a.py", dag_file("a", description="'café'"))
    (clean,) = (await scan(path)).dags
    path.write_bytes(b"\xef\xbb\xbf" + path.read_bytes().replace(b"\n", b"\r\n"))
    (saved,) = (await scan(path)).dags
    assert (saved.spec, saved.text, saved.source) == (clean.spec, clean.text, clean.source)


async def test_a_revision_follows_content_and_variables_and_nothing_else(tmp_path):
    here, there = tmp_path / "here", tmp_path / "there"
    reads = """
        from pathlib import Path
        from runtime.sdk import Variable
        Variable.get("mode"), Path(__file__).with_name("config.txt").read_text()
        def later(): import lazy
    """
    write(here / "a.py", dag_file("a", reads))
    write(here / "config.txt", "1")
    write(here / "lazy.py", "")

    async def revision(folder, mode="x"):
        return (await scan(folder, Variables(mode=mode))).dags[0].source.revision

    revisions = [await revision(here), await revision(here, "y")]
    shutil.copytree(here, there)
    write(there / "unrelated.txt", "")
    assert await revision(there) == revisions[0]
    for name in ("config.txt", "lazy.py"):
        write(here / name, "2")
        revisions.append(await revision(here))
    assert len(set(revisions)) == 4


async def test_files_may_have_any_name(tmp_path):
    names = ["json", "my-dag", "v1.2", "pytest", "with space", "päckchen/runtime"]
    for number, name in enumerate(names):
        write(tmp_path / f"{name}.py", dag_file(f"d{number}", "import json; json.dumps(1)"))
    found = await scan(tmp_path)
    assert (len(found.dags), found.errors) == (len(names), [])


async def test_a_missing_path_is_an_error_and_an_empty_folder_is_not(tmp_path):
    with pytest.raises(NotFound, match="nowhere"):
        await scan(tmp_path / "nowhere")
    found = await scan(tmp_path)
    assert (found.dags, found.errors, found.files) == ([], [], [])


async def test_the_yaml_example_makes_a_dag_of_each_entry():
    found = await scan(EXAMPLES / "yaml_dags")
    assert (ids(found), found.errors) == (["cleanup", "sales_report"], [])
    report = next(dag.spec for dag in found.dags if dag.spec.dag_id == "sales_report")
    assert sorted(report.tasks[-1].upstream) == ["check", "extract"]
