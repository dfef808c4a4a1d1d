// Pausing and unpausing a DAG, with what that means for its runs.

import { dagPath } from "../core/address.js";
import { get, post } from "../core/api.js";
import { dateTime, plural, relative } from "../core/format.js";
import { badge } from "../parts/states.js";
import { openForm } from "./dialog.js";
import { previewOf } from "./preview.js";

export function pauseForm(dag) {
  const verb = dag.paused ? "Unpause" : "Pause";
  openForm({
    title: `${verb} ${dag.dag_id}`,
    about: `Schedule: ${dag.schedule}`,
    verb,
    preview: async () => ({ ...(await outlook(dag)), isEmpty: false }),
    submit: () => post(dagPath(dag, verb.toLowerCase())).then(() => `${verb}d ${dag.dag_id}.`),
  });
}

async function outlook(dag) {
  const due = dag.next_run_after;
  const next = due ? ` The next is due at ${dateTime(due)} (${relative(due)}).` : "";
  if (dag.paused) return previewOf(`Scheduled runs will start again.${next}`, []);
  const { items } = await get(dagPath(dag, "runs"), { state: "running" });
  const live = items.length ? ` ${plural(items.length, "run")} under way will finish.` : "";
  const summary = `No scheduled run will start, but you can still trigger one.${next}${live}`;
  return previewOf(summary, items, (run) => [run.run_id, badge(run.state)]);
}
