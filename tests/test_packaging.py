"""The project as users get it: installed outside the checkout, beside an app's own modules."""

import os
import shutil
import subprocess
import sys
import zipfile
from pathlib import Path

import pytest

CHECKOUT = Path(__file__).parents[1]
FOLDERS = ("runtime", "sdk", "stores", "triggers")

APP = """
import asyncio

import sdk, stores, triggers
import runtime
from runtime.sdk import DAG, task

with DAG("embedded") as embedded:
    @task
    async def owners():
        return [sdk.OWNER, stores.OWNER, triggers.OWNER]
    owners()

async def main():
    async with runtime.Runtime("sqlite:///state.db", dags=[embedded, "filed.py"]) as rt:
        for dag_id in ("embedded", "filed"):
            run = await (await rt.trigger(dag_id)).wait()
            print(run.state, *await run.xcom("owners"))
    print(runtime.__file__)

asyncio.run(main())
"""

FILED = """
import sdk, stores, triggers
import runtime
from runtime.sdk import DAG, task

with DAG("filed"):
    @task
    def owners():
        return [sdk.OWNER, stores.OWNER, triggers.OWNER, runtime.__file__]
    owners()
"""


def call(*words, **options):
    done = subprocess.run(list(map(str, words)), capture_output=True, text=True, **options)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


def pip(action, *words):
    """Builds with the setuptools of the tests' environment, so that it needs no network."""
    offline = "--no-deps", "--no-index", "--no-build-isolation", "--no-cache-dir"
    call(sys.executable, "-m", "pip", action, *offline, *words)


@pytest.fixture(scope="module")
def repository(tmp_path_factory):
    """The sources as they are now, committed to a repository of their own."""
    folder = tmp_path_factory.mktemp("repository")
    for name in FOLDERS:
        caches = shutil.ignore_patterns("__pycache__")
        shutil.copytree(CHECKOUT / name, folder / name, symlinks=True, ignore=caches)
    for name in ("pyproject.toml", "README.md", ".gitignore"):
        shutil.copy(CHECKOUT / name, folder)
    author = "-c", "user.name=Test", "-c", "user.email=test@example.com"
    for words in (["init"], ["add", "."], [*author, "commit", "--no-gpg-sign", "-m", "All"]):
        call("git", *words, cwd=folder)
    return folder


@pytest.fixture(scope="module")
def wheel(repository, tmp_path_factory):
    folder = tmp_path_factory.mktemp("wheel")
    pip("wheel", "--wheel-dir", folder, repository)
    (built,) = folder.glob("*.whl")
    return built


@pytest.mark.slow
def test_the_wheel_holds_every_file_under_one_name(repository, wheel):
    tracked = call("git", "ls-files", *FOLDERS, cwd=repository).splitlines()
    files = {name for name in tracked if not (repository / name).is_symlink()}
    expected = {name if name.startswith("runtime/") else f"runtime/{name}" for name in files}
    with zipfile.ZipFile(wheel) as archive:
        packed = {name for name in archive.namelist() if ".dist-info/" not in name}
    assert packed == expected
    assert {"runtime/py.typed", "runtime/web/static/index.html"} <= packed


@pytest.mark.parametrize("source", ["wheel", "git"])
@pytest.mark.slow
def test_it_runs_in_an_app_with_modules_named_as_our_folders(source, repository, wheel, tmp_path):
    site, app = tmp_path / "site", tmp_path / "app"
    requirement = wheel if source == "wheel" else f"git+{repository.as_uri()}"
    pip("install", "--no-compile", "--target", site, requirement)
    app.mkdir()
    for name in FOLDERS[1:]:
        (app / f"{name}.py").write_text("OWNER = 'app'\n")
    (app / "main.py").write_text(APP)
    (app / "filed.py").write_text(FILED)
    options = {"cwd": app, "env": os.environ | {"PYTHONPATH": str(site)}}
    ours = site / "runtime/__init__.py"
    assert call(sys.executable, "main.py", **options).splitlines() == [
        "success app app app",
        f"success app app app {ours}",
        str(ours),
    ]
    assert "1 DAG, 0 errors" in call(site / "bin/runtime", "check", "filed.py", **options)
