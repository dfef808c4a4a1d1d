from airflow.exceptions import AirflowClusterPolicyViolation


def dag_policy(dag):
    if "forbidden" in dag.tags:
        raise AirflowClusterPolicyViolation("not here")
    dag.tags.add("checked")
