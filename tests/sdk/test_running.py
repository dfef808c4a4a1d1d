"""What authors rely on that needs the engine, and that no recorded Airflow case covers."""

import asyncio
import email
import json
from datetime import UTC, datetime, timedelta
from zoneinfo import ZoneInfo

import pytest

from runtime import Runtime
from runtime.errors import RunFailed
from runtime.sdk import (
    DAG,
    Asset,
    AssetAlias,
    AsyncCallback,
    BaseBranchOperator,
    BaseOperator,
    BaseSensorOperator,
    BashOperator,
    DeadlineAlert,
    DeadlineReference,
    EmptyOperator,
    Metadata,
    PythonOperator,
    TriggerDagRunOperator,
    asset,
    dag,
    task,
    task_group,
)
from runtime.testing import VirtualClock, sandbox


@task
async def echo(value=None):
    return value


async def result_of(runtime, dag_id, **inputs):
    return await (await runtime.trigger(dag_id, **inputs)).result(timeout=60)


async def states_of(run):
    return {view.task_id: view.state for view in await (await run.wait(timeout=60)).tasks()}


async def test_the_arguments_of_a_dag_function_are_params():
    @dag
    def greet(name="world", times=1):
        return echo([name, times, f"hello {name}"])

    async with sandbox(greet(times=2)) as runtime:
        assert await result_of(runtime, "greet") == ["world", 2, "hello world"]
        raw = "{{ ds }}"
        assert await result_of(runtime, "greet", conf={"name": raw}) == [raw, 2, f"hello {raw}"]


async def test_a_param_from_the_trigger_never_becomes_a_command(tmp_path):
    @dag
    def shell(command="echo default"):
        return BashOperator(task_id="run", bash_command=command).output

    async with sandbox(shell()) as runtime:
        assert await result_of(runtime, "shell") == "default"
        with pytest.raises(RunFailed, match="UnsafeTemplateError"):
            await result_of(runtime, "shell", conf={"command": f"touch {tmp_path}/ran"})
    assert not (tmp_path / "ran").exists()


async def test_dates_are_in_the_zone_of_the_dag_with_the_neighbouring_ticks():
    tokyo = ZoneInfo("Asia/Tokyo")

    @dag(schedule="0 0 * * 1", start_date=datetime(2024, 1, 1, tzinfo=tokyo))
    def weekly():
        return echo("{{ prev_ds }} {{ ds }} {{ next_ds }} {{ logical_date.hour }}")

    async with sandbox(weekly(), clock=VirtualClock("2024-03-12")) as runtime:
        monday = datetime(2024, 3, 10, 15, tzinfo=UTC)
        dates = await result_of(runtime, "weekly", logical_date=monday)
    assert dates == "2024-03-04 2024-03-11 2024-03-18 0"


async def test_xcoms_and_dates_of_earlier_runs_and_other_dags(db):
    @dag
    def history():
        @task
        async def count(ti, prev_data_interval_start_success):
            before = await ti.axcom_pull("count", key="n", include_prior_dates=True, default=0)
            await ti.axcom_push("n", before + 1)
            return [
                before,
                prev_data_interval_start_success and prev_data_interval_start_success.day,
            ]

        echo.expand(value=["a", "b"])
        return count()

    @dag
    def reader():
        @task
        def read(ti):
            there = {"dag_id": "history", "run_id": "2"}
            return [ti.xcom_pull("count", key="n", **there), ti.xcom_pull("echo", **there)]

        return read()

    async with Runtime(db, dags=[history(), reader()]) as runtime:
        for day, expected in [(1, [0, None]), (2, [1, 1])]:
            date = datetime(2024, 1, day, tzinfo=UTC)
            assert (
                await result_of(runtime, "history", run_id=str(day), logical_date=date) == expected
            )
        assert await result_of(runtime, "reader") == [2, ["a", "b"]]


async def test_a_reducer_gets_many_pages_on_the_loop_and_off_it(db):
    @dag
    def wide():
        @task
        async def on_loop(values):
            return sum(values)

        values = echo.expand(value=echo(list(range(300))).map(lambda n: 2 * n))
        return echo([on_loop(values), task(sum, task_id="off_loop")(values), values])

    async with Runtime(db, dags=[wide()]) as runtime:
        assert await result_of(runtime, "wide") == [89_700, 89_700, list(range(0, 600, 2))]


