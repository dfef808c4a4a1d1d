"""One attempt at a time, on a loop and off it, against a channel that keeps XComs in a dict."""

import asyncio
import contextvars
import sys
from dataclasses import dataclass, field
from datetime import timedelta

import anyio
import msgspec
import pytest

from runtime.executors.runner import Attempt, describe
from runtime.sdk import (
    DAG,
    AirflowFailException,
    Asset,
    AssetAlias,
    BaseNotifier,
    BaseOperator,
    BaseSensorOperator,
    Metadata,
    PokeReturnValue,
    PythonOperator,
    get_current_context,
    task,
    task_group,
)
from runtime.sdk import protocol as p
from runtime.sdk import workloads as w
from runtime.sdk.codec import decode, encode, split
from runtime.triggers.temporal import TimeDeltaTrigger

START = 1_700_000_000.0
RUN = w.RunInfo(1, "d", "r", "manual", START, START, START, START, START, encode({}))
SOURCE = w.Source("")


class Bench:
    """Stands where the engine would, and records what it is asked and told."""

    xcom_limit = 1_000_000
    base_url = "http://host.invalid/"

    def __init__(self, blocking):
        self.blocking = blocking
        self.xcoms, self.asked, self.told, self.time = {}, [], [], START

    def put(self, task_id, value, index=-1):
        self.xcoms.setdefault((task_id, "return_value"), {})[index] = encode(value)

    def ask_blocking(self, request):
        self.asked.append(request)
        stored = self.xcoms.get((request.task_id, request.key), {})
        match request:
            case p.GetXCom():
                return stored.get(request.map_index)
            case p.GetItem():
                return split(stored[-1])[request.position]
            case p.ListXComs():
                return list(stored)
        return [item for item in stored.items() if item[0] >= request.first_index][: request.limit]

    async def ask(self, request):
        return self.ask_blocking(request)

    def tell(self, notice):
        self.told.append(notice)

    def now(self):
        return self.time

    async def sleep_until(self, moment):
        self.time = moment

    def pushes(self):
        return [notice.xcom.key for notice in self.told if isinstance(notice, p.Push)]

    def attempt(self, dag, task_id, index=-1, **fields):
        workload = w.ExecuteTask(1, RUN, SOURCE, task_id, index, 1, 0, self.time, START)
        return Attempt(msgspec.structs.replace(workload, **fields), dag, self)

    def finish(self, attempt):
        if self.blocking:
            return contextvars.copy_context().run(attempt.run_blocking)
        return asyncio.run(attempt.run())

    def run(self, dag, task_id, index=-1, **fields):
        return self.finish(self.attempt(dag, task_id, index, **fields))

    def value(self, dag, task_id, index=-1, **fields):
        outcome = self.run(dag, task_id, index, **fields)
        assert isinstance(outcome, w.Succeeded), outcome
        return decode(outcome.xcoms[-1].value)


@pytest.fixture(params=["loop", "blocking"])
def bench(request):
    return Bench(request.param == "blocking")


@task
async def echo(value=None):
    return value


def alone(function, *args, **options):
    """A DAG whose only task, "t", calls the function."""
    with DAG("d") as dag:
        task(function, task_id="t", **options)(*args)
    return dag


@dataclass
class Options:
    seen: list = field(default_factory=list)
    source: object = None


def test_each_try_gets_fresh_copies_of_mutable_arguments(bench):
    shared = object()

    async def mutate(items, options, handle):
        items["list"].append(1)
        options.seen.append(1)
        return [items, options.seen, handle is shared]

    dag = alone(mutate, {"list": []}, Options(), shared)
    assert bench.value(dag, "t") == bench.value(dag, "t") == [{"list": [1]}, [1], True]


