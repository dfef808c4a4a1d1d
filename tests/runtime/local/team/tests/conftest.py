from datetime import UTC, datetime

import pytest
from airflow import DAG


@pytest.fixture
def version(request):
    return int(request.config.getoption("--runtime-airflow"))


@pytest.fixture
def dag():
    with DAG("trial", schedule="@daily", start_date=datetime(2024, 1, 1, tzinfo=UTC)) as dag:
        yield dag
