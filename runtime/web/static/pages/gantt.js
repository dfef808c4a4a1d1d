// When each task of a run ran, with its earlier attempts.

import { here, runPath } from "../core/address.js";
import { h } from "../core/dom.js";
import { dateTime, duration, took } from "../core/format.js";
import { clippedName, empty, spacer, toolbar } from "../parts/blocks.js";
import { firstRows, includes, searchFilter } from "../parts/controls.js";
import { runHeader } from "../parts/headers.js";
import { isFinished, legend, mark, stateName } from "../parts/states.js";
import { selection, withPanel } from "../parts/task-panel.js";

const STEPS = [0.001, 0.005, 0.02, 0.05, 0.1, 0.2, 0.5, 1, 2, 5, 10, 30, 60, 120, 300, 600, 1800, 3600, 7200, 21600];
const DAY = 86400;
const MOST_TICKS = 8;

export async function ganttPage(pageState) {
  const { run, tasks } = await pageState.get(runPath(pageState.ids, "summary"));
  const attempts = tasks.flatMap(attemptsOf);
  const chart = attempts.length
    ? ganttCard(pageState, tasks, timeScale(attempts))
    : h("div.card.chart", empty("Nothing has started", "Each task appears here once it starts."));
  return [runHeader(pageState, run, "Gantt"), await withPanel(pageState, run, chart)];
}

function attemptsOf(task) {
  const isPast = task.past_attempts.some((past) => past.try_number === task.try_number);
  return [...task.past_attempts, ...(isPast ? [] : [task])].filter((attempt) => attempt.started_at);
}

function spanOf({ started_at, ended_at, state }) {
  const start = Date.parse(started_at);
  return [start, ended_at ? Date.parse(ended_at) : isFinished(state) ? start : Date.now()];
}

function timeScale(attempts) {
  const moments = attempts.flatMap(spanOf).sort((one, other) => one - other);
  const seconds = Math.max((moments.at(-1) - moments[0]) / 1000, STEPS[0]);
  const step = STEPS.find((size) => seconds / size <= MOST_TICKS) ?? Math.ceil(seconds / MOST_TICKS / DAY) * DAY;
  const ticks = Math.ceil(seconds / step);
  return { start: moments[0], step, ticks, share: (span) => `${span / 10 / (ticks * step)}%` };
}

function ganttCard(pageState, tasks, scale) {
  const [rows, more] = firstRows(
    tasks.filter((task) => includes(task.task_id, pageState.query.search)),
    (task) => task.task_id === pageState.query.task,
  );
  const ticks = Array.from({ length: scale.ticks }, (_, place) =>
    h("span", place ? duration(place * scale.step) : "0"),
  );
  return h(
    "div.card.chart",
    toolbar(searchFilter("search", "Filter tasks"), spacer(), h("span.sub", `From ${dateTime(scale.start)}`)),
    h(
      "div.scroll.grow.gantt",
      { style: { "--ticks": scale.ticks } },
      h("div.gantt-row.gantt-head", h("span", "Task"), h("div.ticks", ticks), h("span.end", "Duration")),
      rows.map((task) => ganttRow(pageState, task, scale)),
      more,
    ),
    legend(new Set(tasks.flatMap((task) => [task, ...task.past_attempts]).map(({ state }) => state))),
  );
}

function ganttRow(pageState, task, scale) {
  const bar = (attempt) => {
    const [start, end] = spanOf(attempt);
    const title = `Try ${attempt.try_number} · ${stateName(attempt.state)} · ${dateTime(start)} · ${took(attempt)}`;
    const style = { left: scale.share(start - scale.start), width: scale.share(end - start) };
    return h("span.bar", { style, title, "data-state": attempt.state, class: attempt !== task && "past" });
  };
  const { task_id } = task;
  return h(
    "a.gantt-row",
    { key: task_id, href: here(selection(task_id)), "aria-current": task_id === pageState.query.task },
    h("span.line-up", mark(task.state), clippedName(task_id)),
    h("div.track", attemptsOf(task).map(bar)),
    h("span.sub.end", took(task)),
  );
}
