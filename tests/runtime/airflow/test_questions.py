"""A task's question can be answered by those whom it names, and only as it was shown."""

import pytest

from runtime import Changed, Conflict, InvalidInput, NotAllowed, Runtime
from tests.runtime.loading.support import until, write

pytestmark = pytest.mark.slow

FILE = """
from airflow.providers.standard.operators.hitl import ApprovalOperator, HITLOperator, request_input
from airflow.sdk import DAG, Param, task
from runtime.triggers.signal import ApprovalTrigger

with DAG("choice"):
    HITLOperator(
        task_id="ask",
        subject="What now?",
        options=["delete", "archive"],
        defaults="delete",
        params={"days": Param(7, type="integer", minimum=1), "why": Param(type="string")},
    )

with DAG("assigned"):
    ApprovalOperator(task_id="ask", subject="Publish?", assigned_users=[{"id": "1", "name": "ann"}])

class AsInFormat1(HITLOperator):
    def execute(self, context):
        if context["ti"].try_number > 1:
            return super().execute(context)
        body = (
            f"Old files.\\n\\nTo choose one of the options {self.options}, send the signal "
            f'approval:ask with {{"chosen_options": [...], "params_input": {self.own_params}}}.'
        )
        trigger = ApprovalTrigger("approval:ask", self.dag_id, "r", self.subject, body)
        self.defer(trigger=trigger, method_name="execute_complete")

for name, params in {"old": {}, "old_fields": {"days": 7}}.items():
    with DAG(name):
        AsInFormat1(task_id="ask", subject="Now?", options=["delete", "it's ok"], params=params)

with DAG("midway"):
    @task
    def ask():
        first = request_input(subject="Size?", options=["S", "L"], params={"n": 1})
        size = first["chosen_options"][0]
        second = request_input(subject=f"{size}, sure?", options=["Yes", "No"])
        return [first["params_input"]["n"], second["chosen_options"], second["responded_by_user"]]

    ask()
"""


@pytest.fixture
async def rt(tmp_path, sqlite_db):
    async with Runtime(sqlite_db, dags=[write(tmp_path / "q.py", FILE)]) as runtime:
        await runtime.loaded()
        yield runtime


async def asked(rt, after=None):
    """The next question."""

    async def others():
        waits = await rt.list_waiting()
        return [each for each in waits if not after or each.question != after.question]

    await until(others)
    return (await others())[0]


async def result(run):
    assert (await run.wait(30)).state == "success"
    return await run.xcom("ask")


async def test_options_and_fields_are_shown_checked_and_recorded(rt):
    run, where = await rt.trigger("choice", run_id="r"), ("choice", "r", "ask")
    question = (await asked(rt)).question
    assert (question.options, question.defaults) == (("delete", "archive"), ("delete",))
    assert (question.params["properties"]["days"]["default"], question.params["required"]) == (
        7,
        ["why"],
    )
    assert await run.why("ask") == "It waits for someone to answer its question."
    assert (await rt.params_schema("choice"))["properties"] == {}

    for approved in (True, False):
        with pytest.raises(InvalidInput, match="one of the options"):
            await rt.decide(*where, approved)
    with pytest.raises(InvalidInput) as refusal:
        await rt.decide(*where, options=["archive"], params={"days": 0})
    assert list(refusal.value.fields) == ["days", "why"]

    bob = rt.acting_as("bob")
    await bob.decide(*where, options=["archive"], params={"why": "old"}, comment="As agreed")
    answer = await result(run)
    assert (answer["chosen_options"], answer["params_input"]) == (
        ["archive"],
        {"days": 7, "why": "old"},
    )
    entry = (await rt.list_audit())[0]
    assert (entry.actor, entry.action, entry.detail) == ("bob", "answer", "ask: archive. As agreed")
    assert "Answered archive by bob. As agreed" in (await run.read_log("ask")).text


async def test_a_question_that_was_asked_anew_is_not_answered_unseen(rt):
    run, where = await rt.trigger("assigned", run_id="r"), ("assigned", "r", "ask")
    first, ann = await asked(rt), rt.acting_as("ann")
    await rt.clear("assigned", "r")
    second = await asked(rt, after=first)
    with pytest.raises(Changed):
        await ann.decide(*where, True, revision=first.question.revision)
    await ann.decide(*where, False, revision=second.question.revision)
    assert (await result(run))["chosen_options"] == ["Reject"]
    assert (await rt.list_audit())[0].action == "reject"

    await rt.clear("assigned", "r")
    await asked(rt, after=second)
    await ann.decide(*where, True)
    assert (await result(run))["chosen_options"] == ["Approve"]


async def test_only_an_assigned_user_answers(rt):
    run, where = await rt.trigger("assigned", run_id="r"), ("assigned", "r", "ask")
    wait, bob = await asked(rt), rt.acting_as("bob")
    with pytest.raises(NotAllowed, match="Only ann"):
        await bob.decide(*where, True)
    as_ann = {"approved": True, "by": "ann"}
    assert await bob.signal("approval:ask", as_ann, dag_id="assigned", run_id="r") == 0
    with pytest.raises(InvalidInput, match="runtime's own"):
        await bob.signal(wait.signal, as_ann, dag_id="assigned", run_id="r")
    await rt.acting_as("ann").decide(*where, False)
    assert (await result(run))["chosen_options"] == ["Reject"]


async def test_a_function_asks_twice_and_gets_each_answer_at_its_call(rt):
    run, where = await rt.trigger("midway", run_id="r"), ("midway", "r", "ask")
    first = await asked(rt)
    await rt.decide(*where, options=["L"], params={"n": 3})
    assert (await asked(rt, after=first)).subject == "L, sure?"
    await rt.acting_as("ann").decide(*where, options=["No"])
    assert await result(run) == [3, ["No"], {"id": "ann", "name": "ann"}]
    assert (await run.task("ask")).try_number == 1


async def test_a_question_of_format_1_offers_its_options(rt):
    run = await rt.trigger("old", run_id="r")
    assert (await asked(rt)).question.options == ("delete", "it's ok")
    with pytest.raises(InvalidInput, match="one of the options"):
        await rt.decide("old", "r", "ask", True)
    await rt.decide("old", "r", "ask", options=["it's ok"])
    assert (await result(run))["chosen_options"] == ["it's ok"]


async def test_a_question_of_format_1_with_fields_waits_until_it_is_asked_again(rt):
    run, where = await rt.trigger("old_fields", run_id="r"), ("old_fields", "r", "ask")
    first = await asked(rt)
    with pytest.raises(Conflict, match="Clear it"):
        await rt.decide(*where, options=["delete"])
    await rt.clear(*where)
    await asked(rt, after=first)
    await rt.decide(*where, options=["delete"], params={"days": 3})
    assert (await result(run))["params_input"] == {"days": 3}
