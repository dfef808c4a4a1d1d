"""Text that comes with a trigger is never run: checked against real bash and real SQLite."""

import random
import shlex
import sqlite3
import subprocess
from types import SimpleNamespace

import jinja2
import pytest

from runtime.sdk import DAG, BashOperator, FileSensor, HttpSensor
from runtime.sdk.templating import TemplateError, UnsafeTemplateError, render
from runtime.testing import sandbox

# If any part of these runs, it makes the file `ran` or the table `ran`.
SHELL_TEXTS = [
    "x; touch ran",
    "$(touch ran)",
    "`touch ran`",
    "'; touch ran; '",
    '"; touch ran; "',
    "x\ntouch ran\n",
    "\\'$(touch ran)\\",
    "x\nEOF\ntouch ran",
    "a[$(touch ran)]",
    "}; touch ran; {",
]
SQL_TEXTS = [
    "1; create table ran(x); --",
    "'; create table ran(x); --",
    '"; create table ran(x); --',
    "*/; create table ran(x); --",
    "\n; create table ran(x); --",
    "]; create table ran(x); --",
    "`; create table ran(x); --",
    "\\'; create table ran(x); --",
]
READS = [
    "dag_run.conf.x",
    "dag_run.conf['x']",
    "dag_run.conf.get('x', 'other')",
    "params.x",
    "params['x'] | lower",
    "params.x.lower()",
    "params.x[:99]",
    "params.x | replace('zz', '')",
    "params.x | string | trim",
    "params.x | list | join",
    "params.x | reverse | reverse",
    "params.x.encode().decode()",
    "params.x.split('zz')[0]",
    "(params.x.strip('{}') ~ '{}').format(1)",
    "params.x | default('d')",
    "params.x | tojson",
    "params.x | e",
    "params.x | same",
    "same(params.x)",
    "same(value=params.x)",
    "'a' ~ params.x",
    "'a' + params.x",
    "params.x * 1",
    "'%s' % params.x",
    "'%(x)s' % params",
    "'%s' | format(params.x)",
    "'{}'.format(params.x)",
    "'{x}'.format(**params)",
    "'{0.run_id}'.format(dag_run)",
    "'a'.replace('a', params.x)",
    "' '.join(params.nested.keyed.keys())",
    "params.nested.items_[0]",
    "params.nested.items_ | join(' ')",
    "params.nested.items_ | map('lower') | first",
    "params.nested.keyed | first",
    "params.nested.keyed | dictsort",
    "params.nested",
    "params",
    "dag_run.conf",
    "dag_run.conf | tojson",
    "dag_run.conf | pprint",
    "dag_run | attr('conf') | string",
    "[dag_run] | map(attribute='run_id') | join",
    "[params.x]",
    "dict(a=params.x).a",
    "params.x if params.x else 'none'",
    "params.x or 'none'",
    "cycler(params.x).next()",
    "joiner(params.x).sep",
    "run_id",
    "dag_run.run_id",
    "ti.run_id",
    "ti['run_id'] | lower",
    "ti.log_name",
    "task_instance_key_str",
    "dag_run",
    "dag_run | string",
    "ti.previous().conf.y",
    "task.env.NAME",
]
BLOCKS = [
    "{% set v = params.x %}{{ v }}",
    "{% set v %}{{ params.x }}{% endset %}{{ v }}",
    "{% for k, v in dag_run.conf.items() %}{{ v }}{% endfor %}",
    "{% for k in params.nested.keyed %}{{ k }}{% endfor %}",
    "{% for c in params.x %}{{ c }}{% endfor %}",
    "{% for v in [params.x, 'b'] %}{{ loop.previtem | default('') }}{% endfor %}",
    "{% macro m(v) %}{{ v }}{% endmacro %}{{ m(params.x) }}",
    "{% filter lower %}{{ params.x }}{% endfilter %}",
    "{% set l = [] %}{% do l.append(params.x | lower) %}{{ l | join }}",
    "{% set d = {} %}{% do d.update(params) %}{{ d.x }}",
    "{% set n = namespace(v='') %}{% set n.v = n.v ~ params.x %}{{ n.v }}",
    "{% set v = params.x %}{{ v | quote }} {{ v }}",
]


