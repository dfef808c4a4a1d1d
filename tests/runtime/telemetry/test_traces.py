"""The caller's trace goes on through run, task and step, as the real OpenTelemetry SDK sees it."""

import asyncio
import shutil
import subprocess
import sys
from pathlib import Path

import asyncpg
import httpx
import pytest
from opentelemetry import trace
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import SimpleSpanProcessor
from opentelemetry.sdk.trace.export.in_memory_span_exporter import InMemorySpanExporter
from opentelemetry.sdk.trace.sampling import Decision, StaticSampler

from runtime import Client, Runtime, SyncClient
from runtime.sdk import DAG, SignalSensor, TriggerDagRunOperator, durable, step, task
from runtime.testing import VirtualClock, sandbox
from tests.runtime.executors.remote.support import scheduler
from tests.support import eventually, free_port
from tests.support.services import Redis, runtime_command

FILE = Path(__file__).parent / "dags" / "traced.py"
TRACE_ID, SENDER_ID = 0x4BF92F3577B34DA6A3CE929D0E0E4736, 0xF067AA0BA902B7
TRACEPARENT = f"00-{TRACE_ID:032x}-{SENDER_ID:016x}-01"
ALL_EXECUTORS = {"executors": {"tested": {"class": "thread"}}}


class Traces:
    def __init__(self):
        self.provider, self._exporter = TracerProvider(), InMemorySpanExporter()
        self.provider.add_span_processor(SimpleSpanProcessor(self._exporter))
        self.span = self.provider.get_tracer("host").start_as_current_span

    def all(self, name=None):
        return [span for span in self._exporter.get_finished_spans() if name in (None, span.name)]

    def one(self, name):
        [span] = self.all(name)
        return span

    def path(self, span):
        """The names from the topmost exported span down to this one."""
        above = [each for each in self.all() if span.parent and ids(each) == ids(span.parent)]
        return [*(self.path(above[0]) if above else []), span.name]


def ids(span):
    context = getattr(span, "context", span)
    return f"{context.trace_id:x}/{context.span_id:x}"


@pytest.fixture
def traces(monkeypatch):
    """The global provider can be set only once in a process, so its getter is replaced."""
    traces = Traces()
    monkeypatch.setattr(trace, "get_tracer_provider", lambda: traces.provider)
    yield traces
    traces.provider.shutdown()


@step
async def charge():
    with trace.get_tracer("app").start_as_current_span("POST /charges"):
        return "charged"


def checkout(**options):
    with DAG("checkout", **options) as dag:

        @task
        async def pay():
            trace.get_current_span().set_attribute("shop.cents", 500)
            return await charge()

        pay()
    return dag


CHECKOUT = ["run checkout", "task pay", "step charge", "POST /charges"]


async def test_each_callers_trace_goes_on_through_run_task_and_step(traces):
    with traces.span("start-up"):
        async with sandbox(checkout()) as rt:
            for name in ("first", "second"):
                with traces.span(name, trace.set_span_in_context(trace.INVALID_SPAN)):
                    run = await rt.trigger("checkout", run_id=name)
                await run.wait()
                assert traces.path(traces.all("POST /charges")[-1]) == [name, *CHECKOUT]
    assert dict(traces.all("task pay")[0].attributes) == {
        "runtime.dag_id": "checkout",
        "runtime.run_id": "first",
        "runtime.task_id": "pay",
        "runtime.map_index": -1,
        "runtime.try_number": 1,
        "runtime.outcome": "succeeded",
        "shop.cents": 500,
    }
    assert traces.all("run checkout")[0].attributes["runtime.state"] == "success"


async def test_each_scheduled_run_is_a_trace_of_its_own(traces):
    clock = VirtualClock("2030-01-01T00:30:00Z")
    with traces.span("start-up"):
        async with sandbox(checkout(schedule="@hourly"), clock=clock):
            await clock.advance(7200)
    charges = traces.all("POST /charges")
    assert len(charges) == len({span.context.trace_id for span in charges}) >= 2
    assert all(traces.path(span) == CHECKOUT for span in charges)


async def test_a_blocking_client_hands_on_its_threads_trace(traces, sqlite_db):
    def view():
        with SyncClient(sqlite_db) as client, traces.span("view"):
            client.trigger("checkout").wait(timeout=30)

    async with Runtime(sqlite_db, checkout()):
        await asyncio.to_thread(view)
        await eventually(lambda: traces.all("run checkout"))
    assert traces.path(traces.one("POST /charges")) == ["view", *CHECKOUT]


async def test_a_trigger_in_a_transaction_keeps_its_trace(traces, postgres_db):
    async with Runtime(postgres_db, checkout()) as rt:
        pool = asyncpg.create_pool(postgres_db, min_size=1)
        async with pool, pool.acquire() as ours, ours.transaction():
            with traces.span("order"):
                run = await rt.trigger("checkout", connection=ours)
        await run.wait(timeout=30)
    assert traces.path(traces.one("POST /charges")) == ["order", *CHECKOUT]


