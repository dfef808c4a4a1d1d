// Listings of runs: of all DAGs, and of one.

import { dagPath, here } from "../core/address.js";
import { h } from "../core/dom.js";
import { plural, took, words } from "../core/format.js";
import { may } from "../core/session.js";
import { clearManyForm, markManyForm, runsOfDag, tickedRuns } from "../forms/many-runs.js";
import { noteCell } from "../forms/note.js";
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
  spacer,
  toolbar,
} from "../parts/blocks.js";
import { button, searchFilter, segmentFilter, selectFilter } from "../parts/controls.js";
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

const errorLine = ({ error }) => error && h("div.error-text.clip", { title: error }, error);

function periodHeading(runs) {
  const partitioned = runs.filter((run) => run.partition_key).length;
  if (!partitioned) return "Logical date";
  return partitioned === runs.length ? "Partition" : "Partition or logical date";
}

/** The runs that are ticked, which stay so from page to page, and the buttons that act on them. */
function ticking(pageState, listed) {
  const runs = listed.filter((run) => may("operator", run));
  const ticked = pageState.keep("ticked", () => new Map());
  const tick = (some, isOn) => {
    for (const run of some) isOn ? ticked.set(runKey(run), run) : ticked.delete(runKey(run));
    pageState.redraw();
  };
  const box = (some, props) => {
    const checked = some.every((run) => ticked.has(runKey(run)));
    return h("input", { type: "checkbox", checked, onchange: (event) => tick(some, event.target.checked), ...props });
  };
  const untick = () => tick([...ticked.values()], false);
  const { dag_id } = pageState.ids;
  const choice = () =>
    ticked.size ? tickedRuns([...ticked.values()], untick) : runsOfDag({ dag_id }, pageState.query.state);
  const what = ticked.size ? plural(ticked.size, "run") : "runs";
  const isOffered = runs.length > 0 || ticked.size > 0;
  return {
    beside: (run) => runs.includes(run) && box([run], { "aria-label": `Select ${run.run_id}` }),
    controls: isOffered && [
      spacer(),
      runs.length > 0 && h("label.line-up.sub", box(runs), "Select all"),
      ticked.size > 0 && button("Select none", untick),
      (ticked.size > 0 || dag_id) &&
        h(
          "div.line-up",
          button(`Mark ${what}…`, () => markManyForm(choice())),
          button(`Clear ${what}…`, () => clearManyForm(choice()), { symbol: "again" }),
        ),
    ],
  };
}

async function runList(pageState, path, columns) {
  const { state, kind, key, backfill_id } = pageState.query;
  const page = await pageState.list(path, { state, kind, key, backfill_id });
  const { beside, controls } = ticking(pageState, page.items);
  const states = Object.fromEntries(RUN_STATES.map((each) => [each, stateName(each)]));
  const advice = state || kind || key ? "None matches these filters." : "Trigger a DAG, or wait for its schedule.";
  return [
    toolbar(
      segmentFilter("state", "State", { "": "All", ...states }),
      selectFilter("kind", "Kind", [["", "Any kind"], ...KINDS.map((each) => [each, words(each)])]),
      searchFilter("key", "Exact key"),
      backfill_id && h("a.chip", { href: here({ backfill_id: null, after: null }) }, `Backfill ${backfill_id} ×`),
      controls,
    ),
    listing(
      page,
      runKey,
      {
        State: (run) => h("span.ticked", beside(run), badge(run.state)),
        ...columns,
        Run: (run) => [runLink(run), errorLine(run), run.user_note && h("div.sub", noteCell(run))],
        Kind: (run) => words(run.kind),
        ...(page.items.some((run) => run.key) && { Key: keyLink }),
        [periodHeading(page.items)]: (run) => clipped(run.partition_key) || at(run.logical_date),
        Started: (run) => ago(run.started_at) ?? due(run),
        Duration: took,
      },
      empty("No runs", advice),
    ),
  ];
}
