// The tops of the pages of one DAG and of one run: name, facts, actions and tabs.

import { dagPath, runPath, taskAddress, taskPath } from "../core/address.js";
import { h } from "../core/dom.js";
import { instanceName, took, words } from "../core/format.js";
import { backfillForm } from "../forms/backfill.js";
import { noteButton, noteNotice } from "../forms/note.js";
import { pauseForm } from "../forms/pause.js";
import { cancelForm, clearForm, markForm, upgradeForm } from "../forms/repair.js";
import { repairForm } from "../forms/stale.js";
import { triggerForm } from "../forms/trigger.js";
import { ago, at, clippedName, facts, notice, tag } from "./blocks.js";
import { action, tabs } from "./controls.js";
import { icon } from "./icons.js";
import { lineageAddress } from "./lineage-links.js";
import { brokenFileNotice } from "./loading.js";
import { badge, isFinished } from "./states.js";
import { versionLink } from "./versions.js";

function crumbs(...links) {
  const crumb = ([label, href]) => [h("a.clip", { href }, clippedName(label)), icon("right")];
  return h("nav.crumbs", { "aria-label": "Breadcrumbs" }, links.map(crumb));
}

function top(trail, title, marks, actions, details) {
  return h(
    "header.subject",
    h("div.heading", h("div.title.grow", trail, h("h1.clip", clippedName(title)), marks), h("div.actions", actions)),
    facts(details, "inline"),
  );
}

export const dagFlags = (dag) => [dag.paused && tag("Paused", "warning"), dag.retired && tag("Retired", "warning")];

const loadProblem = (pageState, { dag_id }) => brokenFileNotice(pageState.peek("load-errors", { dag_id }));

/** `version` is the one that the page shows. */
export function dagHeader(pageState, dag, current, version = dag.version) {
  pageState.title = `${dag.dag_id} · ${current}`;
  const actions = !dag.retired && [
    action(dag.paused ? "Unpause" : "Pause", () => pauseForm(dag), { symbol: dag.paused ? "play" : "pause" }),
    action("Backfill", () => backfillForm(dag), { symbol: "backfills" }),
    action("Trigger", () => triggerForm(dag), { kind: "primary", symbol: "play" }),
  ];
  const pages = ["Graph", "Runs", "Calendar", "Durations", "History", "Backfills", "Source", "Details", "Audit"];
  if (dag.partitions === "assets") pages.splice(2, 0, "Pending");
  const links = Object.fromEntries(pages.map((name) => [name, dagPath(dag, name.toLowerCase())]));
  return [
    top(crumbs(["DAGs", "dags"]), dag.dag_id, [dagFlags(dag), dag.tags.map((name) => tag(name))], actions, {
      Schedule: dag.schedule,
      "Next run": !dag.paused && ago(dag.next_run_after),
      Owner: dag.owner,
      Project: dag.project,
      Version: [
        versionLink(pageState, { ...dag, version }),
        version !== dag.version && ` (the newest is ${dag.version})`,
      ],
    }),
    loadProblem(pageState, dag),
    dag.error && notice("error", dag.error),
    dag.pause_reason && notice("info", dag.pause_reason),
    tabs("DAG", { Grid: dagPath(dag), ...links, Lineage: lineageAddress(dag) }, current),
  ];
}

export function runHeader(pageState, run, current) {
  pageState.title = `${pageState.ids.task_id ?? run.run_id} · ${run.dag_id}`;
  const isOlder = !isFinished(run.state) && pageState.peek(dagPath(run))?.version > run.version;
  const staleness = run.state !== "queued" && pageState.peek(runPath(run, "stale"));
  const stale = staleness && [...staleness.runs, ...staleness.under_way][0];
  const actions = [
    stale && !stale.blocked && !stale.repair_id && action("Repair", () => repairForm(run.dag_id, run.run_id)),
    isOlder && action("Upgrade run", () => upgradeForm(run)),
    !isFinished(run.state) && action("Cancel run", () => cancelForm(run)),
    noteButton(run),
    action("Mark run…", () => markForm(run)),
    action("Clear run", () => clearForm(run), { symbol: "again" }),
    action("Trigger again", () => triggerForm(run), { symbol: "play" }),
  ];
  const hasChildren =
    current === "Children" || pageState.peek(runPath(run, "children"), { limit: 1 })?.items.length > 0;
  const names = ["Gantt", "Critical path", "Tasks", ...(hasChildren ? ["Children"] : []), "Details"];
  const pages = names.map((name) => [name, runPath(run, name.toLowerCase().replace(" ", "-"))]);
  return [
    top(crumbs(["DAGs", "dags"], [run.dag_id, dagPath(run)]), run.run_id, badge(run.state), actions, {
      Kind:
        run.kind === "asset_triggered" ? h("a", { href: runPath(run, "details") }, words(run.kind)) : words(run.kind),
      "Started by":
        run.parent && h("a", { href: taskAddress(run.parent) }, `${run.parent.dag_id} · ${instanceName(run.parent)}`),
      Partition: run.partition_key,
      "Logical date": at(run.logical_date),
      Started: at(run.started_at),
      Duration: took(run),
      Version: versionLink(pageState, run),
    }),
    loadProblem(pageState, run),
    runProblem(pageState, run),
    stale && staleNotice(stale),
    noteNotice(run),
    tabs("Run", { Graph: runPath(run), ...Object.fromEntries(pages) }, current),
  ];
}

function staleNotice({ reasons, blocked, repair_id }) {
  const outlook = repair_id ? h("a", { href: "backfills" }, "A repair has it in hand.") : blocked;
  return notice("warning", h("strong", "This run is stale. "), reasons.join(" "), " ", outlook);
}

function runProblem(pageState, run) {
  const [held] = Object.entries(run.held);
  if (held) {
    const remedy = " Deploy code that fits, or upgrade the run.";
    return notice("warning", h("strong", `${held[0]} is held. `), held[1], remedy);
  }
  if (run.state === "queued") {
    const why = pageState.peek(runPath(run, "why"));
    return why && notice("info", h("strong", "Why it waits: "), why.reason);
  }
  // A task's panel tells of its own error.
  if (run.state !== "failed" || pageState.ids.task_id || pageState.query.task) return null;
  const task_id = run.failed_task_id;
  const where = task_id && [h("a.name", { href: taskPath({ ...run, task_id }) }, task_id), " failed. "];
  return (where || run.error) && notice("error", where, h("span.error-text", run.error));
}