def same(value):
    return value


class Run(SimpleNamespace):
    def __repr__(self):
        return f"<Run {self.run_id}>"


PLAIN_DAG = DAG("d", user_defined_macros={"same": same}, user_defined_filters={"same": same})


def rendered(template, text, language="shell", dag=PLAIN_DAG):
    conf = {"x": text, "nested": {"items_": [text], "keyed": {str(text): 1}}}
    run_id = text if isinstance(text, str) else "manual"
    earlier = Run(run_id="earlier", conf={"y": f"other {text}"})
    context = {
        "dag_run": Run(run_id=run_id, conf=conf),
        "ti": Run(run_id=run_id, log_name=f"log/{run_id}", previous=lambda: earlier),
        "task": SimpleNamespace(
            has_standard_sql=True, template_fields=("env",), env={"NAME": str(text).title()}
        ),
        "run_id": run_id,
        "task_instance_key_str": f"d__t__{run_id}",
        "params": {"own": "a; echo b", **conf},
    }
    return render(template, context, dag=dag, language=language)


def bash(script, folder):
    done = subprocess.run(["bash", "-c", script], cwd=folder, capture_output=True, timeout=60)
    assert not (folder / "ran").exists(), script
    return done.stdout.decode()


@pytest.mark.parametrize("template", ["{{ " + read + " }}" for read in READS] + BLOCKS)
def test_trigger_text_is_refused_however_it_is_reached(template):
    for language, texts in ("shell", SHELL_TEXTS), ("sql", SQL_TEXTS):
        for text in texts:
            with pytest.raises(UnsafeTemplateError, match=r"came with the trigger.*quote"):
                rendered(template, text, language)


@pytest.mark.parametrize("read", [read for read in READS if "{0." not in read])
def test_whatever_is_quoted_reaches_the_command_unchanged(read, tmp_path):
    expected, commands = [], []
    for text in SHELL_TEXTS:
        expected.append(rendered("{{ (" + read + ") | string }}", text, None))
        commands.append(rendered("printf '%s\\0' {{ (" + read + ") | string | quote }}", text))
    assert bash("\n".join(commands), tmp_path).split("\0")[:-1] == expected


@pytest.mark.parametrize(
    "template",
    [
        'echo "Q"',
        "echo 'Q'",
        "echo $'Q'",
        "echo `echo Q`",
        "echo \\Q",
        "echo $Q",
        "echo ${unset:-Q}",
        "echo $(( Q ))",
        "(( Q ))",
        "echo $[Q]",
        "list[Q]=1",
        "[[ Q -gt 1 ]]",
        "[[ 1 -eq Q ]]",
        "echo # Q",
        "cat <<EOF\nQ\nEOF",
        "cat <<-'EOF'\nQ\nEOF",
        'bash -c "echo Q"',
        'echo "$(case a in a) echo "Q";; esac)"',
        'echo "a\\" Q"',
        "echo a#'b Q'",
    ],
)
def test_quote_is_refused_where_it_would_not_protect(template):
    template = template.replace("Q", "{{ params.x | quote }}")
    for text in SHELL_TEXTS:
        with pytest.raises(UnsafeTemplateError, match="quote cannot protect"):
            rendered(template, text)
    assert "orders" in rendered(template, "orders")


@pytest.mark.parametrize(
    "template",
    [
        "# it's a comment\nprintf %s Q",
        "cat >/dev/null <<EOF\nit's \"text\nEOF\nprintf %s Q",
        'v="$(printf %s. Q)"; printf %s "${v%.}"',
        'printf %s "${unset:-}"Q"$(true)"',
        ": $(( (1 + 2) * 3 )) \\' file[0-9]; [ -n Q ] && printf %s Q",
        "case a in a) printf %s Q;; esac",
        "bash -c {{ ('printf %s ' ~ (params.x | quote)) | quote }}",
        "printf %s {{ params.nested.items_ | map('quote') | join(' ') }}",
        "printf %s {{ params.nested.items_ | quote }}",
        "{% for v in params.nested.items_ %}printf %s {{ v | quote }}{% endfor %}",
    ],
)
def test_quote_works_in_a_real_script(template, tmp_path):
    for text in SHELL_TEXTS:
        script = rendered(template.replace("Q", "{{ params.x | quote }}"), text)
        assert bash(script, tmp_path) == text


