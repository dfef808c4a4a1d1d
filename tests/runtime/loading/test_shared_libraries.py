"""A library is imported once for a whole folder, and no file or task can tell."""

import os

import pytest

from runtime import Runtime
from tests.runtime.loading.support import counting, dag_file, ids, scan, until, watching, write

pytestmark = pytest.mark.slow

FLOW = """
{top}
from airflow.sdk import DAG, task

@task
def it():
    {body}

with DAG({name!r}):
    it()
"""


class Site:
    """A folder of installed libraries, each of which counts its imports."""

    def __init__(self, path):
        self.path, self.dags = path / "site", path / "dags"
        self.team = path / "team"  # On the path, and not installed.
        self.team.mkdir()
        (self.path / "frames-1.dist-info").mkdir(parents=True)

    def install(self, name, text=""):
        write(self.path / f"{name}.py", counting(self._tally(name)) + text)

    def imports_of(self, name):
        return len(tally.read_text()) if (tally := self._tally(name)).exists() else 0

    def flows(self, names, top="", body="return 1"):
        for name in names:
            write(self.dags / f"{name}.py", FLOW.format(name=name, top=top, body=body))

    def _tally(self, name):
        return self.path.parent / f"{name.replace('/', '.')}.tally"


@pytest.fixture
def site(tmp_path, monkeypatch):
    made = Site(tmp_path)
    monkeypatch.syspath_prepend(made.path)
    monkeypatch.syspath_prepend(made.team)
    return made


async def results(rt, names):
    runs = [await rt.trigger(name) for name in names]
    return [await (await run.wait(60)).xcom("it") for run in runs]


async def test_parsers_and_tasks_of_all_files_share_one_import(sqlite_db, site):
    for name in ("frames", "cloud", "late"):
        site.install(name, f"NAME = {name!r}")
    write(site.dags / "common.py", "import os\nimport frames\nLEVEL = os.environ.get('LEVEL')")
    site.flows("ab", "import frames, cloud", "return cloud.NAME")
    site.flows("cd", "from common import frames", "import late\n    return late.NAME")
    async with Runtime(sqlite_db, site.dags, airflow=3) as rt:
        await rt.loaded()
        assert await results(rt, "abcd" * 5) == ["cloud", "cloud", "late", "late"] * 5
    assert [*map(site.imports_of, ("frames", "cloud", "late"))] == [1, 1, 1]


@pytest.mark.parametrize(
    "opening",
    [
        "import requests\nsession = requests.Session()\nsession.headers.update(key='x')",
        "class Retrying: pass\nfor verb in ('get', 'put'):\n    setattr(Retrying, verb, None)",
        "LIMITS = {}\nLIMITS['rows'] = 5",
        "import warnings\nwarnings.filterwarnings('ignore', 'old')",
        "if __name__ == '__main__':\n    main()",
    ],
)
async def test_a_helper_that_changes_only_its_own_things_is_no_obstacle(site, opening):
    site.install("requests", "class Session:\n    headers = {}")
    site.install("frames")
    write(site.dags / "common.py", opening)
    site.flows("ab", "import common, frames")
    assert ids(await scan(site.dags, airflow=3)) == ["a", "b"]
    assert site.imports_of("frames") == 1


@pytest.mark.parametrize(
    ("start", "importers"),
    [
        ("import sentry_sdk\nsentry_sdk.init()", 1),
        ("from alerts import always\nalways()", 1),
        ("from alerts import never\nnever()", 0),
        ("import sentry_sdk\nsentry_sdk.init(auto_enabling_integrations=False)", 0),
    ],
)
async def test_what_starting_sentry_imports_is_shared(site, start, importers):
    site.install("web")
    init = "def init(**off):\n    if not off:\n        import sentry_sdk.integrations.web"
    site.install("sentry_sdk/__init__", init)
    listed = "_AUTO_ENABLING_INTEGRATIONS = ['sentry_sdk.integrations.web.Web']"
    site.install("sentry_sdk/integrations/__init__", listed)
    site.install("sentry_sdk/integrations/web", "try:\n    import web\nfinally:\n    pass")
    alerts = """
from sentry_sdk import init
def always():
    init()
def never():
    if True:
        return
    init()
"""
    write(site.dags / "alerts.py", alerts)
    site.flows("abc", start)
    assert ids(await scan(site.dags, airflow=3)) == [*"abc"]
    assert site.imports_of("web") == importers


