"""Versions record the commit of their folder, and any two can be compared."""

import subprocess

from runtime import Runtime
from runtime.loading.git import commit_of
from tests.runtime.loading.support import write
from tests.runtime.loading.test_stored_code import deployed, finished, flow, waiting
from tests.runtime.web.support import connect, open_site
from tests.support import require


def git(folder, *words):
    identity = "-c", "user.name=test", "-c", "user.email=test@example.invalid"
    command = [require("git"), *identity, "-C", folder, *words]
    return subprocess.run(command, check=True, capture_output=True, text=True).stdout.strip()


def commit(repository):
    git(repository, "init")
    git(repository, "add", ".")
    git(repository, "commit", "-m", "Deploy")
    return git(repository, "rev-parse", "HEAD")


def swap(link, target):
    (draft := link.with_name("next")).symlink_to(target)
    draft.replace(link)


async def test_a_link_swap_deploys_a_commit_and_rolls_back(db, tmp_path):
    repository, current, commits = tmp_path / "repository", tmp_path / "current", []
    flow(repository / "dags", "return money.UNIT", "import money")
    for unit in ("dollars", "cents"):
        write(repository / "dags/money.py", f"UNIT = {unit!r}\n")
        commits.append(commit(repository))
        git(repository, "worktree", "add", "--detach", tmp_path / unit)  # As git-sync does.
    swap(current, tmp_path / "dollars")
    async with Runtime(db, current / "dags") as rt:
        await rt.loaded()
        swap(current, tmp_path / "cents")
        await deployed(rt, 2)
        regretted, upgraded = await waiting(rt), await waiting(rt)
        swap(current, tmp_path / "dollars")
        await deployed(rt, 3)
        found = [version.commit for version in await rt.list_versions("flow")]
        assert found == [commits[0], commits[1], commits[0]]
        await rt.upgrade("flow", upgraded.run_id)
        assert await finished(rt, regretted) == {"cents"}
        assert await finished(rt, upgraded) == {"dollars"}
        assert (await rt.compare_versions("flow", 1)).files == []


async def test_a_commit_is_marked_if_the_folders_code_differs_from_it(tmp_path):
    file = write(tmp_path / "dags/flow.py", "")
    folder = str(file.parent)
    assert await commit_of(folder) is None
    head = commit(tmp_path)
    write(tmp_path / "dags/output.csv", "")
    write(tmp_path / "elsewhere.py", "")
    assert await commit_of(folder) == await commit_of(str(file)) == head
    write(tmp_path / "dags/new.py", "")
    assert await commit_of(folder) == f"{head}-dirty"


async def test_only_an_admin_sees_how_a_helper_differs(sqlite_db, tmp_path):
    dags = tmp_path / "dags"
    write(dags / "keys.py", "WORD = 'first'\n")
    flow(dags, "return 1", "import keys")
    async with open_site(sqlite_db, [dags]) as site:
        await site.rt.loaded()
        write(dags / "keys.py", "WORD = 'second'\n")
        await deployed(site.rt, 2)
        flow(dags, "return 2", "import keys", more="BashOperator(task_id='more', bash_command=':')")
        await deployed(site.rt, 3)
        own, helper = (await site.get("/dags/flow/full-difference", old=1))["files"]
        assert "-WORD = 'first'\n+WORD = 'second'" in helper["diff"]
        token = await site.rt.create_token("operator", "operator")
        async with connect(f"{site.url}/api/v1", token) as http:
            assert (await http.get("/dags/flow/full-difference?old=1")).status_code == 403
            shown = (await http.get("/dags/flow/difference?old=1")).json()
            assert (await http.get("/dags/flow/difference?old=9")).status_code == 404
    assert (shown["added"], shown["changed"]) == (["more"], ["plain", "awaited"])
    assert shown["files"] == [
        own,
        helper | {"diff": None, "note": "Only an admin of all projects may see it."},
    ]
    assert "+    def plain(): return 2" in own["diff"]