def test_a_value_from_another_task_is_never_rendered(bench):
    class Show(BaseOperator):
        template_fields = ("kept", "text")

        def __init__(self, value, text, **kwargs):
            super().__init__(**kwargs)
            self.kept, self.text = value, text

        def execute(self, context):
            return [self.kept, self.text]

    @task
    def show(value, text, options=None):
        return [value, text, *([options.source] if options else [])]

    with DAG("d") as dag:
        source, rows, day = echo(), echo(), "{{ ds }}"
        show([source], day, Options(source=source))
        show.partial(text=day).expand(value=source)
        show.partial(text=day).expand_kwargs(rows)
        Show.partial(task_id="classic", text=day).expand(value=source)
        Show.partial(task_id="fixed", value=source).expand(text=[day])
    raw = "{{ 7 * 7 }}"
    bench.put("echo", [raw])
    bench.put("echo__1", [{"value": raw}])
    assert bench.value(dag, "show") == [[[raw]], "2023-11-14", [raw]]
    assert bench.value(dag, "fixed", 0) == [[raw], "2023-11-14"]
    for name in ("show__1", "show__2", "classic"):
        assert bench.value(dag, name, 0) == [raw, "2023-11-14"]


def test_a_mapped_instance_reads_only_its_own_items(bench):
    @task
    async def pair(a, b):
        return [a, b]

    with DAG("d") as dag:
        pair.expand(a=echo(), b=echo())
    bench.put("echo", ["x", "y"])
    bench.put("echo__1", [1, 2, 3])
    lengths = {"echo": {"return_value": 2}, "echo__1": {"return_value": 3}}
    assert bench.value(dag, "pair", 5, lengths=lengths) == ["y", 3]
    assert [(type(request), request.position) for request in bench.asked] == [
        (p.GetItem, 1),
        (p.GetItem, 2),
    ]


def test_a_mapped_group_takes_rows_and_its_own_defaults(bench):
    @task_group
    def lane(a, b="default"):
        echo([a, b])

    with DAG("d") as dag:
        lane.expand_kwargs([{"a": 1, "b": 2}, {"a": 3}, {}])
    assert [bench.value(dag, "lane.echo", n) for n in (0, 1)] == [[1, 2], [3, "default"]]
    assert "has no 'a'" in bench.run(dag, "lane.echo", 2).error.message


def test_a_reducer_reads_in_pages_in_either_direction(bench):
    @task
    async def reduce(values):
        awaited = [value async for value in values]
        return [sum(values), sum(awaited), list(reversed(values))[:2], values[-1], len(values)]

    with DAG("d") as dag:
        reduce(echo.expand(value=[0]))
    for index in range(0, 20_000, 2):
        bench.put("echo", index, index)
    total = sum(range(0, 20_000, 2))
    assert bench.value(dag, "reduce") == [total, total, [19_998, 19_996], 19_998, 10_000]
    assert len(bench.asked) < 20


def test_small_pushes_go_at_once_and_large_ones_with_the_outcome(bench):
    async def push(ti):
        await ti.axcom_push("small", 1)
        ti.xcom_push("large", "x" * 100_000)
        return [await ti.axcom_pull(key="small"), len(ti.xcom_pull("t", key="large"))]

    outcome = bench.run(alone(push), "t")
    assert bench.pushes() == ["small"]
    assert [(xcom.key, xcom.length) for xcom in outcome.xcoms] == [
        ("large", None),
        ("return_value", 2),
    ]
    assert decode(outcome.xcoms[1].value) == [1, 100_000]


def raising(error):
    def body():
        raise error

    return body


@pytest.mark.parametrize(
    ("body", "fields", "message", "retry"),
    [
        (lambda: "x" * 2_000_000, {}, "the limit is 1,000,000", True),
        (lambda: object(), {}, "object", True),
        (lambda: "text", {"mapped_keys": ("return_value",)}, "the task gave str", True),
        (lambda: None, {"mapped_keys": ("return_value",)}, "the task gave nothing", True),
        (lambda: (n for n in [1]), {}, "can yield only Metadata", True),
        (lambda: echo(), {}, "inside a running task", True),
        (lambda: sys.exit(3), {}, "3", True),
        (raising(asyncio.CancelledError("own")), {}, "own", True),
        (raising(ValueError("a\0b\ud800")), {}, r"a\0b\ud800", True),
        (raising(AirflowFailException("final")), {}, "final", False),
    ],
)
def test_a_failure_says_why_and_is_logged(bench, body, fields, message, retry):
    outcome = bench.run(alone(body), "t", **fields)
    assert message in outcome.error.message
    assert (outcome.retry, outcome.xcoms) == (retry, ())
    assert bench.told == [p.Log(outcome.error.traceback)]