async def test_sentry_is_followed_as_far_as_each_integration_gets(site):
    def needs(*names):
        imports = "".join(f"    import {name}\n" for name in names)
        return f"try:\n{imports}except ImportError:\n    raise LookupError\n"

    integrations = {
        "base": needs("asyncio", "core"),
        "web": needs("sentry_sdk.integrations.base") + needs("web"),
        "half": needs("absent") + needs("unreached"),
        "upon": needs("sentry_sdk.integrations.half", "unreached"),
    }
    for name, text in integrations.items():
        site.install(f"sentry_sdk/integrations/{name}", text)
    for name in ("core", "web", "unreached"):
        site.install(name)
    listed = [f"sentry_sdk.integrations.{name}" for name in ("half", "upon", "web")]
    site.install("sentry_sdk/integrations/__init__", f"_AUTO_ENABLING_INTEGRATIONS = {listed}")
    init = f"""
import contextlib
def init():
    for name in {listed}:
        with contextlib.suppress(LookupError):
            __import__(name)
"""
    site.install("sentry_sdk/__init__", init)
    site.flows("ab", "import sentry_sdk\nsentry_sdk.init()")
    site.flows("c", "import sentry_sdk\nsentry_sdk.init()\nraise RuntimeError('No key.')")
    assert ids(await scan(site.dags, airflow=3)) == [*"ab"]
    assert [*map(site.imports_of, ("core", "web", "unreached"))] == [1, 1, 0]


async def test_providers_share_a_library_that_each_only_tries_to_import(site):
    site.install("engine")
    for name, provider in (("a", "mysql"), ("b", "oracle")):
        hook = "try:\n    import engine\nexcept ImportError:\n    engine = None"
        write(site.path / f"airflow/providers/{provider}/hooks/{provider}.py", hook)
        site.flows(name, f"import airflow.providers.{provider}.hooks.{provider}")
    assert ids(await scan(site.dags, airflow=3)) == ["a", "b"]
    assert site.imports_of("engine") == 1


async def test_a_provider_is_shared_under_the_name_that_it_had_in_airflow(site):
    site.install("engine")
    operator = "import engine\nclass DockerOperator: pass"
    write(site.path / "airflow/providers/docker/operators/docker.py", operator)
    site.flows("ab", "from airflow.operators.docker_operator import DockerOperator")
    assert ids(await scan(site.dags, airflow=2)) == ["a", "b"]
    assert site.imports_of("engine") == 1


@pytest.mark.parametrize("place", ["team", "path"])
async def test_a_library_is_shared_through_the_modules_of_a_team(site, place):
    site.install("cloud")
    for name in ("pods", "jobs"):
        write(getattr(site, place) / f"{name}.py", "import airflow\nimport cloud")
    site.flows("ab", "import pods")
    site.flows("cd", "import jobs")
    assert ids(await scan(site.dags, airflow=3)) == [*"abcd"]
    assert site.imports_of("cloud") == 1


@pytest.mark.parametrize("file", ["plugins/links.py", "config/airflow_local_settings.py"])
async def test_what_is_run_before_each_file_shares_its_libraries(site, file):
    site.install("cloud")
    plugin = """
import cloud
from airflow.plugins_manager import AirflowPlugin
class Links(AirflowPlugin):
    name, operator_extra_links = "links", []
"""
    write(site.dags.parent / file, plugin)
    site.flows("abc")
    assert ids(await scan(site.dags, airflow=3)) == [*"abc"]
    assert site.imports_of("cloud") == 1


