// The instances of a mapped task, a page at a time and filtered by state.

import { go, here, runPath } from "../core/address.js";
import { h } from "../core/dom.js";
import { number, took } from "../core/format.js";
import { noteCell } from "../forms/note.js";
import { at, clipped, empty, table } from "./blocks.js";
import { pager } from "./controls.js";
import { badge, ordered, progress, stateName, total } from "./states.js";

/** The column of notes, if any of these tasks has one. */
export const noteColumn = (items) => items.some((each) => each.user_note) && { Note: noteCell };

export const TASK_COLUMNS = {
  State: (task) => badge(task.state),
  Started: (task) => at(task.started_at),
  Duration: took,
  Try: (task) => task.try_number || null,
  Error: (task) => clipped(task.error),
};

export async function instances(pageState, task) {
  const { state } = pageState.query;
  const page = await pageState.list(runPath(task, "tasks"), { task_id: task.task_id, state });
  const link = ({ map_index, rendered_map_index: label }) =>
    h("a.name", { href: here({ map_index, after: null }) }, label ? `${map_index} · ${label}` : map_index);
  const rows = page.items.length
    ? table(page.items, (row) => row.map_index, { Index: link, ...TASK_COLUMNS, ...noteColumn(page.items) })
    : empty("No instances", "None is in this state.");
  return [
    h("div.instances-bar", progress(task.counts), h("div.toolbar", chips(task.counts, state), jump(task))),
    h("div.panel-body", rows, pager(page)),
  ];
}

function chips(counts, current) {
  const chip = (state, content) => {
    const href = here({ state, after: null });
    return h("a.chip", { key: state ?? "", href, "aria-current": state === current }, content);
  };
  return [
    chip(undefined, `All ${number(total(counts))}`),
    ordered(counts).map(([state, count]) => chip(state, badge(state, `${stateName(state)} ${number(count)}`))),
  ];
}

function jump(task) {
  const onsubmit = (event) => {
    event.preventDefault();
    go(here({ map_index: event.target.elements.index.valueAsNumber, after: null }));
  };
  const range = { type: "number", min: 0, max: total(task.counts) - 1, required: true };
  const input = h("input", { ...range, name: "index", placeholder: "Go to index", "aria-label": "Go to index" });
  return h("form.jump", { onsubmit }, input);
}