async def test_an_async_branch_and_short_circuit_skip_what_they_turn_down():
    class Choose(BaseBranchOperator):
        async def choose_branch(self, context):
            return "gate"

    @task.short_circuit
    async def gate():
        return False

    with DAG("flow") as flow:
        closed = gate()
        Choose(task_id="choose") >> [closed, EmptyOperator(task_id="other")]
        closed >> EmptyOperator(task_id="below") >> EmptyOperator(task_id="tidy").as_teardown()

    async with sandbox(flow) as runtime:
        states = await states_of(await runtime.trigger("flow"))
    assert {name for name, state in states.items() if state == "skipped"} == {"other", "below"}
    assert states["tidy"] == "success"


async def test_a_run_started_by_an_asset_sees_its_events():
    seen = asyncio.Queue()

    @asset(schedule=None, uri="file:///orders")
    async def orders(self):
        yield Metadata(self, {"rows": 3})

    @asset(schedule=orders | Asset("other"))
    async def report(orders, triggering_asset_events, inlet_events):
        (event,) = triggering_asset_events[orders]
        await seen.put([event.extra, event.source_task_id, inlet_events["orders"][-1].extra])

    async with sandbox(orders.dag, report.dag) as runtime:
        await runtime.trigger("orders")
        assert await asyncio.wait_for(seen.get(), 60) == [{"rows": 3}, "orders", {"rows": 3}]


async def test_callbacks_of_a_dag_say_what_happened():
    calls, clock = [], VirtualClock()

    async def late(context, text):
        calls.append((text, context["dag_run"].run_id))

    def failed(context):
        calls.append((context["reason"], context["ti"].task_id, context["dag_run"].state))

    callback = AsyncCallback(late, {"text": "late"})
    deadline = DeadlineAlert(DeadlineReference.DAGRUN_QUEUED_AT, timedelta(minutes=1), callback)
    with DAG("slow", deadline=deadline, on_failure_callback=failed) as slow:
        task.sensor(lambda: False, task_id="never", timeout=90)()

    async with sandbox(slow, clock=clock) as runtime:
        await runtime.trigger("slow", run_id="r")
        await clock.advance(61)
        assert calls == [("late", "r")]
        await clock.advance(30)
    assert calls[1:] == [("task_failure", "never", "failed")]


async def test_a_failure_sends_email_by_the_default_connection(monkeypatch):
    received = asyncio.Queue()

    async def serve(reader, writer):
        sent = []
        writer.write(b"220 ready\r\n")
        while line := (await reader.readline()).upper():
            if line.startswith(b"DATA"):
                writer.write(b"354 go on\r\n")
                sent.append(email.message_from_bytes(await reader.readuntil(b"\r\n.\r\n")))
            writer.write(b"221 bye\r\n" if line.startswith(b"QUIT") else b"250 ok\r\n")
        writer.close()
        await writer.wait_closed()
        await received.put(sent)

    with DAG("mails") as mails:
        task(lambda: 1 / 0, task_id="divide", email="a@example.invalid; b@example.invalid")()

    async with await asyncio.start_server(serve, "127.0.0.1", 0) as server:
        extra = {"from_email": "runtime@example.invalid", "disable_tls": True}
        address = {"host": "127.0.0.1", "port": server.sockets[0].getsockname()[1]}
        monkeypatch.setenv("RUNTIME_CONN_SMTP_DEFAULT", json.dumps(address | {"extra": extra}))
        async with sandbox(mails) as runtime:
            await runtime.trigger("mails")
            (message,) = await asyncio.wait_for(received.get(), 60)
    assert message["To"] == "a@example.invalid, b@example.invalid"
    assert message["Subject"] == "Task mails.divide failed"
    assert b"division by zero" in message.get_payload(decode=True)


async def test_any_kind_of_task_can_be_given_another_body_and_gets_its_own_back():
    class Plain(BaseOperator):
        def __init__(self, n=0, **kwargs):
            super().__init__(**kwargs)
            self.n = n

        def execute(self, context):
            return "real"

    class Waits(BaseSensorOperator):
        def poke(self, context):
            return context["run_id"] == "real"

    async def number(context):
        return context["task"].n

    @dag
    def bodies():
        function = PythonOperator.partial(task_id="function", python_callable=lambda n: "real")
        outputs = [
            echo("real"),
            Plain(task_id="plain").output,
            Plain.partial(task_id="mapped").expand(n=[1]).output,
            function.expand(op_args=[[2]]).output,
        ]
        return Waits(task_id="waits", timeout=0) >> echo.override(task_id="all")(outputs)

    built = bodies()
    replace = {"echo": str.upper, "plain": number, "mapped": number, "function": abs, "waits": bool}
    async with sandbox(built, replace=replace) as runtime:
        assert await result_of(runtime, "bodies") == ["REAL", 0, [1], [2]]
    async with sandbox(built) as runtime:
        real = await result_of(runtime, "bodies", run_id="real")
    assert real == ["real", "real", ["real"], ["real"]]