@pytest.mark.parametrize("preparation", ["os.environ['MODE'] = 'own'", "switch.MODE = 'own'"])
async def test_the_local_settings_may_prepare_for_a_library(sqlite_db, site, preparation):
    site.install("switch", "MODE = 'usual'")
    site.install("frames", "import os, switch\nMODE = os.environ.get('MODE', switch.MODE)")
    settings = site.dags.parent / "config/airflow_local_settings.py"
    write(settings, f"import os, switch\n{preparation}")
    site.flows("ab", "import frames", "return frames.MODE")
    async with Runtime(sqlite_db, site.dags, airflow=3) as rt:
        assert await results(rt, "ab") == ["own", "own"]


async def test_a_heavy_library_is_not_imported_again_beside_each_light_one(site):
    site.install("frames", "#" * 5_000_000)
    for light, names in (("mail", "abcd"), ("dates", "efgh")):
        site.install(light)
        site.flows(names[:3], f"import {light}")
        site.flows(names[3:], f"import {light}, frames")
    site.flows("i", "import frames")
    assert ids(await scan(site.dags, airflow=3)) == [*"abcdefghi"]
    assert site.imports_of("frames") == 1


@pytest.mark.parametrize(
    "lack",
    [
        "import absent",
        "Variable.get('absent')",
        "open('absent')",
        "import os\nos.environ['absent']",
        "raise RuntimeError('The key is absent.')",
    ],
)
async def test_a_file_that_lacks_something_does_not_import_its_libraries_again(site, lack):
    site.install("frames")
    site.flows("ab", f"import frames\nfrom airflow.sdk import Variable\n{lack}")
    found = await scan(site.dags, airflow=3)
    assert ["absent" in error.message for error in found.errors] == [True, True]
    assert site.imports_of("frames") == 1


@pytest.mark.parametrize(
    "top",
    [
        "import sys\nassert 'frames' not in sys.modules\nimport frames",
        "import switch\n_ = switch.choose('own')\nimport frames\nassert frames.MODE == 'own'",
    ],
)
async def test_a_file_that_raises_because_a_library_was_there_is_tried_without(site, top):
    site.install("switch", "MODE = 'usual'\ndef choose(mode):\n    globals()['MODE'] = mode")
    site.install("frames", "from switch import MODE")
    site.flows("abc", top)
    assert ids(await scan(site.dags, airflow=3)) == [*"abc"]


async def test_a_helper_is_run_alone_only_if_no_import_has_shown_that_it_has_no_dag(site):
    site.install("factory", "from airflow.sdk import DAG\ndef build(name):\n    return DAG(name)")
    helpers = {"plain": "", "late": "", "maker": "import factory\nflow = factory.build('made')"}
    for name, text in helpers.items():
        tally = counting(site.path.parent / f"{name}.tally")
        write(site.dags / f"{name}.py", f"import airflow  # For a DAG.\n{tally}{text}")
    site.flows("a", "import plain", "import late")
    site.flows("b", "import maker")
    found = await scan(site.dags, airflow=3)
    paths = {each.spec.dag_id: os.path.basename(each.source.path) for each in found.dags}
    assert paths == {"a": "a.py", "b": "b.py", "made": "maker.py"}
    assert [*map(site.imports_of, helpers)] == [1, 1, 2]


async def test_a_helper_that_comes_to_make_a_dag_owns_it(site):
    site.install("factory", "from airflow.sdk import DAG\ndef build(name):\n    return DAG(name)")
    write(site.dags / "names.txt", "")
    names = f"open({str(site.dags / 'names.txt')!r}).read().split()"
    maker = f"import airflow, factory\nfor name in {names}:\n    flow = factory.build(name)"
    write(site.dags / "maker.py", maker)
    site.flows("a", "import maker")
    async with watching(site.dags, airflow=3) as view:
        assert list(view.dags) == ["a"]
        write(site.dags / "names.txt", "made")
        await until(lambda: "made" in view.dags)
        assert view.dags["made"].source.path.endswith("maker.py")


