"""Dangling and circular dependencies, and the drawings of a graph."""

from datetime import timedelta

from runtime.lineage.drawing import Drawing
from runtime.lineage.problems import check
from runtime.sdk import (
    DAG,
    Asset,
    EmptyOperator,
    ExternalTaskSensor,
    SQLOperator,
    TriggerDagRunOperator,
)
from runtime.testing import sandbox


def waiting(dag_id, other, **arguments):
    with DAG(dag_id) as dag:
        wait = ExternalTaskSensor(task_id="wait", external_dag_id=other, **arguments)
        wait >> EmptyOperator(task_id="work")
    return dag


async def messages(*dags, db=None):
    return [problem.message for problem in await check([dag.compile() for dag in dags], db)]


async def test_dangling_dependencies_name_what_is_missing():
    with DAG("a") as starter:
        TriggerDagRunOperator(task_id="go", trigger_dag_id="gone")
    others = waiting("b", "a", external_task_id="nope"), waiting("c", "a", external_project="bi")
    assert await messages(starter, *others) == [
        "a.go triggers gone, but there is no DAG 'gone'.",
        "b.wait waits for a.nope, but that DAG has no task or group 'nope'.",
        "c.wait waits for a, but that is in project 'default', not 'bi'.",
    ]
    async with sandbox(starter) as rt:
        assert await messages(waiting("b", "a"), db=rt.session.db) == []


async def test_only_waits_for_the_same_date_make_a_circle():
    assert await messages(waiting("a", "b"), waiting("b", "a")) == [
        "These depend on one another in a circle: a.wait, a.work, b.wait, b.work."
    ]
    yesterday = waiting("b", "a", execution_delta=timedelta(days=1))
    assert await messages(waiting("a", "b"), yesterday) == []
    with DAG("loop", schedule=[Asset("x")]) as loop:
        EmptyOperator(task_id="t", outlets=[Asset("x")])
    assert await messages(loop) == [
        "These depend on one another in a circle: loop, loop.t, asset:x."
    ]


async def test_tasks_whose_sql_is_unread_for_one_reason_share_a_message():
    with DAG("a") as dag:
        for name in "xy":
            SQLOperator(task_id=name, conn_id="dw", sql=f"CALL {name}()")
    assert await messages(dag) == [
        "The SQL of a.x, a.y was not read. A CALL statement does not show its tables."
    ]


async def test_a_tree_opens_a_cycle_once():
    async with sandbox(waiting("a", "b"), waiting("b", "a")) as rt:
        assert list(Drawing.of(await rt.downstream("a.work")).tree()) == [
            "a.work (default)",
            "└─ sensor: b.wait (default)",
            "   └─ b.work (default)",
            "      └─ sensor: a.wait (default)",
            "         └─ a.work (default) (see above)",
        ]


def test_names_stay_text_in_mermaid_and_dot():
    drawing = Drawing(['x"]-->y<b>\\', "t"], [(0, 1, "inlet")], True)
    assert list(drawing.mermaid())[1:] == [
        '  n0["x#34;#93;--#62;y#60;b#62;#92;"]',
        '  n1["t"]',
        "  n1 -->|inlet| n0",
    ]
    assert '  n0 [label="x\\"]-->y<b>\\\\"];' in drawing.dot()