async def post(rt, dag_id, traceparent):
    transport = httpx.ASGITransport(rt.asgi(auth=lambda request: ("operator", "ada")))
    async with httpx.AsyncClient(transport=transport, base_url="http://localhost") as http:
        headers = {"traceparent": traceparent, "tracestate": "shop=7"}
        answer = await http.post(f"/api/v1/dags/{dag_id}/runs", json={}, headers=headers)
    return await (await rt.get_run(dag_id, answer.raise_for_status().json()["run_id"])).wait(90)


async def test_the_hosts_span_of_a_request_comes_before_its_header(traces):
    sender = trace.SpanContext(TRACE_ID, SENDER_ID, True, trace.TraceFlags(1))
    async with sandbox(checkout()) as rt:
        with traces.span("POST", trace.set_span_in_context(trace.NonRecordingSpan(sender))):
            await post(rt, "checkout", TRACEPARENT)
    assert traces.path(traces.one("POST /charges")) == ["POST", *CHECKOUT]


async def test_a_malformed_header_is_ignored_and_an_unsampled_trace_exports_nothing(traces):
    async with sandbox(checkout()) as rt:
        assert (await post(rt, "checkout", TRACEPARENT[:-1] + "0")).state == "success"
        assert traces.all() == []
        assert (await post(rt, "checkout", "00-nonsense")).state == "success"
    assert traces.one("run checkout").parent is None


async def test_one_trace_leads_from_an_http_request_to_a_celery_task(traces, sqlite_db, tmp_path):
    port, dags = free_port(), tmp_path / "dags"
    dags.mkdir()
    shutil.copy(FILE, dags)
    with Redis(tmp_path) as broker:
        where = "--broker", broker.url, "--scheduler", f"http://127.0.0.1:{port}"
        with runtime_command("worker", dags, *where, cwd=tmp_path):
            celery = {"class": "celery", "broker": broker.url}
            async with scheduler(sqlite_db, dags, port, celery) as rt:
                seen_by_the_task = await (await post(rt, "tested", TRACEPARENT)).result()
                assert seen_by_the_task == ids(traces.one("task pay"))
    assert traces.path(traces.one("step charge")) == ["run tested", "task pay", "step charge"]
    assert traces.one("run tested").parent.span_id == SENDER_ID
    assert {(s.context.trace_id, s.context.trace_state["shop"]) for s in traces.all()} == {
        (TRACE_ID, "7")
    }


async def test_threads_processes_and_child_runs_go_on_with_it_and_hold_no_secret(traces, sqlite_db):
    async with Runtime(sqlite_db, FILE, **ALL_EXECUTORS) as rt:
        await rt.loaded()
        for name, between in [
            ("thread", []),
            ("process", []),
            ("parent", ["task delegate", "run thread"]),
        ]:
            with traces.span("request"):
                run = await rt.trigger(name)
            assert await run.result(timeout=90) == ids(traces.all("task pay")[-1])
            path = ["request", f"run {name}", *between, "task pay", "step charge"]
            assert traces.path(traces.all("step charge")[-1]) == path

        await rt.set_variable("api_token", "hunter2-hunter2")
        await (await rt.trigger("leaks")).wait(timeout=90)
    for name in ("step leak", "task fail"):
        assert traces.one(name).status.description == "ValueError: Refused ***"
    assert not traces.one("run leaks").status.is_ok
    assert not [span for span in traces.all() if "hunter2" in span.to_json()]


async def test_a_secret_of_the_conf_is_masked_in_each_failed_try(traces):
    @step(retries=1, retry_delay=0)
    async def log_in(password):
        raise PermissionError(password)

    with DAG("login") as dag:

        @task
        async def enter(dag_run=None):
            await log_in(dag_run.conf["password"])

        enter()

    async with sandbox(dag) as rt:
        await (await rt.trigger("login", conf={"password": "open-sesame"})).wait()
    assert [s.status.description for s in traces.all("step log_in")] == ["PermissionError: ***"] * 2
    assert not [span for span in traces.all() if "sesame" in span.to_json()]


async def test_triggered_runs_and_callbacks_are_in_the_trace(traces):
    async def tell(context):
        with traces.span("POST /chat"):
            pass

    with DAG("outer", on_success_callback=tell) as outer:
        TriggerDagRunOperator(task_id="start", trigger_dag_id="checkout")

    async with sandbox(outer, checkout()) as rt:
        with traces.span("request"):
            await rt.trigger("outer")
        await eventually(lambda: traces.all("run checkout") and traces.all("callback success"))
    above = ["request", "run outer", "task start"]
    assert traces.path(traces.one("POST /charges")) == [*above, *CHECKOUT]
    assert traces.path(traces.one("POST /chat")) == ["request", "callback success", "POST /chat"]


