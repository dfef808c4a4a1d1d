// How states are shown. Each has a shape and a name as well as a colour.

import { h } from "../core/dom.js";
import { number, sum, words } from "../core/format.js";

// The most pressing first. A group shows the first that any of its tasks has.
export const TASK_STATES = [
  "failed",
  "up_for_retry",
  "running",
  "queued",
  "scheduled",
  "deferred",
  "up_for_reschedule",
  "upstream_failed",
  "cancelled",
  "none",
  "success",
  "skipped",
];
export const RUN_STATES = ["failed", "running", "queued", "success", "cancelled"];

const NAMES = { none: "Not started", up_for_reschedule: "Sensing" };
const FINISHED = new Set(["success", "failed", "skipped", "upstream_failed", "cancelled"]);

export const stateName = (state) => NAMES[state] ?? words(state);
export const isFinished = (state) => FINISHED.has(state);
export const mostPressing = (states) => TASK_STATES.find((state) => states.includes(state));

export function mark(state) {
  const name = stateName(state);
  return h("span.mark", { "data-state": state, role: "img", "aria-label": name, title: name });
}

export const badge = (state, text = stateName(state)) =>
  h("span.badge", { "data-state": state }, h("span.mark", { "data-state": state }), text);

export const legend = (states) =>
  h(
    "div.legend",
    TASK_STATES.filter((state) => states.has(state)).map((state) => badge(state)),
  );

export const ordered = (counts) => TASK_STATES.filter((state) => counts[state]).map((state) => [state, counts[state]]);

export const describeCounts = (counts) =>
  ordered(counts)
    .map(([state, count]) => `${number(count)} ${stateName(state).toLowerCase()}`)
    .join(", ");

export const total = (counts) => sum(Object.values(counts));

export const shares = (counts) =>
  ordered(counts).map(([state, count]) => h("span", { "data-state": state, style: { "flex-grow": count } }));

export function progress(counts) {
  const text = describeCounts(counts);
  return h("span.progress", { role: "img", "aria-label": text, title: text }, shares(counts));
}
