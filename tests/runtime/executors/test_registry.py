import sys

import pytest

from runtime.errors import InvalidInput
from runtime.executors.registry import create_executor
from runtime.executors.thread import ThreadExecutor
from runtime.settings import Settings

SETTINGS = Settings(loop_slots=5, thread_slots=6, process_slots=7)


def test_built_in_executors_take_their_slots_from_the_settings():
    made = [create_executor(name, {}, SETTINGS) for name in ("loop", "thread", "process")]
    assert [(each.parallelism, each.max_checks) for each in made] == [(5, 1024), (6, 6), (7, 7)]
    assert all(each.capabilities.immediate for each in made)


@pytest.mark.parametrize(
    "kind",
    [
        "thread",
        "runtime.executors.thread:ThreadExecutor",
        "runtime.executors.thread.ThreadExecutor",
        ThreadExecutor,
    ],
)
def test_an_alias_has_a_kind_and_options(kind):
    executor = create_executor("small", {"class": kind, "parallelism": 2}, SETTINGS)
    assert (type(executor), executor.parallelism) == (ThreadExecutor, 2)


def test_an_entry_point_is_found(tmp_path, monkeypatch):
    info = tmp_path / "plugin-1.0.dist-info"
    info.mkdir()
    (info / "METADATA").write_text("Name: plugin\nVersion: 1.0\n")
    (info / "entry_points.txt").write_text(
        "[runtime.executors]\nplugged = runtime.executors.thread:ThreadExecutor\n"
    )
    monkeypatch.syspath_prepend(tmp_path)
    assert isinstance(create_executor("plugged", {}, SETTINGS), ThreadExecutor)


@pytest.mark.parametrize(
    ("name", "options", "message"),
    [
        ("proces", {}, "Did you mean 'process'"),
        ("nowhere.Thing", {}, "cannot be imported from 'nowhere.Thing'"),
        ("os:getcwd", {}, "Name a subclass"),
        ("runtime.executors.base:Executor", {}, "defines execute"),
        ("thread", {"size": 3}, "'size'. It takes: parallelism"),
        ("thread", {"parallelism": 0}, "parallelism=0"),
        ("process", {"idle_timeout": "soon"}, "idle_timeout='soon'"),
        ("process", {"max_templates": 0}, "max_templates=0"),
    ],
)
def test_a_mistake_is_explained(name, options, message):
    with pytest.raises(InvalidInput, match=message):
        create_executor(name, options, SETTINGS)


@pytest.mark.parametrize("name", ["celery", "kubernetes"])
def test_a_missing_extra_says_how_to_install_it(name, monkeypatch):
    monkeypatch.setitem(sys.modules, f"runtime.executors.{name}", None)
    with pytest.raises(InvalidInput, match=rf'pip install "\.\[{name}\]"'):
        create_executor(name, {}, SETTINGS)
