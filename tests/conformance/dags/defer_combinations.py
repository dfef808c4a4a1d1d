"""Deferral in mapped tasks, twice in one try, across a retry, and in a branch."""

from datetime import timedelta

from airflow.providers.standard.operators.empty import EmptyOperator
from airflow.providers.standard.triggers.temporal import TimeDeltaTrigger
from airflow.sdk import DAG, BaseOperator, SkipMixin


class Waits(BaseOperator):
    template_fields = ("text",)

    def __init__(self, *, text, rounds=1, **kwargs):
        super().__init__(**kwargs)
        self.text, self.rounds = text, rounds

    def execute(self, context, event=None, done=0):
        ti = context["ti"]
        ti.xcom_push(f"try_{ti.try_number}_round_{done}", self.text)
        if done < self.rounds:
            trigger = TimeDeltaTrigger(timedelta(seconds=5))
            self.defer(trigger=trigger, method_name="execute", kwargs={"done": done + 1})
        if ti.try_number <= self.retries:
            raise ValueError
        return self.finish(context)

    def finish(self, context):
        return {"text": self.text}


class Skips(Waits, SkipMixin):
    def finish(self, context):
        self.skip_all_except(context["ti"], self.text)


with DAG("defer_combinations"):
    Waits.partial(task_id="mapped", text="{{ ti.map_index }}").expand(rounds=[0, 2])
    Waits(
        task_id="retried", text="{{ ti.try_number }}", retries=1, retry_delay=timedelta(seconds=2)
    )
    Waits(task_id="outputs", text="x", multiple_outputs=True)
    Skips(task_id="skips", text="a") >> [EmptyOperator(task_id="a"), EmptyOperator(task_id="b")]