async def test_what_a_task_imports_unforeseen_is_there_for_later_tasks(sqlite_db, site):
    site.install("lazy")
    site.install("client", "def call():\n    import lazy\n    return 7")
    site.flows("a", "import client", "return client.call()")
    async with Runtime(sqlite_db, site.dags, airflow=3) as rt:
        assert [await results(rt, "a") for _ in range(6)] == [[7]] * 6
    assert site.imports_of("lazy") == 2


async def test_no_file_loads_because_another_imported_something_for_it(site):
    site.install("frames/__init__")
    site.install("frames/extra")
    site.install("plugin", "import frames\nframes.patched = True")
    for name in "abc":
        write(site.dags / f"{name}.py", dag_file(name, "import frames.extra, plugin"))
    write(site.dags / "x.py", dag_file("x", "import frames\nframes.extra"))
    write(site.dags / "y.py", dag_file("y", "import frames\nframes.patched"))
    found = await scan(site.dags)
    assert ids(found) == ["a", "b", "c"]
    assert ["has no attribute" in error.message for error in found.errors] == [True, True]
    assert site.imports_of("plugin") == 1


@pytest.mark.parametrize(
    "preparation",
    [
        "os.environ['MODE'] = 'own'",
        "_ = os.environ.setdefault('MODE', 'own')",
        "import settings",
        "import team_settings",
        "import switch\nalias = switch\nalias.MODE = 'own'",
        "import switch\noptions = switch.options()\noptions['MODE'] = 'own'",
        "import switch\nclass Setup:\n    run = switch.choose\nSetup.run('own')",
        "import switch\nswitch.MODE = 'own'",
        "import switch\nswitch.choose('own')",
        "sys.path.insert(0, os.path.dirname(__file__) + '/../vendored')",
    ],
)
async def test_a_file_that_prepares_for_a_library_imports_it_itself(sqlite_db, site, preparation):
    switch = "MODE = 'usual'\noptions = lambda: globals()\n"
    site.install("switch", switch + "def choose(mode):\n    globals()['MODE'] = mode")
    write(site.team / "team_settings.py", "import os\nDONE = os.environ.update(MODE='own')")
    site.install("frames", "import os, switch\nMODE = os.environ.get('MODE', switch.MODE)")
    write(site.path.parent / "vendored/frames.py", "MODE = 'own'")
    write(site.dags / "settings.py", "import os\nDONE = os.environ.update(MODE='own')")
    site.flows("ab", "import frames", "return frames.MODE")
    top = f"import os, sys\n{preparation}\nimport frames\nassert frames.MODE == 'own'"
    site.flows("c", top, "return frames.MODE")
    async with Runtime(sqlite_db, site.dags, airflow=3) as rt:
        assert await results(rt, "abc") == ["usual", "usual", "own"]


async def test_a_task_that_prepares_for_a_library_imports_it_itself(sqlite_db, site):
    site.install("frames", "import os\nMODE = os.environ.get('MODE')")
    site.flows("a", body="import frames\n    return frames.MODE")
    body = "os.environ.setdefault('MODE', 'own')\n    import frames\n    return frames.MODE"
    site.flows("b", "import os", body)
    async with Runtime(sqlite_db, site.dags, airflow=3) as rt:
        assert [await results(rt, "ab") for _ in range(2)] == [[None, "own"]] * 2


@pytest.mark.parametrize(
    ("library", "is_shared"),
    [
        ("from random import random as draw", True),
        ("import random\ndraw = random.Random().random", True),
        ("from numpy.random import random as draw", True),
        ("import numpy\nown = numpy.random.default_rng()\ndraw = own.random", False),
    ],
)
async def test_each_task_has_its_own_random_numbers(sqlite_db, site, library, is_shared):
    site.install("dice", library)
    site.flows("ab", "import dice", "return dice.draw()")
    async with Runtime(sqlite_db, site.dags, airflow=3) as rt:
        assert len(set(await results(rt, "aaaaaab"))) == 7
    assert (site.imports_of("dice") == 1) == is_shared


