"""What looks like DAGs and gives none is reported."""

import subprocess
import sys
import tarfile
from pathlib import Path

from tests.runtime.loading.support import dag_file, ids, scan, write
from tests.runtime.loading.test_archives import pack

SWALLOWING = """
import logging, runtime.sdk
logging.getLogger("factory").error("shop.yaml has no owner")
"""


async def test_a_scan_names_each_such_file_and_nothing_that_has_a_use(tmp_path):
    write(tmp_path / "swallowing.py", SWALLOWING)
    write(tmp_path / "uncalled.py", "from runtime.sdk import dag\n@dag\ndef flow(): ...")
    write(tmp_path / "unread.yaml", "tasks:\n  one:\n    operator: airflow.Bash")
    pack(tmp_path / "nested.zip", {"dags/flow.py": dag_file("nested")})
    with tarfile.open(tmp_path / "packed.tar.gz", "w:gz") as archive:
        archive.add(tmp_path / "uncalled.py")
    write(tmp_path / "factory.py", "from runtime.sdk import DAG\ndef make(): return DAG('made')")
    write(tmp_path / "read.yaml", "tasks:\n  one:\n    operator: airflow.Bash")
    write(tmp_path / "a.py", f"import factory\nopen('{tmp_path}/read.yaml')\nmade = factory.make()")
    write(tmp_path / "operators.py", "from runtime.sdk import BaseOperator")
    found = await scan(tmp_path)
    assert (ids(found), found.errors) == (["made"], [])
    assert {Path(each.file).name: each.output for each in found.without_dags} == {
        "swallowing.py": "ERROR shop.yaml has no owner",
        **dict.fromkeys(["uncalled.py", "unread.yaml", "nested.zip", "packed.tar.gz"], ""),
    }


def test_check_prints_them_with_what_they_logged_and_still_passes(tmp_path):
    write(tmp_path / "swallowing.py", SWALLOWING)
    command = [sys.executable, "-m", "runtime", "check", "."]
    printed = subprocess.check_output(command, cwd=tmp_path, text=True)
    assert "swallowing.py gives no DAG" in printed and "shop.yaml has no owner" in printed
