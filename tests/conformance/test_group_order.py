"""Edges between groups, and the order of each group's children, against Airflow's recordings."""

import json
from pathlib import Path

import pytest

from runtime.sdk import DAG, DagDefinitionError, EmptyOperator, TaskGroup

CASES = json.loads((Path(__file__).parent / "group_order.json").read_text())

# What is right where the recording is marked `suspect`, apart from groups wired both ways.
RIGHT = {
    "task_edge_into_group_non_root": {"order": {"": ["t", "G"], "G": ["a", "b"]}},
    "empty_group_between": {"order": {"": ["a", "E", "b"], "E": []}},
    "empty_group_before_task": {"task_edges": [], "task_cycle": False},
    "empty_nested_group_before_outside_task": {"task_edges": []},
}


def build(case):
    dag = DAG("case")
    nodes = {None: dag.task_group}
    for node in case["nodes"]:
        name, parent = node["id"], nodes[node["parent"]]
        if node["kind"] == "group":
            nodes[name] = TaskGroup(name, prefix_group_id=False, parent_group=parent)
        else:
            nodes[name] = EmptyOperator(task_id=name, task_group=parent)
    for first, second in case["edges"]:
        nodes[first] >> nodes[second]
    return dag


@pytest.mark.parametrize("case", CASES, ids=lambda case: case["name"])
def test_edges_and_order_match_airflow(case):
    dag, expected = build(case), case["expected"] | RIGHT.get(case["name"], {})
    edges = [[task.task_id, other] for task in dag.tasks for other in task.downstream_task_ids]
    assert sorted(edges) == expected["task_edges"]
    if expected["task_cycle"]:
        with pytest.raises(DagDefinitionError, match="has a cycle"):
            dag.compile()
        return
    stored = {group.group_id: list(group.children) for group in dag.compile().groups}
    for group_id, order in expected["order"].items():
        group = dag.task_group_dict.get(group_id, dag.task_group)
        assert [child.node_id for child in group.topological_sort()] == stored[group_id]
        if order == "cycle":  # Airflow refuses groups that depend on each other both ways.
            assert sorted(stored[group_id]) == sorted(group.children)
        else:
            assert stored[group_id] == order
