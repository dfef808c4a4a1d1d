"""What a DAG compiles to, and how mistakes in it are refused."""

import subprocess
import sys
import warnings
from datetime import UTC, datetime, timedelta, timezone
from zoneinfo import ZoneInfo

import msgspec
import pytest

from runtime.sdk import (
    DAG,
    Asset,
    AssetWatcher,
    BaseOperator,
    BaseSensorOperator,
    DagDefinitionError,
    DeadlineAlert,
    DeadlineReference,
    EmptyOperator,
    Label,
    Param,
    PythonOperator,
    TaskGroup,
    asset,
    chain,
    dag,
    literal,
    result,
    setup,
    task,
    task_group,
    teardown,
)
from runtime.sdk.model.scope import collect
from runtime.sdk.spec import (
    AssetCondition,
    CombinedLength,
    DagSpec,
    DeadlineSpec,
    FixedLength,
    LinkSpec,
    ResultSpec,
    SensorSpec,
    SqlSpec,
    XComLength,
)
from runtime.sdk.support.semantics import BY_AIRFLOW_VERSION, current_semantics
from runtime.triggers.file import FileDeleteTrigger
from runtime.triggers.temporal import TimeDeltaTrigger


class Paint(BaseOperator):
    template_fields = ("colour",)

    def __init__(self, colour, **kwargs):
        super().__init__(**kwargs)
        self.colour = colour


@task
def echo(value=None):
    return value


def empty(name, **options):
    return EmptyOperator(task_id=name, **options)


def tasks_of(built):
    return {spec.task_id: spec for spec in built.compile().tasks}


@pytest.fixture
def airflow_defaults():
    token = current_semantics.set(BY_AIRFLOW_VERSION[3])
    yield
    current_semantics.reset(token)


@task_group
def lane(value):
    echo.expand(value=value)


MISTAKES = {
    "Did you mean 'retries'": lambda: empty("a", retires=1),
    "Did you mean 'colour'": lambda: Paint(task_id="a", color="red"),
    "needs the argument 'colour'": lambda: Paint(task_id="a"),
    "only keyword arguments": lambda: Paint("red"),
    "Did you mean 'retry_delay'": lambda: task(retry_dealy=1)(print),
    "Did you mean 'value'": lambda: echo(valeu=1),
    "too many positional": lambda: echo(1, 2),
    "needs the argument 'x'": lambda: task(lambda x, /: x, task_id="a")(),
    "would never be used": lambda: task(lambda ds="x": ds, task_id="a")(),
    "Did you mean 'all_done'": lambda: empty("a", trigger_rule="alldone"),
    "Did you mean 'catchup'": lambda: DAG("other", cachup=True),
    "Did you mean 'tooltip'": lambda: task_group(toltip="x")(print)(),
    "Did you mean 'reschedule'": lambda: BaseSensorOperator(task_id="a", mode="reshedule"),
    "cannot be a task id": lambda: empty("a b"),
    "already has a task or group 'a'": lambda: [TaskGroup("a"), empty("a")],
    "retries must be a whole number": lambda: empty("a", retries="2"),
    "retry_delay must be a timedelta": lambda: empty("a", retry_delay=-1),
    "run_as_user, which is not supported": lambda: empty("a", run_as_user="someone"),
    "sla, which has no effect": lambda: empty("a", sla=timedelta(hours=1)),
    "Call it first": lambda: empty("a") >> echo,
    "cannot be wired into": lambda: empty("a") >> empty("b", dag=DAG("other")),
    "a >> b >> c >> a": lambda: chain(a := empty("a"), empty("b"), empty("c"), a),
    "a >> a": lambda: (a := empty("a")) >> a,
    "cannot pair a list of 1 with a list of 0": lambda: chain([empty("a")], []),
    "cannot be unpacked": lambda: list(echo()),
    "Pass it through partial": lambda: echo.expand(value="text"),
    "already fixed by partial": lambda: echo.partial(value=1).expand(value=[1]),
    "retries is the same for every index": lambda: Paint.partial(task_id="a").expand(retries=[1]),
    "'value' cannot be expanded inside the mapped group 'lane'": lambda: lane.expand(value=[[1]]),
    "'g.echo' cannot be expanded inside": lambda: task_group("g")(
        lambda x: echo.expand(value=[1])
    ).expand(x=[1]),
    "follows the setup 'a'": lambda: empty("a").as_setup() >> empty("b", trigger_rule="all_done"),
    "takes 'colur' from default_args. Did you mean 'colour'": lambda: Paint(
        task_id="a", colour="red", default_args={"colur": "blue"}
    ),
    "Did you mean 'ds_nodash'": lambda: echo("{{ ds_nodahs }}"),
    "'dss' is undefined": lambda: echo.expand(value=["{{ ds }}", "{{ dss }}"]),
    "'tss' is undefined": lambda: Paint.partial(task_id="a").expand_kwargs(
        [{"colour": "{{ tss }}"}]
    ),
    "'runid' is undefined": lambda: Paint.partial(task_id="a", colour="{{ runid }}").expand(
        params=[{}]
    ),
    "no task 'ecko' to pull from. Did you mean 'echo'": lambda: echo("{{ ti.xcom_pull('ecko') }}"),
    "no task 'b'": lambda: echo("{{ ti.xcom_pull(task_ids=['echo', 'b'], key='k') }}"),
    "Did you mean 'prefix_group_id'": lambda: TaskGroup("g", prefix_groupid=False),
    "is mapped, so it cannot skip": lambda: (
        task.branch(echo.function).expand(value=[1]) >> empty("a")
    ),
    "'flag' has no value until": lambda: dag("other")(lambda flag=False: 1 if flag else 2)(),
    "'mode' has no value until": lambda: dag("other")(lambda mode="all": mode in ("all", "new"))(),
    "a result is the output of one task": lambda: dag("other")(lambda: {"a": echo()})(),
    "'x' has no value until": lambda: task_group("g")(lambda x: echo(f"{x}")).expand(x=[1]),
    "Did you mean 'schedule'": lambda: DAG("other", schedul=None),
    "needs a BaseEventTrigger": lambda: AssetWatcher("w", TimeDeltaTrigger(timedelta(1))),
    "must be a function or a list": lambda: empty("a", on_failure_callback="page me"),
}


