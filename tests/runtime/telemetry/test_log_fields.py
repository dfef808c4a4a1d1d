"""A task's records name it and keep their fields, with `logging` and with structlog."""

import io
import json
import logging

import pytest
import structlog

from runtime import Runtime
from runtime.sdk import DAG, task
from runtime.testing import sandbox

log = logging.getLogger("shop")

NAMES = {"dag_id": "order", "run_id": "a", "task_id": "pay", "map_index": -1, "try_number": 1}
CONF = {"password": "open-sesame"}


async def log_of(body, executor="loop"):
    async def on_the_loop():
        body()

    with DAG("order") as dag:
        task(task_id="pay", executor=executor)(on_the_loop if executor == "loop" else body)()
    async with sandbox(dag) as rt:
        run = await (await rt.trigger("order", run_id="a", conf=CONF)).wait()
        assert run.state == "success", await run.log("pay")
        return await run.log("pay")


@pytest.mark.parametrize("executor", ["loop", "thread"])
async def test_a_record_names_its_task_and_keeps_extra(executor, caplog):
    def body():
        log.warning("Paid %d%%", 100, extra={"cents": 500, "items": ["tea"]})
        log.warning("Elsewhere", extra={"run_id": "the caller's own"})

    text = await log_of(body, executor)
    log.warning("Outside")
    paid, elsewhere, outside = (vars(each) for each in caplog.records if each.name == "shop")
    assert paid.items() >= {**NAMES, "cents": 500}.items()
    assert elsewhere["run_id"] == "the caller's own"
    assert not NAMES.keys() & outside.keys()
    assert "shop: Paid 100% cents=500 items=['tea']\n" in text
    assert """shop: Elsewhere run_id="the caller's own"\n""" in text


async def test_fields_are_masked_and_none_breaks_the_task():
    class Unprintable:
        def __repr__(self):
            raise RuntimeError

    def body():
        circle = []
        circle.append(circle)
        log.info("In", extra={"api_key": "unknown-so-far", "with": {"x": "open-sesame"}})
        log.info("Odd", extra={"circle": circle, "broken": Unprintable()})

    text = await log_of(body)
    assert "In api_key='***' with=" in text and "Odd circle=<list" in text
    assert "sesame" not in text


IN_A_WORKER = """
import logging, sys, threading
import structlog
from runtime.sdk import DAG, task

log = logging.getLogger("shop")
log.addHandler(handler := logging.StreamHandler(sys.stdout))
handler.setFormatter(logging.Formatter("%(dag_id)s/%(run_id)s/%(task_id)s %(message)s"))
structlog.configure([structlog.contextvars.merge_contextvars, structlog.processors.JSONRenderer()])

def pay():
    log.info("Paid", extra={"cents": 500})
    (thread := threading.Thread(target=log.info, args=["Aside"])).start()
    thread.join()
    structlog.get_logger().info("sent")

with DAG("order"):
    task(pay)()
"""


async def test_in_a_worker_too(sqlite_db, tmp_path):
    (tmp_path / "order.py").write_text(IN_A_WORKER)
    async with Runtime(sqlite_db, tmp_path / "order.py") as rt:
        await rt.loaded()
        text = await (await (await rt.trigger("order", run_id="a")).wait(90)).log("pay")
    for line in ("order/a/pay Paid\n", "order/a/pay Aside\n", "shop: Paid cents=500\n"):
        assert line in text
    assert json.loads(text.splitlines()[-1]) == {"event": "sent", **NAMES}


@pytest.fixture
def shipped():
    """structlog through `logging`, set up as its manual says. Gives what the host has written."""
    stream, stdlib, processors = io.StringIO(), structlog.stdlib, structlog.processors
    structlog.configure(
        [structlog.contextvars.merge_contextvars, stdlib.ProcessorFormatter.wrap_for_formatter],
        logger_factory=stdlib.LoggerFactory(),
        wrapper_class=stdlib.BoundLogger,
    )
    last = stdlib.ProcessorFormatter.remove_processors_meta, processors.format_exc_info
    handler = logging.StreamHandler(stream)
    handler.setFormatter(
        stdlib.ProcessorFormatter(
            processors=[*last, processors.JSONRenderer()], foreign_pre_chain=[stdlib.ExtraAdder()]
        )
    )
    log.addHandler(handler)
    yield lambda: [json.loads(line) for line in stream.getvalue().splitlines()]
    log.removeHandler(handler)
    structlog.reset_defaults()


async def test_structlog_keeps_its_fields_for_the_host_and_for_the_tasks_log(shipped):
    def body():
        structlog.contextvars.bind_contextvars(customer=42)
        structlog.get_logger("shop").warning("paid", cents=500, said="it is open-sesame")
        log.warning("plain", extra={"cents": 1})

    text = await log_of(body)
    structlog.get_logger("shop").warning("outside")
    assert shipped() == [
        {"event": "paid", "cents": 500, "said": "it is ***", "customer": 42, **NAMES},
        {"event": "plain", "cents": 1, **NAMES},
        {"event": "outside"},
    ]
    assert "shop: paid cents=500 said='it is ***' customer=42\n" in text


async def test_an_exception_that_structlog_logs_is_masked(shipped):
    def body():
        try:
            raise PermissionError(CONF["password"])
        except PermissionError as error:
            structlog.get_logger("shop").exception("refused")
            structlog.get_logger("shop").error("refused", exc_info=error)

    text = await log_of(body)
    assert [line["exception"].splitlines()[-1] for line in shipped()] == [
        "PermissionError: ***"
    ] * 2
    assert text.count("PermissionError: ***") == 2
