import logging
import os
import tempfile
from datetime import timedelta

from airflow.datasets import Dataset
from airflow.models import Variable

DATABASE = os.path.join(Variable.get("data_folder", default_var=tempfile.gettempdir()), "shop.db")
SALES = Dataset("sqlite://shop/sales")


def report_failure(context):
    ti = context["task_instance"]
    logging.error("%s failed for %s: %s", ti.task_id, context["execution_date"], ti.log_url)


DEFAULT_ARGS = {
    "owner": "analytics",
    "depends_on_past": False,
    "retries": 2,
    "retry_delay": timedelta(minutes=1),
    "on_failure_callback": report_failure,
    "database": DATABASE,
}
