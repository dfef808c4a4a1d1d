"""A folder of Airflow files, a database of Airflow's, and the command that adopts it."""

import asyncio
import contextlib
import textwrap

import pytest

from runtime import Client, Runtime
from runtime.cli import hosting, main
from tests.runtime.adoption.real_airflow import FERNET_KEY
from tests.runtime.adoption.written import WrittenAirflow
from tests.runtime.cli.conftest import Result
from tests.support.environment import foreign_variables

HEAD = """
from datetime import datetime
from airflow import DAG, Dataset
from airflow.decorators import task
from airflow.operators.bash import BashOperator
from airflow.operators.empty import EmptyOperator
from airflow.sensors.external_task import ExternalTaskSensor

def daily(dag_id, last_day, schedule="@daily"):
    first, last = datetime(2024, 1, 1), datetime(2024, 1, last_day)
    return DAG(dag_id, schedule=schedule, start_date=first, end_date=last, catchup=True)
"""


class Team:
    """Owns the folder, and knows both databases."""

    def __init__(self, home, capsys):
        self.home, self.db, self._capsys = home, f"sqlite:///{home}/state.db", capsys
        self.airflow = WrittenAirflow(home / "airflow.db")
        (home / "dags").mkdir()

    def write(self, text):
        (self.home / "dags/all.py").write_text(HEAD + textwrap.dedent(text))

    async def command(self, *words, code=0):
        self._capsys.readouterr()
        exit_code = await asyncio.to_thread(main, [*map(str, words), "--db", self.db])
        result = Result(exit_code, *self._capsys.readouterr())
        assert result.code == code, result
        return result

    async def adopt(self, *words, code=0):
        return await self.command("adopt", self.airflow.url, *words, code=code)

    def client(self):
        return Client(self.db)

    @contextlib.asynccontextmanager
    async def serving(self, **settings):
        async with Runtime(self.db, dags=[self.home / "dags"], **settings) as runtime:
            await runtime.loaded()
            yield runtime


@pytest.fixture
def team(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    for name in foreign_variables("AIRFLOW"):
        monkeypatch.delenv(name)
    monkeypatch.setenv("RUNTIME_SECRET_KEY", FERNET_KEY)
    # In this process, which must keep its standard output and its logging.
    monkeypatch.setattr(hosting, "host", asyncio.run)
    team = Team(tmp_path, capsys)
    yield team
    team.airflow.db.close()
