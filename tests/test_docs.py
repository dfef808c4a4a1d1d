"""Every Python example in the manual runs, and every link in it leads somewhere."""

import re
import runpy
import subprocess
import sys
from pathlib import Path

import pytest

from runtime.settings import Settings

ROOT = Path(__file__).parent.parent
PAGES = sorted([*ROOT.glob("*.md"), *ROOT.glob("docs/*.md")])
EXAMPLES = [
    pytest.param(code, id=f"{page.stem}-{number}")
    for page in PAGES
    for number, code in enumerate(
        re.findall(r"^```python\n(.*?)^```", page.read_text(), re.M | re.S)
    )
]


@pytest.mark.parametrize("code", EXAMPLES)
def test_the_example_runs(code, tmp_path, request, monkeypatch):
    if "DATABASE_URL" in code:
        monkeypatch.setenv("DATABASE_URL", request.getfixturevalue("postgres_db"))
    (tmp_path / "example.py").write_text(code)
    command = [sys.executable, "example.py"]
    done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, timeout=120)
    assert done.returncode == 0, done.stderr


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.stem)
def test_links_lead_to_files_and_headings(page):
    for path, heading in re.findall(r"\]\((?!\w+:)([^)#]*)#?([^)]*)\)", page.read_text()):
        target = page.parent / path if path else page
        assert target.exists(), path
        if heading:
            titles = re.findall(r"^#+ (.*)", target.read_text(), re.M)
            assert heading in [re.sub(r"[^\w -]", "", t).lower().replace(" ", "-") for t in titles]


@pytest.mark.parametrize("name", ["api", "cli", "settings"])
def test_the_generated_tables_are_fresh(name):
    page = (ROOT / f"docs/{name}.md").read_text()
    assert "<!-- generated" in page
    assert runpy.run_path(ROOT / "docs/generate.py")["refreshed"](page) == page, "Run `make docs`."


def test_the_files_that_type_checkers_read_are_fresh():
    for path, write in runpy.run_path(ROOT / "docs/stub.py")["FILES"].items():
        assert path.read_text() == write(), "Run `make docs`."


def test_the_architecture_maps_every_folder_and_names_only_paths_that_exist():
    page = (ROOT / "docs/architecture.md").read_text()
    named = set(re.findall(r"`([\w/]+(?:/|\.pyi?))`", page))
    assert not [path for path in named if not (ROOT / path).exists()]
    folders = [init.parent for init in ROOT.glob("runtime/*/__init__.py")]
    assert {f"{folder.resolve().relative_to(ROOT.resolve())}/" for folder in folders} <= named


def test_every_setting_is_in_the_reference():
    listed = re.findall(r"^\| `(\w+)` \|", (ROOT / "docs/settings.md").read_text(), re.M)
    assert sorted(listed) == sorted(Settings.__struct_fields__)


def test_every_test_that_the_guarantees_name_exists():
    tests = "".join(path.read_text() for path in (ROOT / "tests").rglob("*.py"))
    named = re.findall(r"`(test_\w+)`", (ROOT / "docs/guarantees.md").read_text())
    assert named and not [name for name in named if f"def {name}(" not in tests]
