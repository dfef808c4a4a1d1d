import sqlite3
from contextlib import closing

from airflow.models import BaseOperator
from airflow.utils.decorators import apply_defaults


class SqliteQueryOperator(BaseOperator):
    template_fields = ("sql",)
    template_ext = (".sql",)
    ui_color = "#cdaaed"

    @apply_defaults
    def __init__(self, sql, database, *args, **kwargs):
        super().__init__(*args, **kwargs)
        self.sql = sql
        self.database = database

    def execute(self, context):
        self.log.info("Running %s", self.sql)
        with closing(sqlite3.connect(self.database)) as db, db:
            return [list(row) for row in db.execute(self.sql)]