async def test_a_pull_from_a_mistyped_task_is_named_in_the_log():
    @task
    async def read(ti):
        return await ti.axcom_pull("ecko")

    with DAG("typo") as typo:
        typo.add_result(echo(1) >> read())

    async with sandbox(typo) as runtime:
        run = await runtime.trigger("typo")
        assert await run.result(timeout=60) is None
        assert "no task 'ecko' to pull from. Did you mean 'echo'?" in await run.log("read")


async def test_an_output_in_an_f_string_makes_an_edge():
    @task
    async def job():
        return "job42"

    @task_group
    def lane(x):
        echo.override(task_id="second")(f"{echo.override(task_id='first')(x)}!")

    with DAG("formatted") as built:
        path = f"/data/{job()}"
        echo.override(task_id="plain")({"at": [path]})
        echo.override(task_id="mapped").expand(value=[path])
        echo.override(task_id="by_hand")("{{ ti.xcom_pull('job') }}")
        lane.expand(x=["a", "b"])
        built.get_task("plain") >> echo.override(task_id="below")(path)
    upstream = {each.task_id: each.upstream for each in built.compile().tasks}
    assert upstream["below"] == ("plain",)
    assert [upstream[name] for name in ("plain", "mapped", "by_hand")] == [("job",), ("job",), ()]
    async with sandbox(built) as rt:
        run = await (await rt.trigger("formatted")).wait()
        assert await run.xcom("plain") == {"at": ["/data/job42"]}
        assert await run.xcom("mapped") == ["/data/job42"]
        assert await run.xcom("lane.second") == ["a!", "b!"]


async def test_an_operator_that_a_dag_function_returns_gives_the_result():
    built = dag("shell")(lambda: BashOperator(task_id="say", bash_command="echo hi"))()
    async with sandbox(built) as rt:
        assert await (await rt.trigger("shell")).result() == "hi"


async def test_a_mistyped_key_of_multiple_outputs_is_an_error():
    @task
    async def place() -> dict:
        return {"path": "/data", "note": None}

    with DAG("keys") as built:
        found = place()
        echo.override(task_id="right")(found["note"]), echo.override(task_id="wrong")(found["pth"])
    async with sandbox(built) as rt:
        run = await (await rt.trigger("keys")).wait()
        assert (await run.task("right")).state == "success"
        assert "'pth'. It has 'path', 'note'." in (await run.task("wrong")).error


async def test_a_run_that_is_reset_gets_the_new_conf_and_each_index_has_its_own():
    with DAG("child") as child:
        child.add_result(echo("{{ dag_run.conf.file }}"))
    with DAG("parent") as parent:
        options = {"logical_date": "2025-01-01", "reset_dag_run": True, "wait_for_completion": True}
        confs = [{"file": "{{ run_id }}0"}, {"file": "{{ run_id }}1"}]
        start = TriggerDagRunOperator.partial(task_id="start", trigger_dag_id="child", **options)
        start.expand(conf=confs)
    async with sandbox(parent, child) as rt:
        for name in "ab":
            await (await rt.trigger("parent", run_id=name)).result()
            runs = [await rt.get_run("child", run.run_id) for run in await rt.list_runs("child")]
            assert sorted([await run.result() for run in runs]) == [f"{name}0", f"{name}1"]


async def test_a_dag_on_an_alias_gets_the_events_of_the_added_assets():
    alias, seen = AssetAlias("parts"), asyncio.Queue()

    @task(outlets=[alias])
    async def write(outlet_events=None):
        for part in 1, 2:
            outlet_events[alias].add(Asset("s3://lake/part"), {"part": part})

    @task
    async def read(triggering_asset_events=None):
        seen.put_nowait([(event.uri, event.extra) for event in triggering_asset_events[alias]])

    with DAG("producer") as producer:
        write()
    with DAG("consumer", schedule=[alias]) as consumer:
        read()
    async with sandbox(producer, consumer) as rt:
        await rt.trigger("producer")
        events = await asyncio.wait_for(seen.get(), 30)
    assert events == [("s3://lake/part", {"part": 1}), ("s3://lake/part", {"part": 2})]


async def test_an_event_may_name_its_asset():
    with DAG("consumer", schedule=[Asset("orders", "s3://lake/orders")]) as consumer:
        echo()
    async with sandbox(consumer) as rt:
        assert (await rt.emit_asset_event("orders")).uri == "s3://lake/orders"