async def test_cancellation_rises_and_on_kill_is_called_once():
    started, killed = anyio.Event(), []

    class Job(BaseOperator):
        async def execute(self, context):
            self.job = "job-1"
            started.set()
            await anyio.sleep_forever()

        async def on_kill(self):
            killed.append(self.job)

    with DAG("d") as dag:
        Job(task_id="t")
    attempt = Bench(False).attempt(dag, "t")
    running = asyncio.create_task(attempt.run())
    await started.wait()
    running.cancel()
    with pytest.raises(asyncio.CancelledError):
        await running
    attempt.kill()
    await attempt.akill()
    assert killed == ["job-1"]


def sensor_dag(answer, **options):
    async def check(ti, task_reschedule_count):
        ti.xcom_push("note", task_reschedule_count)
        return answer()

    with DAG("d") as dag:
        task.sensor(check, task_id="t", poke_interval=10, timeout=25, **options)()
    return dag


def test_a_false_check_writes_nothing_and_never_sleeps_past_the_deadline(bench):
    dag = sensor_dag(lambda: False)
    assert bench.run(dag, "t") == w.Rescheduled(START + 10)
    bench.time += 20
    assert bench.run(dag, "t", checks=2) == w.Rescheduled(START + 25)
    assert bench.told == []
    outcome = bench.run(sensor_dag(lambda: PokeReturnValue(True, 7)), "t", checks=3)
    assert {xcom.key: decode(xcom.value) for xcom in outcome.xcoms} == {
        "note": 3,
        "return_value": 7,
    }


@pytest.mark.parametrize("mode", ["poke", "reschedule"])
def test_a_timeout_counts_from_the_first_try_and_is_final(bench, mode):
    bench.time += 25 if mode == "reschedule" else 12
    outcome = bench.run(sensor_dag(lambda: False, mode=mode), "t", try_number=2)
    assert (outcome.retry, bench.time) == (False, START + 25)
    assert "AirflowSensorTimeout" in outcome.error.type
    soft = sensor_dag(lambda: False, mode=mode, soft_fail=True)
    assert isinstance(bench.run(soft, "t"), w.Skipped)


@pytest.mark.parametrize(
    ("option", "error", "kind"),
    [
        ("soft_fail", ValueError(), w.Failed),
        ("soft_fail", AirflowFailException(), w.Skipped),
        ("silent_fail", ValueError(), w.Rescheduled),
        ("silent_fail", AirflowFailException(), w.Failed),
        ("never_fail", ValueError(), w.Skipped),
    ],
)
def test_an_error_in_a_check_means_what_the_options_say(bench, option, error, kind):
    assert isinstance(bench.run(sensor_dag(raising(error), **{option: True}), "t"), kind)


def test_backoff_doubles_up_to_max_wait(bench):
    with DAG("d") as dag:
        options = {"poke_interval": 1, "exponential_backoff": True, "max_wait": 5}
        task.sensor(lambda: False, task_id="t", **options)()
    waits = [bench.run(dag, "t", checks=n).wake_at - START for n in (0, 1, 2, 3, 5000)]
    assert waits == [1, 2, 4, 5, 5]


def test_a_plain_execute_may_wrap_async_code():
    class Sensor(BaseSensorOperator):
        async def poke(self, context):
            return PokeReturnValue(True, 1)

        def execute(self, context):
            return super().execute(context) + 1

    class Wrapper(PythonOperator):
        def execute(self, context):
            return super().execute(context) + 1

    with DAG("d") as dag:
        Sensor(task_id="a")
        Wrapper(task_id="b", python_callable=echo.function, op_args=[1])
    assert not any(spec.is_async for spec in dag.compile().tasks)
    assert [Bench(True).value(dag, name) for name in "ab"] == [2, 2]


def test_a_wait_for_a_time_needs_no_trigger_to_run(bench):
    class Nap(BaseOperator):
        async def execute(self, context):
            self.defer(
                trigger=TimeDeltaTrigger(timedelta(seconds=30)),
                method_name="wake",
                kwargs={"extra": (1,)},
            )

        async def wake(self, context, event, extra):
            return [event.timestamp(), extra]

    with DAG("d") as dag:
        Nap(task_id="t")
    outcome = bench.run(dag, "t")
    assert outcome.wake_at == START + 30
    assert bench.value(dag, "t", resume=outcome.resume) == [START + 30, (1,)]


