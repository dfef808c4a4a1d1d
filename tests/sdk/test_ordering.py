"""The two ways of sorting a group give one order, and long chains need no recursion."""

from itertools import pairwise

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from runtime.sdk import DAG, DagDefinitionError, EmptyOperator, TaskGroup, chain
from runtime.sdk.support import ordering


@st.composite
def graphs(draw, acyclic):
    size = draw(st.integers(2, 50))
    ends = st.integers(0, size - 1)
    pairs = [(a, b) for a, b in draw(st.lists(st.tuples(ends, ends), max_size=90)) if a != b]
    if acyclic:
        place = draw(st.permutations(range(size)))
        pairs = [(place[min(pair)], place[max(pair)]) for pair in pairs]
    return ordering.Edges(size, [a for a, _ in pairs], [b for _, b in pairs])


def seeded(test):
    return settings(max_examples=150, derandomize=True, deadline=None, database=None)(test)


@seeded
@given(graphs(acyclic=True))
def test_sweeps_and_pass_numbers_give_the_same_order(edges):
    order = ordering.order_by_sweeps(edges)
    assert order == ordering.order_by_passes(edges) == ordering.order(edges)
    assert sorted(order) == list(range(edges.size))
    for first, second in zip(edges.before, edges.after, strict=True):
        assert order.index(first) < order.index(second)


@seeded
@given(graphs(acyclic=False))
def test_both_ways_agree_on_cycles_and_a_reported_cycle_is_real(edges):
    order = ordering.order_by_sweeps(edges)
    assert order == ordering.order_by_passes(edges)
    assert sorted(ordering.order_despite_cycles(edges)) == list(range(edges.size))
    if order is None:
        cycle = ordering.find_cycle(edges)
        assert cycle[0] == cycle[-1]
        assert set(pairwise(cycle)) <= set(zip(edges.before, edges.after, strict=True))


def test_a_long_chain_declared_in_reverse_is_sorted():
    with DAG("long") as dag:
        tasks = [EmptyOperator(task_id=f"t{n}") for n in range(5000)][::-1]
        chain(*tasks)
    spec = dag.compile()
    ids = [task.task_id for task in tasks]
    assert [task.task_id for task in spec.tasks] == list(spec.groups[0].children) == ids
    tasks[-1] >> tasks[0]
    with pytest.raises(DagDefinitionError, match=r"t0 >> t4999 >> t4998 .* \.\.\. .* t1 >> t0\."):
        dag.compile()


def test_groups_that_depend_on_each_other_both_ways_load():
    with DAG("both") as dag:
        last = EmptyOperator(task_id="last")
        with TaskGroup("a"):
            a1, a2 = EmptyOperator(task_id="1"), EmptyOperator(task_id="2")
        with TaskGroup("b"):
            b1 = EmptyOperator(task_id="1")
        a1 >> b1 >> a2 >> last
    children = dag.compile().groups[0].children
    assert set(children) == {"a", "b", "last"}
    assert children.index("a") < children.index("last")
