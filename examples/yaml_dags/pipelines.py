"""Makes a DAG from each entry of the YAML file beside this one. Needs `pip install pyyaml`.

runtime check examples/yaml_dags
runtime run examples/yaml_dags/pipelines.py sales_report
"""

from pathlib import Path

import yaml

from runtime.sdk import DAG, BashOperator

pipelines = yaml.safe_load(Path(__file__).with_suffix(".yaml").read_bytes())

for dag_id, pipeline in pipelines.items():
    with DAG(dag_id, schedule=pipeline.get("schedule")):
        steps = pipeline["steps"]
        tasks = {
            name: BashOperator(task_id=name, bash_command=steps[name]["run"]) for name in steps
        }
        for name, step in steps.items():
            for upstream in step.get("after", []):
                tasks[upstream] >> tasks[name]
