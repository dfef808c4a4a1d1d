// A task's time in each run as columns, oldest first, with the deploys between them.
//
// The chart is one stop for the Tab key. Arrow keys go from run to run, and each column is a link.

import { taskPath } from "../core/address.js";
import { h } from "../core/dom.js";
import { dateTime, duration, number, plural } from "../core/format.js";
import { stateName } from "./states.js";

const STEPS = [0.001, 0.002, 0.005, 0.01, 0.02, 0.05, 0.1, 0.2, 0.5, 1, 2, 5, 10, 15, 30, 60, 120, 300, 600, 900, 1800];
const HOUR = 3600;
const MOST_LINES = 4;
const MOST_LABELS = 6;

export const seconds = (value) => (value == null ? null : duration(value));

export function describeRun(run) {
  const parts = [
    stateName(run.state),
    run.seconds != null && `took ${duration(run.seconds)}`,
    run.instances > 1 && `the mean of ${number(run.instances)} instances`,
    run.waited_seconds != null && `waited ${duration(run.waited_seconds)}`,
    run.retries > 0 && `tried again ${plural(run.retries, "time")}`,
  ];
  return `${run.run_id}: ${parts.filter(Boolean).join(", ")}`;
}

export const deployName = ({ version, commit }) => `Version ${version}${commit ? ` (${commit.slice(0, 8)})` : ""}`;

/** `field` names the figure of each run that is drawn. */
export function runChart(label, field, { dag_id, task_id, runs, deploys }) {
  const largest = Math.max(...runs.map((run) => run[field] ?? 0), STEPS[0]);
  const step = STEPS.find((size) => largest / size <= MOST_LINES) ?? Math.ceil(largest / MOST_LINES / HOUR) * HOUR;
  const lines = Math.ceil(largest / step);
  const deployed = new Map(deploys.map((deploy) => [deploy.run_id, deploy]));
  const column = (run, place) => {
    const deploy = deployed.get(run.run_id);
    const text = [describeRun(run), deploy && `the first run of ${deployName(deploy)}`].filter(Boolean).join("; ");
    const height = `${(100 * (run[field] ?? 0)) / (lines * step)}%`;
    const state = field === "seconds" ? run.state : "queued";
    return h(
      "a.column",
      {
        key: run.run_id,
        href: taskPath({ dag_id, task_id, run_id: run.run_id }),
        tabindex: place === runs.length - 1 ? 0 : -1,
        class: deploy && "deployed",
        "aria-label": text,
      },
      deploy && deploys.length <= MOST_LABELS && h("span.deploy", `v${deploy.version}`),
      h("span.height", {
        style: { height },
        "data-state": state,
        class: field === "seconds" && run.retries > 0 && "retried",
      }),
      h("span.reading", `${dateTime(run.ended_at).slice(0, 16)} · ${text}`),
    );
  };
  const scale = Array.from({ length: lines + 1 }, (_, place) => (place < lines ? duration((lines - place) * step) : 0));
  const ends = [runs[0], runs.at(-1)].map((run) => h("span", dateTime(run.ended_at).slice(0, 16)));
  return h(
    "div.run-chart",
    { style: { "--lines": lines } },
    h(
      "div.scale",
      { "aria-hidden": true },
      scale.map((text) => h("span", text)),
    ),
    h("div.plot", { role: "group", "aria-label": label, onkeydown: move }, runs.map(column)),
    h("div.dates.sub", { "aria-hidden": true }, ends),
  );
}

function move(event) {
  const { target, currentTarget: plot } = event;
  const next = {
    ArrowLeft: target.previousElementSibling,
    ArrowRight: target.nextElementSibling,
    Home: plot.firstElementChild,
    End: plot.lastElementChild,
  }[event.key];
  if (!next || event.altKey || event.metaKey) return;
  event.preventDefault();
  for (const column of plot.children) column.tabIndex = column === next ? 0 : -1;
  next.focus();
}
