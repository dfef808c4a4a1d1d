// Listings of runs: of all DAGs, and of one.

import { dagPath, here } from "../core/address.js";
import { h } from "../core/dom.js";
import { took, words } from "../core/format.js";
import {
  ago,
  at,
  clipped,
  dagLink,
  empty,
  heading,
  keyLink,
  listing,
  runKey,
  runLink,
  toolbar,
} from "../parts/blocks.js";
import { searchFilter, segmentFilter, selectFilter } from "../parts/controls.js";
import { dagHeader } from "../parts/headers.js";
import { badge, RUN_STATES, stateName } from "../parts/states.js";

const KINDS = ["manual", "scheduled", "backfill", "asset_triggered"];

export async function runsPage(pageState) {
  return [heading(pageState, "Runs", "Of all DAGs, newest first"), await runList(pageState, "runs", { DAG: dagLink })];
}

export async function dagRunsPage(pageState) {
  const dag = await pageState.get(dagPath(pageState.ids));
  return [dagHeader(pageState, dag, "Runs"), await runList(pageState, dagPath(dag, "runs"), {})];
}

const due = (run) =>
  run.state === "queued" &&
  new Date(run.run_after) > new Date(run.created_at) &&
  h("span.sub", "due ", ago(run.run_after));

async function runList(pageState, path, columns) {
  const { state, kind, key, backfill_id } = pageState.query;
  const page = await pageState.list(path, { state, kind, key, backfill_id });
  const states = Object.fromEntries(RUN_STATES.map((each) => [each, stateName(each)]));
  const advice = state || kind || key ? "None matches these filters." : "Trigger a DAG, or wait for its schedule.";
  return [
    toolbar(
      segmentFilter("state", "State", { "": "All", ...states }),
      selectFilter("kind", "Kind", [["", "Any kind"], ...KINDS.map((each) => [each, words(each)])]),
      searchFilter("key", "Exact key"),
      backfill_id && h("a.chip", { href: here({ backfill_id: null, after: null }) }, `Backfill ${backfill_id} ×`),
    ),
    listing(
      page,
      runKey,
      {
        State: (run) => badge(run.state),
        ...columns,
        Run: runLink,
        Kind: (run) => words(run.kind),
        ...(page.items.some((run) => run.key) && { Key: keyLink }),
        "Logical date": (run) => at(run.logical_date),
        Started: (run) => ago(run.started_at) ?? due(run),
        Duration: took,
        Error: (run) => clipped(run.error),
      },
      empty("No runs", advice),
    ),
  ];
}
