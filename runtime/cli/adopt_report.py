"""How the reports of `runtime adopt` read."""

from __future__ import annotations

import difflib
import os
import shlex
from collections import Counter
from collections.abc import Mapping, Sequence
from itertools import takewhile
from pathlib import Path

from runtime.adoption.findings import DagFindings, Difference, Verification
from runtime.adoption.report import Adoption
from runtime.cli import output, tables
from runtime.cli.output import counted, say

COPIED = (
    *("run", "task instance", "XCom", "note", "log", "asset event", "unconsumed event"),
    *("variable", "connection", "pool", "state value"),
)
COMPARED = ("run", "run date", "next run", "task", "edge", "field")
LINE = 140
DIFF_LINES = 24
LISTED = 5


def print_adoption(report: Adoption, folder: Path) -> None:
    if report.dags:
        headings = ["dag", "state", "new runs", "task instances", "next logical date"]
        rows = [
            [
                dag.dag_id,
                "paused" if dag.paused else "active",
                f"{dag.runs:,}",
                f"{dag.task_instances:,}",
                dag.next_logical_date,
            ]
            for dag in report.dags
        ]
        output.print_table(headings, rows)
        say()
    held: dict[str, list[str]] = {}
    for dag in report.dags:
        if dag.held_because:
            held.setdefault(dag.held_because, []).append(dag.dag_id)
    for reason, dag_ids in held.items():
        say(f"Kept paused here: {', '.join(dag_ids)}\n  {reason}\n")
    _print_under_way(report)
    for left in report.left:
        say(f"Not copied{f' of {left.dag_id}' if left.dag_id else ''}: {left.reason}")
        more = (
            [f"and {left.count - len(left.names):,} more"] if left.count > len(left.names) else []
        )
        say("".join(f"  {output.cell(name)}\n" for name in (*left.names, *more)))
    for warning in report.warnings:
        say(f"Warning: {warning}\n")
    for error in report.errors:
        say(f"{tables.located(error)}\n")
    what = _counts(report.copied, COPIED) or "nothing, as there is no news"
    say(f"{'Would copy' if report.dry_run else 'Copied'} from Airflow {report.airflow}: {what}.")
    if report.dags and not report.dry_run:
        say(f"If no server is running yet, start one: runtime serve {shlex.quote(str(folder))}")


def _print_under_way(report: Adoption) -> None:
    if not report.under_way:
        return
    paused = {dag.dag_id for dag in report.dags if dag.paused}
    say("Runs that were under way, and go on here:")
    for run in sorted(report.under_way, key=lambda run: (run.dag_id, run.run_id)):
        remarks = [f"{counted(run.finished, 'finished task')} kept"]
        if run.restarted:
            remarks.append(f"starting again: {_some(run.restarted)}")
        if run.dag_id in paused:
            remarks.append("waits until the DAG is unpaused")
        say(f"  {run.dag_id} {run.run_id}: {'; '.join(remarks)}")
    say()


def print_verification(report: Verification) -> None:
    if report.dags:
        rows = [
            [
                dag.dag_id,
                *(f"{dag.compared[n]:,}" for n in ("run", "task", "edge", "field")),
                counted(len(dag.differences), "difference") if dag.differences else "same",
            ]
            for dag in report.dags
        ]
        output.print_table(["dag", "runs", "tasks", "edges", "fields", "verdict"], rows)
        say()
    for dag in report.dags:
        _print_dag(dag)
    gaps: dict[str, list[str]] = {}
    for dag in report.dags:
        for what in dag.not_compared:
            gaps.setdefault(what, []).append(dag.dag_id)
    if gaps:
        say("Not compared:")
        say("".join(f"  In {_some(dag_ids)}: {what}\n" for what, dag_ids in gaps.items()))
    if report.only_here:
        say(f"Only in the folder, with no history to go on from: {', '.join(report.only_here)}\n")
    for error in report.errors:
        say(f"{tables.located(error)}\n")
    compared = _counts(sum((dag.compared for dag in report.dags), Counter()), COMPARED)
    dags = counted(len(report.dags), "DAG")
    say(f"Compared {dags} with Airflow {report.airflow}: {compared or 'nothing'}.")
    differing = counted(sum(bool(dag.differences) for dag in report.dags), "DAG")
    found = f"{counted(report.differences, 'difference')} in {differing}"
    say(f"{found if report.differences else 'No differences'}. Nothing was stored or run.")


def _print_dag(dag: DagFindings) -> None:
    if not (dag.differences or dag.earlier):
        return
    say(f"{dag.dag_id}  {os.path.relpath(dag.file) if dag.file else ''}".rstrip())
    for each in dag.differences:
        runs = f", in {counted(len(each.runs), 'run')}" if each.runs else ""
        say(f"  {each.kind}: {each.subject}{runs}")
        lines = [*([f"run      {each.runs[0]}"] if each.runs else ()), *_sides(each)]
        say("".join(f"    {line}\n" for line in (*lines, *filter(None, [each.hint]))))
    for each in dag.earlier:
        runs = counted(len(each.runs), "run")
        say(f"  No difference now: {each.subject} was otherwise in {runs} of an earlier version.\n")


def _sides(difference: Difference) -> list[str]:
    """Two lines with a mark where they part or, for longer texts, the lines that differ."""
    theirs, ours = difference.airflow, difference.ours
    if "\n" in theirs and "\n" in ours and theirs.splitlines() != ours.splitlines():
        changes = difflib.unified_diff(theirs.splitlines(), ours.splitlines(), lineterm="", n=2)
        lines = ["..." if line[:2] == "@@" else line for line in list(changes)[3:]]
        rest = [f"and {len(lines) - DIFF_LINES:,} more lines"] if len(lines) > DIFF_LINES else []
        shown = (output.cell(line, LINE) for line in lines[:DIFF_LINES])
        return ["- Airflow, + here:", *shown, *rest]
    theirs, ours = (output.plain(text, keep="") for text in (theirs, ours))
    place = sum(1 for _ in takewhile(bool, map(str.__eq__, theirs, ours)))
    if place > LINE - 40:
        theirs, ours, place = f"...{theirs[place - 40 :]}", f"...{ours[place - 40 :]}", 43
    lines = [
        f"Airflow  {output.shortened(theirs, LINE)}",
        f"here     {output.shortened(ours, 400)}",
    ]
    return [*lines, " " * (9 + place) + "^"] if difference.kind == "template" and place else lines


def _counts(counts: Mapping[str, int], nouns: Sequence[str]) -> str:
    return ", ".join(counted(counts[noun], noun) for noun in nouns if counts.get(noun))


def _some(names: Sequence[str]) -> str:
    more = f" and {len(names) - LISTED:,} more" if len(names) > LISTED else ""
    return ", ".join(names[:LISTED]) + more
