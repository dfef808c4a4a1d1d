"""Classic operators under partial and expand, with default_args, templates and labels."""

from airflow.providers.standard.operators.python import PythonOperator
from airflow.sdk import DAG, BaseOperator, task


class Add(BaseOperator):
    template_fields = ("text",)

    def __init__(self, a, b=0, text="", **kwargs):
        super().__init__(**kwargs)
        self.a, self.b, self.text = a, b, text

    def execute(self, context):
        return [self.a + self.b, self.text, self.retries]


@task
def give(value):
    return value


@task
def raw():
    return ["{{ " + "ds }}"]


with DAG("map_classic_operator", default_args={"retries": 1, "b": 100}):
    added = Add.partial(task_id="add", text="{{ ds }}").expand(a=[1, 2])
    Add.partial(task_id="from_xcom", a=1, b=2).expand(text=raw())
    Add.partial(task_id="rows", map_index_template="{{ task.a }}").expand_kwargs(
        [{"a": 1, "text": "{{ ds }}"}, {"a": 2, "b": 3}]
    )
    PythonOperator.partial(task_id="python", python_callable=lambda *args: list(args)).expand(
        op_args=added.output
    )
    give.override(task_id="mixed").expand(value=[give(7), 8])
