"""The table of subcommands. Each is imported only when it is used."""

from __future__ import annotations

from cyclopts import App, Group, Parameter

HELP = """Runs workflows on one event loop.

For example:
  runtime init                  Write a starter folder
  runtime run dags/hello.py     Run one DAG to its end
  runtime serve                 Schedule ./dags, and serve the pages
  runtime runs list             See what has run
"""

SECTIONS = {
    "Running": [
        ("init", "starter:init", "Write a starter folder."),
        ("check", "check:check", "Load DAG files, run nothing, and show errors and next runs."),
        ("run", "run:run", "Run one DAG to its end."),
        ("adopt", "adopt:adopt", "Copy Airflow's history, or compare our runs with its own."),
        ("serve", "serve:serve", "Schedule and run a folder of DAGs, and serve the pages."),
        ("worker", "worker:worker", "Run tasks for a scheduler on another machine."),
    ],
    "Operating": [
        ("dags", "dags:app", "List, trigger, pause and delete DAGs."),
        ("runs", "runs:app", "List, wait for, cancel, clear and mark runs."),
        ("tasks", "tasks:app", "List, clear and mark tasks, read logs, and ask why one waits."),
        ("logs", "logs:app", "Search the logs of all tasks."),
        ("schedules", "schedules:app", "Give a DAG schedules with their own conf and key."),
        ("backfill", "backfill:app", "Run a DAG for a span of past dates."),
        ("answer", "approvals:answer", "Answer a task that offers options or has fields."),
        ("approve", "approvals:approve", "Approve a task that waits for a decision."),
        ("reject", "approvals:reject", "Reject a task that waits for a decision."),
        ("signals", "events:signals", "Send and list named signals."),
        ("assets", "assets:assets", "Record changes to assets, and see how they stand."),
        ("lineage", "lineage:app", "See what depends on what, across DAGs."),
        ("history", "history:app", "See what was slow, what failed, and where a run's time went."),
    ],
    "Administering": [
        ("variables", "variables:app", "Set, read, import and export variables."),
        ("connections", "connections:app", "Add, read, import and export connections."),
        ("pools", "pools:app", "Limit how many tasks run at once."),
        ("tokens", "tokens:app", "Make and revoke tokens for the API and the pages."),
        ("audit", "db:audit", "See who asked for what."),
        ("db", "db:app", "Clean, back up, copy and migrate the database."),
        ("airflow", "airflow:airflow", "Run one of Airflow's own commands."),
        ("completion", "completion:completion", "Print a completion script for a shell."),
    ],
}


def _version() -> str:
    from importlib.metadata import version

    return version("dag-runtime")


def _default(value: object) -> str | None:
    """What help shows of a default. That a flag is off goes without saying."""
    return str(value) if value else None


def application(first_word: str | None = None) -> App:
    """Summaries stand in for the help of all commands but the one that is asked for."""
    app = App(
        name="runtime",
        help=HELP,
        help_format="plaintext",
        version=_version,
        default_parameter=Parameter(negative=(), show_default=_default),
        group_commands=Group("Commands", sort_key=len(SECTIONS)),
    )
    for place, (title, commands) in enumerate(SECTIONS.items()):
        group = Group(title, sort_key=place)
        for order, (name, target, summary) in enumerate(commands):
            text = None if name == first_word else summary
            app.command(f"runtime.cli.{target}", name=name, help=text, group=group, sort_key=order)
    return app
