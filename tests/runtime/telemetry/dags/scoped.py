"""Tasks that each mark their Sentry scope and their context. `main` is their host."""

import json
import logging
import sys
from contextvars import ContextVar

import sentry_sdk
from sentry_sdk.integrations.logging import LoggingIntegration

from runtime import Runtime
from runtime.sdk import DAG, task

events = []
customer = ContextVar("customer", default=None)


class InMemory(sentry_sdk.transport.Transport):
    def capture_envelope(self, envelope):
        if event := envelope.get_event():
            events.append(event)


sentry_sdk.init(
    "http://key@127.0.0.1/1",
    transport=InMemory,
    auto_enabling_integrations=False,
    integrations=[LoggingIntegration(level=logging.INFO, event_level=logging.ERROR)],
)
sentry_sdk.set_tag("service", "shop")


def summary(event):
    every = event.get("breadcrumbs", {}).get("values", [])
    crumbs = [each["message"] for each in every if each["type"] != "subprocess"]  # Not the pool's.
    return {"tags": event["tags"], "user": event.get("user"), "crumbs": crumbs}


def mark(name):
    found = customer.get()
    customer.set(name)
    sentry_sdk.set_tag(name, "isolation")
    sentry_sdk.get_current_scope().set_tag(f"{name}.current", "current")
    sentry_sdk.set_user({"id": name})
    sentry_sdk.add_breadcrumb(message=name)
    sentry_sdk.capture_message(name)
    [event] = [event for event in events if event.get("message") == name]
    return {**summary(event), "found": found}


async def mark_on_the_loop(name):
    return mark(name)


async def fail():
    raise ValueError("No stock.")


with DAG("scoped") as dag:
    last = task(fail)()
    for executor in ("loop", "thread", "process"):
        for name in (f"{executor}1", f"{executor}2"):
            marks = task(task_id=name, executor=executor, trigger_rule="all_done")
            last = last >> marks(mark_on_the_loop if executor == "loop" else mark)(name)


async def main():
    async def around(context, call):
        sentry_sdk.set_tag("wrapped", context["ti"].task_id)
        await call()

    async with Runtime(sys.argv[1], dag, middleware=[around]) as rt:
        customer.set("caller")
        run = await (await rt.trigger("scoped", run_id="a")).wait(timeout=90)
        seen = {name: await run.xcom(name) for name in dag.task_dict if name != "fail"}
    sentry_sdk.capture_message("host")
    [failure] = [event for event in events if "exception" in event]
    host = {**summary(events[-1]), "found": customer.get()}
    print(json.dumps({**seen, "failure": summary(failure), "host": host}))
