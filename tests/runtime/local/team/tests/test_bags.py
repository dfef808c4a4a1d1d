import pytest
from airflow.models import DagBag
from airflow.utils.dag_cycle_tester import check_cycle

HEAD = "from airflow import DAG\nfrom airflow.operators.empty import EmptyOperator as E\n"


def test_a_bag_has_the_folders_dags_with_their_policies_and_versions_defaults(version):
    bag = DagBag(include_examples=False)
    assert (bag.import_errors, sorted(bag.dag_ids), bag.size()) == ({}, ["child", "sales"], 2)
    sales = bag.get_dag(dag_id="sales")
    assert sales.tags == {"checked"} and sales.catchup is (version == 2)
    assert sales.get_task("rows").downstream_task_ids == {"double"}
    assert sorted(stat.file for stat in bag.dagbag_stats) == ["/child.py", "/sales.py"]
    assert "3 tasks" not in bag.dagbag_report() and "4 tasks" in bag.dagbag_report()
    assert DagBag().dags["sales"] is not sales and bag.get_dag("other") is None
    check_cycle(sales)


def test_each_fault_of_a_file_is_in_import_errors(tmp_path):
    texts = {
        "a_good": "dag = DAG('one', schedule=None)",
        "borrows": "from a_good import dag",
        "cycle": "with DAG('c', schedule=None):\n a = E(task_id='a'); a >> E(task_id='b') >> a",
        "exits": "raise SystemExit(0)",
        "ignored": "1 / 0",
        "raises": "1 / 0",
        "twice": "dag = DAG('one', schedule=None)",
    }
    for name, text in texts.items():
        (tmp_path / f"{name}.py").write_text(HEAD + text)
    (tmp_path / "script.py").write_text("1 / 0")
    (tmp_path / ".airflowignore").write_text("ignored.py")
    bag = DagBag(tmp_path)
    errors = {path.rpartition("/")[2]: text for path, text in bag.import_errors.items()}
    assert bag.dag_ids == ["one"]
    assert sorted(errors) == ["cycle.py", "exits.py", "raises.py", "twice.py"]
    assert 'raises.py", line 3' in errors["raises.py"] and "ZeroDivision" in errors["raises.py"]
    assert "has a cycle" in errors["cycle.py"] and "DuplicatedId" in errors["twice.py"]
    assert len(DagBag(tmp_path, safe_mode=False).import_errors) == 5


def test_a_file_is_read_again_once_it_changes(tmp_path):
    bag, file = DagBag(tmp_path, collect_dags=False), tmp_path / "late.py"
    file.write_text(HEAD + "1 / 0")
    assert bag.process_file(file) == [] and bag.import_errors
    file.write_text(HEAD + "dag = DAG('late', schedule=None, orientation='LR')")
    with pytest.warns(UserWarning, match="orientation"):
        assert [dag.dag_id for dag in bag.process_file(file)] == ["late"]
    assert not bag.import_errors and len(bag.captured_warnings[str(file)]) == 1
    assert bag.process_file(file) == []


def test_a_file_for_our_own_sdk_keeps_our_defaults(tmp_path):
    (tmp_path / "ours.py").write_text("from runtime.sdk import DAG\ndag = DAG('ours')")
    assert DagBag(tmp_path).dags["ours"].max_active_runs is None
    import ours

    assert ours.dag.max_active_runs is None


def test_what_cannot_work_is_refused_by_name():
    with pytest.raises(ValueError, match="include_examples"):
        DagBag(include_examples=True)
