"""Generated Airflow folders, with the shapes that make production folders slow to load."""

import random
from pathlib import Path

PIPELINES = 40
SETTINGS = 45

HEAVY = (
    "import pandas",
    "import boto3",
    "from airflow.providers.postgres.hooks.postgres import PostgresHook",
    "from airflow.providers.http.hooks.http import HttpHook",
)
LIGHT = ("import yaml", "import dateutil.parser", "import numpy", "import httpx", "import tenacity")

CLIENT = """import requests
from company import settings

session = requests.Session()
session.headers.update({"X-Key": settings.VALUE_0})

class Retrying:
    pass

for verb in ("get", "post"):
    setattr(Retrying, verb, staticmethod(getattr(session, verb)))
"""
STEP = """
@task
def step_{number}(rows=None):
    kept = [row for row in rows or () if row.get("kind") != {number}]
    return sorted(kept, key=lambda row: (row["day"], row["name"]))[:100]
"""
FLOW = """{imports}
from airflow.sdk import DAG

with DAG("flow_{number}", schedule="0 3 * * *"):
    {body}
"""
OPERATOR = """import logging
from airflow.providers.amazon.aws.operators.{module} import {base}

log = logging.getLogger(__name__)

class Job({base}):
    pass
"""
ALERTS = """import sentry_sdk

def start():
    sentry_sdk.init(dsn="")
    sentry_sdk.set_tag("team", "data")
"""
PLUGIN = """from airflow.plugins_manager import AirflowPlugin
from airflow.providers.postgres.hooks.postgres import PostgresHook
from jobs import batch

class Links(AirflowPlugin):
    name, operator_extra_links = "links", []
"""


def some_libraries(choice: random.Random) -> list[str]:
    return choice.sample(LIGHT, choice.randint(0, 3)) + choice.sample(HEAVY, choice.randint(0, 2))


def pipelines() -> dict[str, str]:
    """Each DAG has a module of tasks with its own mix of libraries, and all read many variables."""
    values = (f"VALUE_{n} = Variable.get('value_{n}', default='')" for n in range(SETTINGS))
    files = {
        "dags/company/settings.py": "\n".join(("from airflow.sdk import Variable", *values)),
        "dags/company/client.py": CLIENT,
    }
    choice, steps = random.Random(0), "".join(STEP.format(number=n) for n in range(20))
    for number in range(PIPELINES):
        opening = "from airflow.sdk import task\nfrom company import client  # For the DAG."
        text = "\n".join((opening, *some_libraries(choice), steps))
        files[f"dags/company/p{number}/steps.py"] = text
        files[f"dags/company/p{number}/flow.py"] = FLOW.format(
            imports=f"from company.p{number} import steps",
            number=number,
            body="steps.step_2(steps.step_1(steps.step_0()))",
        )
    return files


def monitored() -> dict[str, str]:
    """Each file starts Sentry, which imports whatever it can patch. One in five then fails."""
    files, choice = {"dags/alerts.py": ALERTS}, random.Random(0)
    for number in range(PIPELINES):
        opening = (*some_libraries(choice), "from airflow.sdk import task", "import alerts")
        imports = "\n".join((*opening, "alerts.start()", STEP.format(number=0)))
        body = "step_0()" if number % 5 else "raise RuntimeError('There are no credentials.')"
        files[f"dags/flow_{number}.py"] = FLOW.format(imports=imports, number=number, body=body)
    return files


def team_package() -> dict[str, str]:
    """The libraries are behind a plugin, and behind operators in a package on `PYTHONPATH`."""
    files = {
        "plugins/links.py": PLUGIN,
        "jobs/__init__.py": "",
        "jobs/batch.py": OPERATOR.format(module="batch", base="BatchOperator"),
        "jobs/glue.py": OPERATOR.format(module="glue", base="GlueJobOperator"),
        "jobs/athena.py": OPERATOR.format(module="athena", base="AthenaOperator"),
    }
    choice = random.Random(0)
    for number in range(PIPELINES):
        job = f"from jobs.{choice.choice(('batch', 'glue', 'athena'))} import Job"
        opening = (job, *some_libraries(choice), "from airflow.sdk import task")
        imports = "\n".join((*opening, STEP.format(number=0)))
        files[f"dags/flow_{number}.py"] = FLOW.format(
            imports=imports, number=number, body="step_0()"
        )
    return files


SHAPES = {shape.__name__: shape for shape in (pipelines, monitored, team_package)}


def write(shape: str, home: Path) -> Path:
    """The DAG folder. `home` belongs on `PYTHONPATH`."""
    for name, text in SHAPES[shape]().items():
        (home / name).parent.mkdir(parents=True, exist_ok=True)
        (home / name).write_text(text)
    return home / "dags"