def test_no_random_script_runs_what_was_quoted(tmp_path):
    chance = random.Random(5)
    atoms = ["'", '"', "`", "\\", "$", "#", " ", "\n", "$(echo ", ")", "(", "${v:-", "}", "$(("]
    atoms += ["))", "<<EOF\n", "\nEOF\n", "; echo ", "a", "[", "]", "$'"]
    text, scripts = "$(>ran)'`>ran`\"$(>ran)\n>ran\n", []
    while len(scripts) < 250:
        before, after = ("".join(chance.choices(atoms, k=chance.randint(0, 5))) for _ in "ab")
        template = "echo {{ " + repr(before) + " }}{{ params.x | quote }}{{ " + repr(after) + " }}"
        try:
            scripts.append(rendered(template, text))
        except UnsafeTemplateError:
            continue
    each = "(eval {}) </dev/null >/dev/null 2>&1; [ -e ran ] && {{ echo {}; rm ran; }}\n"
    quoted = map(shlex.quote, scripts)
    (tmp_path / "all.sh").write_text("".join(each.format(q, q) for q in quoted) + "echo done")
    assert bash(". ./all.sh", tmp_path) == "done\n"


@pytest.mark.parametrize(
    ("template", "text", "expected"),
    [
        ("{{ params.x }}", "manual__2024-01-01T00:00:00+00:00", None),
        ("{{ params.x }}", "data/München_1.csv", None),
        ("{{ params.x }}", -5, "-5"),
        ("{{ params.own }}", " ", "a; echo b"),
        ("{{ params.own }}", "a; echo b", "a; echo b"),
        ("{{ params.x | safe }}", "a; b", None),
        ("{{ params.x | length }} {{ params.x | int }}", "a; b", "4 0"),
        ("{{ params.x | replace(' ', '_') }}", "a b", "a_b"),
        ("{{ 'yes' if params.x == 'a b' and ' ' in params.x else 'no' }}", "a b", "yes"),
        ("{{ params.x is string }} {{ params.x in ['a b'] }}", "a b", "True True"),
        (
            "{{ {'a b': 'ls -l'}[params.x] }} {{ {'a b': '| wc'}.get(params.x) }}",
            "a b",
            "ls -l | wc",
        ),
        ("{{ '--name ' ~ params.x }}", "a", "--name a"),
        ("{{ params.x | join(' ') }} {{ params.x | tojson }}", ["a", 1], 'a 1 ["a", 1]'),
        ("{{ 'a b' | quote }} {{ '' | quote }}", "x", "'a b' ''"),
    ],
)
def test_what_is_safe_is_allowed(template, text, expected):
    for _ in range(2):  # The second time from the compiled template.
        assert rendered(template, text) == (expected or text)


@pytest.mark.parametrize(
    ("language", "text"),
    [
        *(("shell", text) for text in ("--delete", "../up", "a/../b", "*", "~", "a\n", b"a")),
        *(("sql", text) for text in ("1--", "1=1", "a,b", "%", ["OR", "OR"], {"OR": "OR"})),
    ],
)
def test_options_paths_and_containers_are_not_plain_tokens(language, text):
    with pytest.raises(UnsafeTemplateError):
        rendered("{{ params.x }}", text, language)


@pytest.mark.parametrize("text", ["--delete", "../up", "a/../b", b"a", ["a"], {"a": "b"}])
def test_quotes_do_not_admit_options_steps_out_or_containers(text):
    with pytest.raises(UnsafeTemplateError):
        rendered("rm '{{ params.x }}'", text)


def test_a_quoted_value_cannot_be_changed_afterwards():
    for template in ("{{ params.x | quote | upper }}", "{{ (params.x | quote)[1:] }}"):
        with pytest.raises(TemplateError, match="last filter"):
            rendered(template, "a b")


def test_a_missing_key_does_not_leak_through_a_lenient_undefined():
    dag = DAG("d", template_undefined=jinja2.DebugUndefined)
    assert "touch" not in rendered("{{ {}[params.x] }}", SHELL_TEXTS[0], dag=dag)