@pytest.mark.parametrize("has_caller", [True, False])
async def test_a_trace_goes_on_after_a_restart_and_a_replayed_step_has_no_span(
    traces, db, has_caller
):
    @step
    async def ship():
        pass

    with DAG("order") as dag:

        @task
        async def handle():
            await charge()
            await durable.receive("packed")
            await ship()

        handle()

    async with Runtime(db, dag) as rt:
        with traces.span("request") if has_caller else trace.use_span(trace.INVALID_SPAN):
            await rt.trigger("order", run_id="a")
        await eventually(lambda: traces.all("task handle"))
    async with Client(db) as client:
        await client.signal("packed", dag_id="order", run_id="a")
    async with Runtime(db, dag) as rt:
        await (await rt.get_run("order", "a")).wait(timeout=30)

    root = "request" if has_caller else "run order"
    assert traces.path(traces.one("step ship")) == [root, "run order", "task handle", "step ship"]
    assert len(traces.all("step charge")) == 1
    assert [s.attributes["runtime.state"] for s in traces.all("run order")] == [
        "running",
        "success",
    ]


async def test_a_sensor_has_spans_for_its_first_and_its_last_check(traces):
    checks = []
    with DAG("poll") as dag:

        @task.sensor(poke_interval=60)
        async def ready():
            checks.append(trace.get_current_span().get_span_context().trace_id)
            return len(checks) == 20

        ready()

    clock = VirtualClock()
    async with sandbox(dag, clock=clock) as rt:
        await rt.trigger("poll")
        await clock.advance(3600)
    outcomes = [span.attributes["runtime.outcome"] for span in traces.all("task ready")]
    assert outcomes == ["rescheduled", "succeeded"]
    assert checks == [traces.one("run poll").context.trace_id] * 20


async def test_a_cancelled_run_and_a_timed_out_task_end_their_spans(traces):
    with DAG("stuck") as dag:

        @task(execution_timeout=5)
        async def hang():
            await asyncio.Event().wait()

        hang()
        SignalSensor(task_id="never", name="never")

    clock = VirtualClock(patience=0.05)
    async with sandbox(dag, clock=clock) as rt:
        run = await rt.trigger("stuck")
        await clock.advance(10)
        await eventually(lambda: traces.all("task hang"))
        await rt.cancel("stuck", run.run_id)
        await run.wait()
    assert traces.one("task hang").status.description == "It ran out of time."
    assert traces.one("run stuck").attributes["runtime.state"] == "cancelled"


async def test_a_broken_sampler_fails_no_run(traces, caplog):
    class Broken(StaticSampler):
        def should_sample(self, context, trace_id, name, *others):
            if name != "POST /charges":
                raise RuntimeError("Its rules are missing.")
            return super().should_sample(context, trace_id, name, *others)

    traces.provider.sampler = Broken(Decision.DROP)
    async with sandbox(checkout()) as rt:
        assert (await (await rt.trigger("checkout")).wait()).state == "success"
    assert "The tracer provider failed." in caplog.text


EXPORTS_BY_ITSELF = """
from opentelemetry import trace
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import BatchSpanProcessor, ConsoleSpanExporter
from runtime.sdk import DAG, step, task

provider = TracerProvider()
exporter = ConsoleSpanExporter(formatter=lambda s: f"{s.name} in {s.context.trace_id:x}\\n")
provider.add_span_processor(BatchSpanProcessor(exporter, schedule_delay_millis=3_600_000))
trace.set_tracer_provider(provider)

@step
def load():
    with trace.get_tracer("app").start_as_current_span("INSERT"):
        pass

with DAG("own"):
    task(task_id="work")(lambda: load())()
"""


async def test_a_worker_with_a_provider_of_its_own_exports_before_it_answers(traces, tmp_path):
    (tmp_path / "own.py").write_text(EXPORTS_BY_ITSELF)
    async with Runtime(f"sqlite:///{tmp_path}/state.db", tmp_path / "own.py") as rt:
        await rt.loaded()
        log = await (await post(rt, "own", TRACEPARENT)).log("work")
    assert f"INSERT in {TRACE_ID:x}\nstep load in {TRACE_ID:x}\n" in log
    assert not traces.all("step load")


UNTRACED = """
import asyncio, sys
from runtime.sdk import DAG, step, task
from runtime.testing import sandbox

@step
async def inner():
    pass

async def work():
    await inner()

with DAG("plain") as dag:
    task(work)()

async def main():
    async with sandbox(dag) as rt:
        rt.asgi(auth="tokens")
        assert (await (await rt.trigger("plain")).wait()).state == "success"

asyncio.run(main())
assert not {"opentelemetry", "sentry_sdk", "structlog"} & sys.modules.keys()
"""


def test_a_program_that_does_not_trace_loads_none_of_it():
    subprocess.run([sys.executable, "-c", UNTRACED], check=True)
