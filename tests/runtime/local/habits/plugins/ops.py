from airflow.models import BaseOperator
from airflow.providers.postgres.hooks.postgres import PostgresHook


class Count(BaseOperator):
    template_fields = ("table",)

    def __init__(self, table, **kw):
        super().__init__(**kw)
        self.table = table

    def execute(self, context):
        n = PostgresHook("wh").get_first(f"select count(*) from {self.table}")[0]
        context["ti"].xcom_push("n", n)
        return n