def test_conditions_stack_and_may_be_async(bench):
    async def later(context):
        return context["task"].task_id == "echo", "not the first"

    with DAG("d") as dag:
        guarded = task.run_if(later)(task.skip_if(lambda context: False)(echo))
        guarded(1), guarded(2), echo(3)
    assert bench.value(dag, "echo") == 1
    assert bench.run(dag, "echo__1") == w.Skipped("not the first")
    assert bench.value(dag, "echo__2") == 3


def test_outlets_get_events_with_their_extra(bench):
    plain, table, alias, unused = Asset("plain"), Asset("table"), AssetAlias("a"), AssetAlias("b")

    async def write(outlet_events):
        yield Metadata(table, {"rows": 2})
        outlet_events[alias].add(Asset("chosen"), {"n": 1})

    outcome = bench.run(alone(write, outlets=[plain, table, alias, unused]), "t")
    extras = {update.uri: decode(update.extra) for update in outcome.assets}
    assert extras == {
        "plain": {},
        "table": {"rows": 2},
        "alias:a": {"added_assets": [("chosen", {"n": 1})]},
        "chosen": {"n": 1},
    }
    assert "not an outlet" in bench.run(alone(write, outlets=[alias]), "t").error.message


def test_the_idempotency_key_changes_only_on_clear_or_for_another_instance(bench):
    dag = alone(lambda: get_current_context()["ti"].idempotency_key)
    key = bench.value(dag, "t")
    assert bench.value(dag, "t", id=2, try_number=3) == key
    assert len({key, bench.value(dag, "t", clears=1), bench.value(dag, "t", 0)}) == 3


def test_a_run_without_a_logical_date_has_no_date_keys(bench):
    dag = alone(lambda context=None: sorted(get_current_context()))
    undated = msgspec.structs.replace(RUN, logical_date=None)
    missing = set(bench.value(dag, "t")) - set(bench.value(dag, "t", run=undated))
    assert {"ds", "logical_date", "next_ds"} <= missing
    assert "run_id" not in missing


class Picky(Exception):
    def __init__(self, code, detail):
        self.code = code

    def __str__(self):
        return f"code {self.code}"


@pytest.mark.parametrize("error", [KeyError("name"), Picky(5, ""), OSError(2, "gone")])
def test_a_callback_sees_the_exception_and_a_failing_one_stops_no_other(bench, error):
    class Notifier(BaseNotifier):
        template_fields = ("text",)
        text = "{{ ti.task_id }} is {{ ti.state }}"

        async def notify(self, context):
            seen = context["exception"]
            assert isinstance(seen, type(error))
            context["ti"].xcom_push("seen", [self.text, str(seen)])

    dag = alone(print, on_failure_callback=[lambda context: 1 / 0, Notifier()])
    workload = w.ExecuteCallback(
        1, RUN, SOURCE, "failure", "t", -1, 1, 0, "failed", START, START, describe(error)
    )
    assert bench.finish(Attempt(workload, dag, bench)).error.type == "builtins.ZeroDivisionError"
    assert decode(bench.told[-1].xcom.value) == ["t is failed", str(error)]


@pytest.mark.parametrize(("run_id", "segment"), [("a/b c", "a%2Fb%20c"), ("..", "~..")])
def test_the_log_url_keeps_a_run_id_in_one_segment(bench, run_id, segment):
    run = msgspec.structs.replace(RUN, run_id=run_id)
    url = bench.value(alone(lambda ti: ti.log_url), "t", run=run)
    assert url == f"http://host.invalid/dags/d/runs/{segment}/tasks/t?map_index=-1&try_number=1"


def test_an_operator_may_have_its_own_location_and_defaults(bench):
    class Job(BaseSensorOperator):
        template_fields = ("location",)

        def __init__(self, location, defaults, **kwargs):
            super().__init__(**kwargs)
            self.location, self.semantics = location, defaults

        def poke(self, context):
            return PokeReturnValue(True, [self.location, self.semantics])

    with DAG("d") as dag:
        Job.partial(task_id="t", location="{{ run_id }}").expand(defaults=["yes"])
    dag.compile()
    assert bench.value(dag, "t", 0) == ["r", "yes"]
