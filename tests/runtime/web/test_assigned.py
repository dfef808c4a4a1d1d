"""An approval that is assigned to people and groups."""

import pytest

from runtime import Principal
from runtime.errors import InvalidInput, NotAllowed
from runtime.sdk import DAG, ApprovalOperator
from runtime.sdk.exceptions import ArgumentError
from tests.runtime.web.support import PATIENCE, connect, open_site


def assigned(*others):
    with DAG("release") as dag:
        users = ["Ann@example.com", {"id": "bob@example.com", "name": "Bob"}, *others]
        ApprovalOperator(task_id="ask", subject="Go?", assigned_users=users, assigned_groups="qa")
    return dag


@pytest.mark.parametrize(
    ("name", "groups"), [("ann@example.com", ()), ("bob@example.com", ()), ("kim", ("qa",))]
)
async def test_only_those_who_are_assigned_answer_by_any_way(sqlite_db, name, groups):
    async with open_site(sqlite_db, [assigned()]) as site:
        rt, place = site.rt, ("release", "r", "ask")
        await rt.signal("approval:ask", {"approved": True})
        run = await rt.trigger("release", run_id="r")
        (wait,) = (await site.until("/waiting", lambda page: page["items"]))["items"]
        assert wait["question"]["assigned_groups"] == ["qa"]
        assert "Ann@example.com or Bob or the group qa to answer" in await run.why("ask")

        path = "/dags/release/runs/r/tasks/ask"
        assert (
            await site.http.post(f"{path}/approval", json={"approved": True})
        ).status_code == 403
        with pytest.raises(InvalidInput, match="runtime's own"):
            await rt.signal(wait["signal"], {"approved": True}, dag_id="release", run_id="r")
        for other in Principal("qa", "admin"), Principal(name, "viewer", groups=groups):
            with pytest.raises(NotAllowed):
                await rt.acting_as(other).decide(*place, True)

        theirs = rt.acting_as(Principal(name, projects={"default": "operator"}, groups=groups))
        await theirs.decide(*place, True, comment="fine")
        await run.wait(PATIENCE)
        assert await run.xcom("ask") == {"approved": True, "by": name, "comment": "fine"}

        await rt.clear("release", "r")
        await site.until("/waiting", lambda page: page["items"])
        await theirs.decide(*place, False)
        await run.wait(PATIENCE)
        assert (await run.xcom("ask"))["approved"] is False


async def test_a_token_does_not_pass_for_the_person_whose_name_it_has(sqlite_db):
    async with open_site(sqlite_db, [assigned("token:ci")]) as site:
        run, path = await site.rt.trigger("release", run_id="r"), "/api/v1/dags/release/runs/r"
        await site.until("/waiting", lambda page: page["items"])
        for name, status in ("bob@example.com", 403), ("ci", 204):
            token = await site.rt.create_token(name, "operator", projects=["default"])
            async with connect(site.url) as http:
                await http.post("/api/v1/session", json={"token": token})
                await http.put(f"{path}/note", json={"text": name})
                assert (await http.get(path)).json()["user_note"]["author"] == f"token:{name}"
                answer = await http.post(f"{path}/tasks/ask/approval", json={"approved": True})
            assert answer.status_code == status
        await run.wait(PATIENCE)
        assert (await run.xcom("ask"))["by"] == "token:ci"
        assert "bob@example.com" not in {entry.actor for entry in await site.rt.list_audit()}


@pytest.mark.parametrize("wrong", [{"assigned_users": [{"id": "1"}]}, {"assigned_groups": 7}])
def test_what_names_nobody_is_refused(wrong):
    with DAG("release"), pytest.raises(ArgumentError, match=next(iter(wrong))):
        ApprovalOperator(task_id="ask", subject="Go?", **wrong)