@pytest.mark.parametrize("message", MISTAKES)
def test_a_mistake_is_refused_with_its_file_and_line(message):
    with pytest.raises(DagDefinitionError, match=message) as caught:
        with DAG("mistaken") as built:
            MISTAKES[message]()
        built.compile()
    assert str(caught.value).startswith(f"{__file__}:{caught.value.line}: ")


def test_an_error_found_at_compile_time_names_the_line_of_its_task():
    with DAG("late") as built:
        EmptyOperator(task_id="a", pool_slots=0)
        line = sys._getframe().f_lineno - 1
    with pytest.raises(DagDefinitionError, match="Task 'a': pool_slots") as caught:
        built.compile()
    assert caught.value.line == line


def test_templates_that_may_be_right_are_not_refused():
    with DAG("fine") as built:
        echo("{{ ti.xcom_pull('absent', default=0) }} {{ ti.xcom_pull('absent', 'other') }}")
        echo("{{ ti.xcom_pull('later') }} {{ ti.xcom_pull(params.name) }}")
        echo.expand(value=[literal("{{ dss }}"), empty("later").output])
        task_group("g")(echo.function).expand(value=["{{ dss }}"])
    assert len(built.compile().tasks) == 4


def test_an_airflow_file_only_warns_of_what_has_no_effect(airflow_defaults):
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        with DAG(
            "lenient", default_args={"retires": 1}, access_control={"a": {"can_fly"}}
        ) as built:
            empty("a", sla=timedelta(hours=1))
        built.compile()
    for warning, word in zip(caught, ["sla", "'retries'", "can_fly"], strict=True):
        assert word in str(warning.message)


def test_default_args_reach_only_the_parameters_that_nobody_passed():
    class Stubborn(Paint):
        def __init__(self, **kwargs):
            super().__init__(retries=7, **kwargs)

    with DAG("defaults", default_args={"retries": 1, "colour": "red", "value": 5}) as built:
        with TaskGroup("group", default_args={"colour": "blue"}):
            stubborn = Stubborn(task_id="stubborn")
        inherits, positional = echo(), echo(6)
    assert (stubborn.retries, stubborn.colour) == (7, "blue")
    assert inherits.operator.op_kwargs == {"value": 5}
    assert positional.operator.op_kwargs == {}
    assert tasks_of(built)["echo"].retries == 1


