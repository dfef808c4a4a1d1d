"""DAGs whose tasks say which span they find themselves in. No worker has a tracer provider."""

from opentelemetry import trace

from runtime.sdk import DAG, Variable, durable, step, task


def current_span():
    context = trace.get_current_span().get_span_context()
    return f"{context.trace_id:x}/{context.span_id:x}"


@step
def charge():
    return "charged"


@step
def leak():
    raise ValueError(f"Refused {Variable.get('api_token')}")


for executor in ("thread", "process", "tested"):
    with DAG(executor) as dag:

        @task(executor=executor)
        def pay():
            charge()
            return current_span()

        dag.add_result(pay())

with DAG("leaks"):

    @task(executor="process")
    def fail():
        leak()

    fail()

with DAG("parent") as dag:

    @task(executor="process")
    def delegate():
        return durable.blocking.call("thread")

    dag.add_result(delegate())
