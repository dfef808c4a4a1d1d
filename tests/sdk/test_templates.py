import dataclasses
import subprocess
import sys

import jinja2
import pendulum
import pytest

from runtime.sdk import DAG, BashOperator, DagDefinitionError, literal, task
from runtime.sdk.templating import TemplateError, accessors, needs_rendering, render
from runtime.testing import sandbox

CONTEXT = {
    "ds": "2024-02-29",
    "logical_date": pendulum.datetime(2024, 2, 29, 23, 30, tz="America/New_York"),
    "params": {"table": "orders", "items": [1, 2]},
    "macros": accessors("macros"),
}


def rendered(value, ext=(), **settings):
    return render(value, CONTEXT, dag=DAG("d", **settings), template_ext=ext)


@pytest.mark.parametrize(
    ("expression", "expected"),
    [
        ("logical_date | ds", "2024-02-29"),
        ("logical_date | ds_nodash", "20240229"),
        ("logical_date | ts", "2024-02-29T23:30:00-05:00"),
        ("logical_date | ts_nodash", "20240229T233000"),
        ("logical_date | ts_nodash_with_tz", "20240229T233000-0500"),
        ("none | ds", "None"),
        ("macros.ds_add(ds, 1)", "2024-03-01"),
        ("macros.ds_format(ds, '%Y-%m-%d', '%d/%m')", "29/02"),
        ("macros.datetime(2024, 1, 31) + macros.timedelta(1)", "2024-02-01 00:00:00"),
        ("(logical_date + macros.dateutil.relativedelta.relativedelta(day=1)) | ds", "2024-02-01"),
        (
            "macros.datetime_diff_for_humans(logical_date, logical_date.add(days=2))",
            "2 days before",
        ),
        ("macros.json.dumps(params['items'])", "[1, 2]"),
        ("'a b' | quote", "'a b'"),
    ],
)
def test_filters_and_macros(expression, expected):
    assert rendered("{{ " + expression + " }}") == expected


@dataclasses.dataclass(frozen=True)
class Options:
    template_fields = ("path",)
    path: object
    raw: str = "{{ ds }}"


def test_rendering_reaches_into_containers_and_changes_no_original():
    value = {"{{ ds }}": [("{{ 1 + 1 }}", {"{{ 3 }}"}), Options("/{{ ds }}"), literal("{{ ds }}")]}
    before = repr(value)
    assert rendered(value) == {"{{ ds }}": [("2", {"3"}), Options("/2024-02-29"), "{{ ds }}"]}
    assert repr(value) == before


def test_only_templates_need_rendering():
    cycle = ["plain {text}\n", literal("{{ ds }}"), Options(None), {"{{ key }}": 1}]
    cycle.append(cycle)
    assert not needs_rendering(cycle, (".sql",), DAG("d"))
    assert rendered(cycle[:1]) == ["plain {text}\n"]
    assert needs_rendering([Options({"a": "{% if x %}"})])
    assert needs_rendering("Query.SQL", (".sql",))
    assert rendered("[[ ds ]]", jinja_environment_kwargs=SQUARE) == "2024-02-29"


SQUARE = {"variable_start_string": "[[", "variable_end_string": "]]"}


def test_a_task_with_no_template_never_imports_jinja():
    program = """
import sys
from runtime.sdk import DAG, BashOperator
with DAG("d") as dag:
    BashOperator(task_id="t", bash_command="echo ${HOME}")
dag.compile()
print("jinja2" in sys.modules)
"""
    assert subprocess.check_output([sys.executable, "-c", program]) == b"False\n"


def test_native_rendering_gives_objects_and_still_refuses_undefined_names():
    values = ["{{ params['items'] }}", "{{ 1 }}.{{ 5 }}", "123", "{{ ds }}", "{{ '<' | e }}"]
    result = rendered(values, render_template_as_native_obj=True)
    assert repr(result) == repr([[1, 2], 1.5, 123, "2024-02-29", "&lt;"])
    with pytest.raises(TemplateError, match="'nope' is undefined"):
        rendered("{{ nope }}", render_template_as_native_obj=True)


def test_user_macros_filters_and_undefined():
    settings = {
        "user_defined_macros": {"team": "data", "ds": "shadowed"},
        "user_defined_filters": {"shout": str.upper},
        "template_undefined": jinja2.Undefined,
    }
    assert rendered("{{ team | shout }} {{ ds }}{{ nope }}", **settings) == "DATA 2024-02-29"


@pytest.mark.parametrize(
    ("template", "message"),
    [
        ("a\n{{ logical_dat }}", "line 2 .*undefined. Did you mean 'logical_date'"),
        ("{{ params.tabel }}", "Did you mean 'table'"),
        ("{{ macros.ds_ad(ds, 1) }}", "Did you mean 'ds_add'"),
        ("{{ ds ", "unexpected end"),
        ("{{ ds.__class__.__mro__ }}", "unsafe"),
    ],
)
def test_a_mistake_is_named_when_rendered(template, message):
    with pytest.raises(TemplateError, match=message):
        rendered(template)


def test_a_file_renders_the_same_with_a_bom_and_crlf(tmp_path):
    (tmp_path / "q.sql").write_bytes(b"\xef\xbb\xbfSELECT *\r\nFROM {{ params.table }}\r\n")
    assert rendered("q.sql", (".sql",), template_searchpath=tmp_path) == "SELECT *\nFROM orders"


def test_a_file_outside_the_search_path_is_not_read(tmp_path):
    (tmp_path / "inside").mkdir()
    (tmp_path / "outside.sql").write_text("private")
    for name in ("../outside.sql", f"{tmp_path}/outside.sql", "{% include '../outside.sql' %}"):
        with pytest.raises(TemplateError, match="no template file"):
            rendered(name, (".sql",), template_searchpath=tmp_path / "inside")


@pytest.mark.parametrize(
    ("command", "message"),
    [
        ("echo {{ ds_nodahs }}", "Did you mean 'ds_nodash'"),
        ("echo {{ ds | lowr }}", "Did you mean 'lower'"),
        ("echo {{ macros.ds_ad(ds, 1) }}", "Did you mean 'ds_add'"),
        ("echo {% if ds %}", "end of template"),
        ("lod.sh", "Did you mean 'load.sh'"),
        ("load.sh", "'load.sh', line 2: 'parms' is undefined. Did you mean 'params'"),
    ],
)
def test_a_mistake_is_refused_at_load_with_its_place(command, message, tmp_path):
    (tmp_path / "load.sh").write_text("true\necho {{ parms.x }}")
    with DAG("d", template_searchpath=tmp_path) as dag:
        BashOperator(task_id="t", bash_command=command)
    with pytest.raises(DagDefinitionError, match=rf"test_templates.py:\d+: .*{message}"):
        dag.compile()


async def test_a_name_that_the_template_guards_or_sets_is_accepted():
    with DAG("d", user_defined_macros={"own": 1}) as dag:
        task(lambda text: text, task_id="t")(
            "{{ nope | default('d') }}{% if gone is defined %}{{ gone }}{% endif %}"
            "{% if own %}{% set v = 2 %}{% endif %}{% for i in range(own) %}{{ v + i }}{% endfor %}"
        )
    async with sandbox(dag) as rt:
        run = await (await rt.trigger("d")).wait()
        assert await run.xcom("t") == "d2"