def test_an_included_file_is_guarded_too(tmp_path):
    (tmp_path / "part.sh").write_text("echo {{ params.x }}")
    dag = DAG("d", template_searchpath=str(tmp_path), render_template_as_native_obj=True)
    with pytest.raises(UnsafeTemplateError):
        rendered("{% include 'part.sh' %}", SHELL_TEXTS[0], dag=dag)


@pytest.mark.parametrize(
    ("template", "is_usable"),
    [
        ("select Q", True),
        ("select 'Q'", True),
        ("/* it's */ select -- \"\n 'it''s' and 1, Q", True),
        ("select {{ params.nested.items_ | quote }}", True),
        ('select 1 as "Q"', None),
        ("select 1 as [Q]", None),
        ("select 1 as `Q`", False),
        ("select 1 -- Q", False),
        ("select 1 /* Q */", False),
        ("select 1 /* /* */ Q */", False),
        ("select $$ Q $$", False),
        ("select E'Q'", False),
    ],
)
def test_quoted_sql_stays_a_value(template, is_usable):
    for text in SQL_TEXTS:
        try:
            sql = rendered(template.replace("Q", "{{ params.x | quote }}"), text, "sql")
        except UnsafeTemplateError:
            assert not is_usable
            continue
        assert is_usable is not False
        db = sqlite3.connect(":memory:")
        db.executescript(sql)
        assert db.execute("select name from sqlite_master").fetchall() == []
        assert not is_usable or db.execute(sql).fetchone()[-1] == text
        db.close()


def test_sql_values_keep_their_kind_and_a_negative_number_makes_no_comment():
    assert rendered("{{ params.x | quote }}", [1, "1", None, True], "sql") == "1, '1', NULL, TRUE"
    template = "1-{{ params.x }}, 1-{{ params.x | quote }}, '1-{{ params.x }}'"
    assert rendered(template, -5, "sql") == "1- -5, 1- -5, '1--5'"


def test_a_backslash_is_refused_for_an_unknown_database():
    context = {"dag_run": Run(run_id="r", conf={"x": "\\'"})}
    with pytest.raises(UnsafeTemplateError, match="backslash"):
        render("{{ dag_run.conf.x | quote }}", context, dag=PLAIN_DAG, language="sql")


@pytest.mark.parametrize("language", ["path", "url"])
def test_trigger_text_cannot_lead_out_of_a_folder(language):
    texts = ["..", "a/../../b", ".", "/etc", "", "*", "a?", "[a]", "a\n", "x://host", "%2e%2E/a"]
    for text in texts + ["a#", "a&b=1", "me@host", "..%2Fa"] * (language == "url"):
        with pytest.raises(UnsafeTemplateError, match="lead to"):
            rendered("/data/{{ params.x | lower }}", text, language)
        assert rendered("{{ params.x | safe }}", text, language) == text
    assert rendered("/*/{{ params.x }}", "2024/a..b.csv", language) == "/*/2024/a..b.csv"
    assert rendered("{{ params.x | urlencode }}", "a b?", language) == "a%20b%3F"
    with pytest.raises(TemplateError, match=f"not a {language}"):
        rendered("{{ params.x | quote }}", "a", language)


async def test_the_path_fields_of_operators_are_guarded(tmp_path):
    for folder in ("inbox/my files", "private"):
        (tmp_path / folder).mkdir(parents=True)
        (tmp_path / folder / "file").touch()
    path = f"{tmp_path}/inbox/" + "{{ params.x }}"
    with DAG("d") as dag:
        FileSensor(task_id="file", filepath=path)
        BashOperator(task_id="cwd", bash_command="ls", cwd=path)
    with DAG("web") as web:
        HttpSensor(task_id="url", http_conn_id="absent", endpoint="items/{{ params.x }}")
    async with sandbox(dag, web) as rt:
        await (await rt.trigger("d", conf={"x": "my files"})).result()
        for dag_id in ("d", "web"):
            run = await (await rt.trigger(dag_id, conf={"x": "../private"})).wait()
            assert all("came with the trigger" in str(t.error) for t in await run.tasks())