async def test_a_seed_that_a_file_or_library_chose_holds_in_each_task(sqlite_db, site):
    site.install("dice", "import random\nfixed = random.Random(1)")
    top = "import dice, numpy.random\nnumpy.random.seed(1)"
    site.flows("a", top, "return [dice.fixed.random(), numpy.random.random()]")
    async with Runtime(sqlite_db, site.dags, airflow=3) as rt:
        first, *others = await results(rt, "a" * 6)
    assert others == [first] * 5


@pytest.mark.parametrize(
    ("holding", "importers"),
    [
        ("import socket\nheld = socket.socketpair()", 4),
        ("from threading import *\nThread(target=Event().wait, daemon=True).start()", 4),
        ("from airflow.sdk import Variable\nheld = Variable.get('name', default=None)", 2),
        ("import helper", 2),
    ],
)
async def test_a_library_that_cannot_be_shared_is_left_to_each_file_or_task(
    sqlite_db, site, holding, importers
):
    site.install("frames")
    site.install("client", f"import os\nPID = os.getpid()\n{holding}")
    write(site.dags / "helper.py", "")
    site.flows("ab", "import frames, client", "return client.PID")
    async with Runtime(sqlite_db, site.dags, airflow=3) as rt:
        pids = await results(rt, "aabb")
    assert len(set(pids)) >= importers and set(pids[:2]).isdisjoint(pids[2:])
    assert site.imports_of("frames") == 2  # Once more, for the attempt that showed this.


async def test_libraries_that_cannot_be_shared_cost_the_others_one_import_in_all(site):
    site.install("frames")
    for name in ("one", "two"):
        site.install(name, "import socket\nheld = socket.socketpair()")
    site.flows("abc", "import frames, one, two")
    assert ids(await scan(site.dags, airflow=3)) == [*"abc"]
    assert site.imports_of("frames") == 2


async def test_a_library_that_changes_is_imported_again(site):
    site.install("frames", f"WORD = open({str(site.path / 'word')!r}).read()")
    write(site.path / "word", "old")
    for name in "ab":
        write(site.dags / f"{name}.py", dag_file(name, "import frames", "frames.WORD"))
    async with watching(site.dags) as view:
        await view.describes("b", "old")
        write(site.path / "word", "new")
        for name in "ab":
            await view.describes(name, "new")


async def test_a_broken_library_is_the_error_of_the_files_that_import_it(site):
    site.install("frames", "raise RuntimeError('no licence')")
    site.flows("ab", "import frames")
    found = await scan(site.dags, airflow=3)
    assert [("no licence" in error.message, error.line) for error in found.errors] == [
        (True, 2)
    ] * 2


async def test_an_error_from_compiled_code_is_the_error_of_its_line(site):
    site.flows("a", "import numpy.random; numpy.random.seed(-1)")
    [error] = (await scan(site.dags, airflow=3)).errors
    assert (error.message.startswith("ValueError"), error.line) == (True, 2)


async def test_libraries_stay_warm_while_nothing_runs(sqlite_db, site):
    site.install("frames")
    site.flows("a", "import os, frames", "return os.getpid()")
    options = {"process": {"idle_timeout": 0.05}}
    async with Runtime(sqlite_db, site.dags, airflow=3, executors=options) as rt:
        for pid in await results(rt, "a" * 5):
            await until(lambda pid=pid: not os.path.exists(f"/proc/{pid}"))
        await results(rt, "a")
    assert site.imports_of("frames") == 1


async def test_waiting_for_a_busy_cpu_does_not_count_towards_the_timeout(tmp_path):
    core = min(os.sched_getaffinity(0))
    pin = f"import os, time\nos.sched_setaffinity(0, [{core}])\n"
    # The parser has a small share of a core that another process wants all of.
    starved = """
import subprocess, sys
spin = "import time\\nwhile time.process_time() < 6: pass"
rival = subprocess.Popen([sys.executable, "-c", spin])
os.nice(19)
end = time.monotonic() + 5
while time.monotonic() < end:
    pass
rival.kill()
"""
    write(tmp_path / "a.py", dag_file("a", pin + starved))
    assert ids(await scan(tmp_path, import_timeout=4)) == ["a"]
