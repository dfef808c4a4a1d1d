// The chain of tasks that decided how long a run took, and where each one's time went.

import { runPath, taskAddress } from "../core/address.js";
import { h } from "../core/dom.js";
import { duration, instanceName, sum } from "../core/format.js";
import { card, clippedName, empty } from "../parts/blocks.js";
import { firstRows } from "../parts/controls.js";
import { runHeader } from "../parts/headers.js";
import { badge, isFinished, mark } from "../parts/states.js";

// Each activity's name, and the state whose colour and shape it has.
const ACTIVITIES = {
  running: ["Running", "running"],
  waiting: ["Waiting", "queued"],
  sensing: ["Sensing", "up_for_reschedule"],
  failed_try: ["Failed try", "failed"],
  between_tries: ["Between tries", "up_for_retry"],
};

const spent = (activity, seconds) => `${ACTIVITIES[activity][0]} ${duration(seconds)}`;

export async function criticalPathPage(pageState) {
  const [run, path] = await Promise.all([
    pageState.get(runPath(pageState.ids)),
    pageState.get(runPath(pageState.ids, "critical-path")),
  ]);
  const none = h("div.card", empty("Nothing has started", "The path appears once a task starts."));
  return [runHeader(pageState, run, "Critical path"), path.steps.length ? pathCard(run, path) : none];
}

function pathCard(run, { steps, seconds, queued_seconds }) {
  const total = sum(Object.values(seconds));
  const share = (part) => `${(100 * part) / (total || 1)}%`;
  let elapsed = 0;
  const bar = ({ activity, seconds }) => {
    const style = { left: share(elapsed), width: share(seconds) };
    elapsed += seconds;
    return h("span.bar", { style, title: spent(activity, seconds), "data-state": ACTIVITIES[activity][1] });
  };
  const row = (step) => {
    const phases = step.phases.map((phase) => spent(phase.activity, phase.seconds));
    const words = [...phases, step.pool && `in the pool ${step.pool}`].filter(Boolean).join(" · ");
    return h(
      "a.gantt-row.path-step",
      { key: step.task_id, href: taskAddress({ ...run, ...step }) },
      h("span.line-up", mark(step.state), clippedName(instanceName(step))),
      h("div.track", step.phases.map(bar)),
      h("span.end", duration(step.seconds)),
      h("span.sub", words),
    );
  };
  const [rows, more] = firstRows(steps, () => false);
  const about = [
    `${duration(total)}${isFinished(run.state) ? "" : " so far"}`,
    queued_seconds >= 1 && `, after ${duration(queued_seconds)} in the queue`,
  ];
  const sums = Object.entries(ACTIVITIES)
    .filter(([activity]) => seconds[activity])
    .map(([activity, [, state]]) => badge(state, spent(activity, seconds[activity])));
  return card(
    "Each task started after the one above",
    h("span.sub", about),
    rows.map(row),
    more,
    h("div.legend", sums),
  );
}
