// A DAG's runs by its tasks: the newest run on the right, and each task after its upstreams.

import { dagPath, here, runPath } from "../core/address.js";
import { h } from "../core/dom.js";
import { fold, folding } from "../core/folding.js";
import { clockTime, dateTime, duration, plural, secondsOf, took } from "../core/format.js";
import { triggerForm } from "../forms/trigger.js";
import { clippedName, empty, spacer, tag, toolbar } from "../parts/blocks.js";
import { action, firstRows, includes, searchFilter, segmentFilter, selectFilter } from "../parts/controls.js";
import { dagHeader } from "../parts/headers.js";
import { icon } from "../parts/icons.js";
import { describeCounts, legend, mark, mostPressing, stateName } from "../parts/states.js";
import { selection, withPanel } from "../parts/task-panel.js";

const LARGE = 60; // From this many rows, groups start closed.
const LABEL_EVERY = 5;
const STEPS = { ArrowLeft: [0, -1], ArrowRight: [0, 1], ArrowUp: [-1, 0], ArrowDown: [1, 0] };

export async function gridPage(pageState) {
  const { before, only, run } = pageState.query;
  const [dag, grid] = await Promise.all([pageState.get(dagPath(pageState.ids)), gridOf(pageState)]);
  const chart = grid.runs.length || before || only ? gridCard(pageState, grid) : h("div.card.chart", noRuns(dag));
  const body = await withPanel(pageState, run && { ...pageState.ids, run_id: run }, chart);
  return [dagHeader(pageState, dag, "Grid"), body];
}

/** The chosen run stays in the grid when newer ones have come since the address was made. */
async function gridOf(pageState) {
  const { runs: limit, before, only, run } = pageState.query;
  const query = { limit, after: before, only_failed: only ? true : null };
  const grid = await pageState.get(dagPath(pageState.ids, "grid"), query);
  if (!run || grid.runs.some(({ run_id }) => run_id === run)) return grid;
  return pageState.get(dagPath(pageState.ids, "grid"), { ...query, with_run: run });
}

function noRuns(dag) {
  const advice =
    dag.next_run_after && !dag.paused ? `The first is due at ${dateTime(dag.next_run_after)}.` : "None is scheduled.";
  return empty(
    "No runs yet",
    advice,
    !dag.retired && action("Trigger the first run", () => triggerForm(dag), { kind: "primary" }),
  );
}

function gridCard(pageState, grid) {
  const runs = grid.runs.toReversed();
  const [rows, more] = firstRows(visibleRows(pageState, grid), (row) => row.id === pageState.query.task, 100);
  const counts = [10, 25, 50, 100].map((count) => [count, plural(count, "run")]);
  // One cell takes the Tab key, and arrow keys lead to the rest.
  const entry = { row: rows.find((row) => !row.is_group), run: runs.at(-1) };
  return h(
    "div.card.chart",
    toolbar(
      searchFilter("search", "Filter tasks"),
      segmentFilter("only", "Tasks shown", { "": "All", failed: "Failed" }),
      spacer(),
      grid.next && h("a.button", { href: here({ before: grid.next }) }, "Older"),
      pageState.query.before && h("a.button", { href: here({ before: null }) }, "Newest"),
      selectFilter("runs", "Runs shown", counts, pageState.query.runs ?? 25),
    ),
    h(
      "div.scroll.grow.from-right",
      h(
        "table.grid",
        { "aria-label": "Runs by tasks", onkeydown: moveFocus },
        gridHead(pageState, runs),
        h(
          "tbody",
          rows.map((row) =>
            h(
              "tr",
              { key: `${row.is_group} ${row.id}` },
              rowHead(row),
              runs.map((run) => cell(pageState, row, run, row === entry.row && run === entry.run)),
              h("td.rest"),
            ),
          ),
        ),
      ),
    ),
    !rows.length && empty("No task matches", `Change the filter${grid.next ? ", or look at older runs" : ""}.`),
    more,
    legend(new Set(runs.flatMap((run) => run.states))),
  );
}

