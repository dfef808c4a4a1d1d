// When each task of a run ran, with its earlier attempts.

import { here, runPath } from "../core/address.js";
import { h } from "../core/dom.js";
import { dateTime, duration, plural, took } from "../core/format.js";
import { clippedName, empty, spacer, toolbar } from "../parts/blocks.js";
import { firstRows, includes, searchFilter } from "../parts/controls.js";
import { runHeader } from "../parts/headers.js";
import { isFinished, legend, mark, stateName } from "../parts/states.js";
import { selection, withPanel } from "../parts/task-panel.js";

const STEPS = [0.001, 0.005, 0.02, 0.05, 0.1, 0.2, 0.5, 1, 2, 5, 10, 30, 60, 120, 300, 600, 1800, 3600, 7200, 21600];
const DAY = 86400;
const MOST_TICKS = 8;

export async function ganttPage(pageState) {
  const { run, tasks: summaries } = await pageState.get(runPath(pageState.ids, "summary"));
  const stretches = summaries.some((task) => task.counts) ? await pageState.get(runPath(run, "stretches")) : [];
  const ofTask = Map.groupBy(stretches, (stretch) => stretch.task_id);
  const tasks = summaries.map((task) => ({ ...task, bars: barsOf(task, ofTask.get(task.task_id) ?? []) }));
  const bars = tasks.flatMap((task) => task.bars);
  const chart = bars.length
    ? ganttCard(pageState, tasks, timeScale(bars))
    : h("div.card.chart", empty("Nothing has started", "Each task appears here once it starts."));
  return [runHeader(pageState, run, "Gantt"), await withPanel(pageState, run, chart)];
}

/** Failures come last, so that nothing is drawn over them. */
function barsOf(task, stretches) {
  const past = task.past_attempts.map((attempt) => ({ ...attempt, is_past: true }));
  const isPast = past.some((attempt) => attempt.try_number === task.try_number);
  const present = task.counts ? stretches : isPast ? [] : [task];
  const bars = [...past, ...present].filter((bar) => bar.started_at);
  return bars.sort((one, other) => (one.state === "failed") - (other.state === "failed"));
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
    legend(new Set(tasks.flatMap((task) => [task, ...task.bars]).map(({ state }) => state))),
  );
}

function ganttRow(pageState, task, scale) {
  const bar = (attempt) => {
    const [start, end] = spanOf(attempt);
    const name = attempt.attempts ? plural(attempt.attempts, "attempt") : `Try ${attempt.try_number}`;
    const title = `${name} · ${stateName(attempt.state)} · ${dateTime(start)} · ${took(attempt)}`;
    const style = { left: scale.share(start - scale.start), width: scale.share(end - start) };
    return h("span.bar", { style, title, "data-state": attempt.state, class: attempt.is_past && "past" });
  };
  const { task_id } = task;
  return h(
    "a.gantt-row",
    { key: task_id, href: here(selection(task_id)), "aria-current": task_id === pageState.query.task },
    h("span.line-up", mark(task.state), clippedName(task_id)),
    h("div.track", task.bars.map(bar)),
    h("span.sub.end", took(task)),
  );
}