def test_settings_are_compiled_and_survive_storage():
    async def later(context): ...

    with DAG("settings", project="shop", executor="thread", dagrun_timeout=60) as built:
        step = echo.override(
            retries=2,
            retry_delay=timedelta(seconds=5),
            retry_exponential_backoff=True,
            execution_timeout=3,
            restart_if_interrupted=False,
            on_success_callback=later,
            on_failure_callback=[later, print],
        )()
        step >> Label("then") >> empty("end", email="a@example.invalid", email_on_retry=False)
        empty("idle")
    spec = built.compile()
    assert msgspec.msgpack.decode(msgspec.msgpack.encode(spec), type=DagSpec) == spec
    assert (spec.project, spec.executor, spec.dagrun_timeout) == ("shop", "thread", 60)
    assert spec.labels == (("echo", "end", "then"),)
    first, end, idle = spec.tasks
    assert (first.retries, first.retry_delay, first.retry_backoff) == (2, 5, 2)
    assert (first.execution_timeout, first.restart_if_interrupted) == (3, False)
    assert first.callbacks == {"success": True, "failure": False}
    assert (end.callbacks, end.is_empty, idle.is_empty) == ({"failure": False}, False, True)


def test_a_label_between_groups_joins_the_tasks_that_it_names():
    with DAG("labelled") as built:
        with TaskGroup("group"):
            first = empty("first")
            first >> empty("last")
        first >> Label("early") >> empty("outside")
    assert tasks_of(built)["outside"].upstream == ("group.first",)


def test_the_length_of_a_mapped_task_is_plain_data():
    @task
    def pair(a, b): ...

    with DAG("lengths") as built:
        left, right = echo(), echo()
        pair.expand(a=[1, 2], b=left.map(str).zip(right).concat(left))
    one, two = XComLength("echo"), XComLength("echo__1")
    joined = CombinedLength("sum", (CombinedLength("min", (one, two)), one))
    assert tasks_of(built)["pair"].expand == CombinedLength("product", (FixedLength(2), joined))


def test_a_mapped_operator_is_compiled_as_its_class_would_be():
    class Waits(BaseSensorOperator):
        def __init__(self, other, day, **kwargs):
            super().__init__(**kwargs)
            self.other, self.day = other, day

        async def poke(self, context): ...

        def links(self):
            return (LinkSpec("sensor", self.other),)

    with DAG("mapped", default_args={"soft_fail": True}) as built:
        Waits.partial(task_id="a", other="x", timeout=timedelta(minutes=1)).expand(day=[1])
        PythonOperator.partial(task_id="b", python_callable=print).expand(op_args=[[1]])
    a, b = built.compile().tasks
    assert (a.operator, a.is_async, a.sensor) == ("Waits", True, SensorSpec(60, soft_fail=True))
    assert a.links == (LinkSpec("sensor", "x"),)
    assert not b.is_async


def test_sql_fields_are_kept_for_lineage():
    class Query(Paint):
        template_fields_renderers = {"colour": "sql"}  # noqa: RUF012
        conn_id = "warehouse"

    with DAG("sql") as built:
        Query(task_id="a", colour=["SELECT 1", "SELECT 2"])
    assert tasks_of(built)["a"].sql == tuple(SqlSpec(f"SELECT {n}", "warehouse") for n in (1, 2))


def test_a_setup_covers_the_tasks_between_it_and_its_teardown():
    with DAG("scopes") as built:
        up, down = setup(echo).override(task_id="up")(), teardown(echo).override(task_id="down")()
        with up >> down:
            first = empty("first")
            first >> empty("second") >> empty("third")
        first >> empty("aside")
        down >> empty("after")
    tasks = tasks_of(built)
    assert {name for name, spec in tasks.items() if spec.setups} == {"second", "third"}
    assert tasks["first"].upstream == ("up",)
    assert tasks["down"].upstream == ("third", "up")
    assert tasks["down"].trigger_rule == "all_done_setup_success"


