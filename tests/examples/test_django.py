"""The manual's Django recipe, as it is printed there, on real Django and PostgreSQL."""

import os
import re
import signal
import subprocess
import sys
from pathlib import Path

from runtime import Client
from tests.support import eventually
from tests.support.services import Program

RECIPES = Path(__file__).parents[2] / "docs" / "recipes.md"

PROJECT = {
    "settings.py": """
import os
from psycopg.conninfo import conninfo_to_dict

options = conninfo_to_dict(os.environ["RUNTIME_DB"])
default = {"ENGINE": "django.db.backends.postgresql", "NAME": options.pop("dbname")}
DATABASES = {"default": {**default, "OPTIONS": options}}
INSTALLED_APPS = ["shop"]
DEFAULT_AUTO_FIELD = "django.db.models.AutoField"
""",
    "shop/__init__.py": "",
    "shop/models.py": """
from django.db import models

class Order(models.Model):
    item = models.TextField()
    is_shipped = models.BooleanField(default=False)
""",
    "customer.py": """
import json
from contextlib import contextmanager, suppress

import django, pytest

django.setup()

from django.core.management import call_command
from django.db import connection, transaction
from django.test import RequestFactory
from shop.models import Order
from shop.views import place, workflows

call_command("migrate", run_syncdb=True)

def buy(item):
    return json.loads(place(RequestFactory().post("/", {"item": item})).content)["run"]

@contextmanager
def rolled_back():
    with suppress(KeyError), transaction.atomic():
        yield
        raise KeyError

with rolled_back():
    buy("lost with its request")
    transaction.on_commit(lambda: workflows.trigger("fulfil", run_id="never"))
    workflows.trigger("fulfil", run_id="by itself")

with transaction.atomic():
    with rolled_back():
        buy("lost with its savepoint")
    tea = buy("tea")
    transaction.on_commit(lambda: workflows.trigger("fulfil", run_id="on commit"))
    own = workflows.trigger("fulfil", run_id="own", connection=connection.connection)
    with pytest.raises(TimeoutError):
        own.wait(timeout=0.05)

own.wait(timeout=60)  # Commands are taken in order, so the run for the tea exists too.
assert workflows.get_run("fulfil", tea).wait(timeout=60).state == "success"
assert list(Order.objects.values_list("item", "is_shipped")) == [("tea", True)]
assert {run.run_id for run in workflows.list_runs()} == {tea, "by itself", "on commit", "own"}
""",
}


async def test_a_view_starts_a_run_if_and_only_if_its_transaction_commits(postgres_db, tmp_path):
    printed = dict(re.findall(r"^```py\n# (shop/\S+)\n(.*?)^```", RECIPES.read_text(), re.M | re.S))
    for name, text in (PROJECT | printed).items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text)
    settings = {"RUNTIME_DB": postgres_db, "RUNTIME_DB_SCHEMA": "100% work"}
    place = {"cwd": tmp_path, "env": os.environ | settings | {"DJANGO_SETTINGS_MODULE": "settings"}}

    with Program(sys.executable, "-m", "django", "workflows", **place) as tasks:
        async with Client(postgres_db, db_schema="100% work") as client:
            await eventually(client.list_dags, 90, 0.1)
        subprocess.run([sys.executable, "customer.py"], check=True, **place)
        tasks.process.send_signal(signal.SIGTERM)
        assert tasks.process.wait(60) == 0