/** Rows with `places`, the positions in a run's states that each sums up. */
function visibleRows(pageState, { rows, runs }) {
  const { search, only, task } = pageState.query;
  const isOpen = folding(pageState.query, Boolean(search || only) || rows.length < LARGE);
  const hasFailed = (place) => runs.some((run) => run.states[place] === "failed");
  const all = [];
  const around = [];
  rows.forEach((spec, place) => {
    around.length = Math.min(around.length, spec.depth);
    const row = { ...spec, places: [], groups: [...around], isOpen: isOpen(spec.id) };
    if (row.id === task) for (const group of around) group.isOpen = isOpen(group.id, true);
    const isMatch = !row.is_group && includes(row.id, search) && (!only || hasFailed(place));
    all.push(row);
    if (row.is_group) around.push(row);
    else if (isMatch) for (const each of [row, ...around]) each.places.push(place);
  });
  return all.filter((row) => row.places.length && row.groups.every((group) => group.isOpen));
}

function gridHead(pageState, runs) {
  const longest = Math.max(...runs.map(secondsOf), 0.001);
  const column = (run, place) => {
    const moment = run.logical_date ?? run.partition_date ?? run.started_at;
    const title = [run.run_id, run.partition_key, stateName(run.state), took(run)].filter(Boolean).join(" · ");
    const height = `${Math.max(4, (100 * secondsOf(run)) / longest)}%`;
    const isLabelled = moment && (runs.length - 1 - place) % LABEL_EVERY === 0;
    return h(
      "th",
      { key: run.run_id, scope: "col", class: run.run_id === pageState.query.run && "chosen" },
      isLabelled && h("span.grid-date", dateTime(moment).slice(5, 10), h("br"), clockTime(moment)),
      h(
        "a.run-column",
        { href: runPath(run), title, "aria-label": title, tabindex: -1 },
        h("span.run-bar", h("span", { "data-state": run.state, style: { height } })),
        mark(run.state),
      ),
    );
  };
  const corner = h("th.corner", h("span.sub", duration(longest)), h("span", "Runs"));
  return h("thead", h("tr", corner, runs.map(column), h("td.rest")));
}

function rowHead(row) {
  const onclick = () => fold([row.id], !row.isOpen);
  const label = [clippedName(row.label, row.id), row.is_mapped && h("span.faint", " [ ]")];
  const content = row.is_group
    ? h("button", { type: "button", onclick, "aria-expanded": row.isOpen }, icon(row.isOpen ? "down" : "right"), label)
    : h("div", label, row.is_removed && tag("Removed"));
  return h("th", { scope: "row", style: { "--depth": row.depth } }, content);
}

function cell(pageState, row, run, isEntry) {
  const state = mostPressing(row.places.map((place) => run.states[place]));
  const props = { key: run.run_id, class: run.run_id === pageState.query.run && "chosen" };
  if (!state || (row.is_group && row.isOpen)) return h("td", props);
  if (row.is_group) return h("td", props, mark(state));
  const own = (values) => Object.hasOwn(values, row.id) && values[row.id];
  const [counts, tries] = [own(run.counts), own(run.tries)];
  const title = [row.id, run.run_id, counts ? describeCounts(counts) : stateName(state), tries && `try ${tries}`];
  const text = title.filter(Boolean).join(" · ");
  return h(
    "td",
    props,
    h("a.mark", {
      href: here({ ...selection(row.id), run: run.run_id }),
      class: tries && "retried",
      title: text,
      tabindex: isEntry ? 0 : -1,
      "data-state": state,
      "aria-label": text,
      "aria-current": props.class && row.id === pageState.query.task ? true : null,
    }),
  );
}

function moveFocus(event) {
  const start = event.target.closest("td, th");
  if (!(event.key in STEPS) || !start || event.altKey) return;
  event.preventDefault();
  const [down, right] = STEPS[event.key];
  const { rows } = event.currentTarget;
  const cellAt = (step) => rows[start.parentElement.rowIndex + step * down]?.cells[start.cellIndex + step * right];
  for (let step = 1; cellAt(step); step += 1) {
    const target = cellAt(step).querySelector("a, button");
    if (target) return target.focus();
  }
}
