import sys
from datetime import datetime
from pathlib import Path

from airflow.sdk import DAG
from cosmos import DbtDag, DbtTaskGroup, ExecutionConfig, ProfileConfig, ProjectConfig
from cosmos.profiles import PostgresUserPasswordProfileMapping


def built_in(schema):
    mapping = PostgresUserPasswordProfileMapping("warehouse", profile_args={"schema": schema})
    return {
        "project_config": ProjectConfig(Path(__file__).parents[1] / "shop"),
        "profile_config": ProfileConfig("shop", "dev", profile_mapping=mapping),
        "execution_config": ExecutionConfig(
            dbt_executable_path=Path(sys.executable).with_name("dbt")
        ),
        "operator_args": {"vars": {"day": "{{ ds }}"}},
    }


whole = DbtDag(dag_id="whole", schedule=None, start_date=datetime(2024, 1, 1), **built_in("whole"))

with DAG("part", schedule=None, start_date=datetime(2024, 1, 1)):
    DbtTaskGroup(group_id="dbt", **built_in("part"))