def test_a_result_is_returned_marked_or_added():
    @dag
    def returned():
        return echo()["key"]

    with DAG("marked") as marked:
        result(echo)()
    assert returned().compile().result == ResultSpec("echo", "key")
    assert marked.compile().result == ResultSpec("echo")
    with marked, pytest.raises(DagDefinitionError, match="has one result"):
        marked.add_result(echo())


def test_collect_gathers_each_registered_dag_once():
    with collect() as found:
        with DAG("kept") as kept, kept:
            pass
        with DAG("hidden", auto_register=False):
            pass
    assert found == [kept]
    assert (kept.fileloc, kept.module) == (__file__, __name__)


def test_a_task_made_outside_joins_the_dag_it_is_wired_to():
    built, loose = DAG("late"), empty("loose")
    loose >> empty("inside", dag=built)
    assert tasks_of(built)["inside"].upstream == ("loose",)


@pytest.mark.parametrize(
    ("zone", "name"),
    [
        (None, "UTC"),
        (ZoneInfo("Asia/Tokyo"), "Asia/Tokyo"),
        (timezone(timedelta(hours=-5)), "Etc/GMT+5"),
    ],
)
def test_the_zone_comes_from_start_date(zone, name):
    start = datetime(2024, 1, 1, tzinfo=zone)
    with DAG("zoned", schedule="@daily", default_args={"start_date": start}) as built:
        empty("a")
    spec = built.compile()
    assert spec.schedule.timezone == name
    assert spec.schedule.start_date == start.replace(tzinfo=zone or UTC).timestamp()
    assert spec.tasks[0].start_date is None


def test_assets_and_deadlines_are_compiled():
    @asset(schedule=None)
    def raw(): ...

    queue = Asset("queue", watchers=[AssetWatcher("drop", FileDeleteTrigger("inbox"))])
    deadline = DeadlineAlert(DeadlineReference.DAGRUN_QUEUED_AT, timedelta(hours=1), print)
    with DAG("uses", schedule=raw & (queue | Asset("b")), deadline=deadline) as built:
        empty("a", outlets=[Asset("report", "file:///report")])
    spec = built.compile()
    either = AssetCondition("any", ("queue", "b"))
    assert spec.schedule.assets == AssetCondition("all", ("raw", either))
    assert {a.uri: len(a.watchers) for a in spec.assets} == {
        "raw": 0,
        "queue": 1,
        "b": 0,
        "file:///report": 0,
    }
    assert spec.deadlines == (DeadlineSpec("queued_at", 3600),)
    assert raw.dag.compile().tasks[0].outlets == ("raw",)


SCRIPT = """
import sys
from runtime.sdk.decorators.dags import DAG
from runtime.sdk import dag, task
import runtime.executors.runner

@dag
def plain():
    @task
    async def member(x):
        return x in {{"a", "b", "c", "d", {extra!r}}}
    member(member(1))

print(plain().compile().tasks[0].code, *{{"jinja2", "pendulum", "croniter"}} & set(sys.modules))
"""


def test_a_digest_follows_only_the_code_and_a_plain_dag_imports_nothing_heavy():
    def output(script):
        command = [sys.executable, "-c", script]
        return subprocess.run(command, capture_output=True, text=True, check=True).stdout.split()

    first = output(SCRIPT.format(extra="e"))
    assert len(first) == 1
    assert output("\n\n" + SCRIPT.format(extra="e")) == first
    assert output(SCRIPT.format(extra="f")) != first


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"catchup": "False"}, "catchup is the text 'False'"),
        ({"start_date": "2025-02-01", "end_date": "2025-01-01"}, "end_date is before start_date"),
        ({"params": {"n": Param(5, minimun=3)}}, "Did you mean 'minimum'"),
        ({"params": {"n": Param(0, minimum=1)}, "schedule": "@daily"}, "needs a valid default"),
        ({"params": {"n": Param()}, "schedule": "@daily"}, "needs a valid default"),
    ],
)
def test_a_dag_argument_that_cannot_work_is_refused(options, message):
    with pytest.raises(DagDefinitionError, match=message):
        DAG("mistaken", **options).compile()
