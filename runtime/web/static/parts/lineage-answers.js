// The two questions beside the lineage graph: what a change affects, and why something failed.

import { dagPath, here, runPath, taskAddress } from "../core/address.js";
import { h } from "../core/dom.js";
import { instanceName, plural, words } from "../core/format.js";
import { ago, at, dagLink, empty, notice, tag } from "./blocks.js";
import { lineageAddress } from "./lineage-links.js";
import { mark, stateName, TASK_STATES } from "./states.js";

const section = (title, items) => items.length > 0 && [h("h3.section", title), h("ul.items", items)];

export function impactOf({ projects, assets, unread_sql, hidden }) {
  const dags = Object.values(projects).flat();
  if (!dags.length && !assets.length && !hidden)
    return empty("Nothing depends on it", "No task or asset is downstream.");
  const asset = (uri) => h("li", h("a.item.name", { href: lineageAddress({ uri }) }, uri));
  return [
    h("p.padded", `A change affects ${plural(dags.length, "DAG")} and ${plural(assets.length, "asset")}.`),
    hidden > 0 &&
      h("div.padded", notice("info", `It also affects ${plural(hidden, "hidden DAG")}, and all that lies beyond.`)),
    Object.entries(projects).map(([project, affected]) => section(`Project ${project}`, affected.map(affectedItem))),
    section("Assets", assets.map(asset)),
    Object.entries(unread_sql).map(([task, why]) =>
      h("div.padded", notice("warning", `${task} may write more tables: ${why}`)),
    ),
  ];
}

function affectedItem(dag) {
  return h(
    "li.item",
    h("div.grow", dagLink(dag), h("div.sub", dag.tasks.join(", "))),
    h(
      "div.sub.end",
      h("div", dag.owners.join(", ")),
      dag.paused ? tag("Paused", "warning") : dag.next_run_after && ["Runs ", ago(dag.next_run_after)],
    ),
  );
}

/** `failedRun` is offered if nothing went wrong in the run that was asked about. */
export function causeOf({ steps, roots }, failedRun) {
  if (["success", "skipped"].includes(steps[0].state)) {
    const offer = failedRun && h("a.button", { href: here({ run_id: failedRun.run_id }) }, "Show the last failed run");
    return empty("Nothing went wrong", `It ended as ${steps[0].state} in the run ${steps[0].run_id}.`, offer);
  }
  const followed = steps.map((step) => stepItem({ ...step, error: null, note: null }));
  return [
    section("Where it starts", roots.map(stepItem)),
    steps.length > 1 && section("Followed from the target", followed),
  ];
}

function stepItem(step) {
  if (step.state === "hidden") return h("li.item", mark("none"), h("div.grow.name", "A DAG hidden from you"));
  const isKnown = TASK_STATES.includes(step.state);
  const href = !step.run_id ? dagPath(step) : step.task_id ? taskAddress(step) : runPath(step);
  return h(
    "li",
    h(
      "a.item",
      { href },
      mark(isKnown ? step.state : "none"),
      h(
        "div.grow",
        h("div.name", step.dag_id, step.task_id && ` / ${instanceName(step)}`),
        step.error && h("div.error-text", step.error),
        step.note && h("div", step.note),
        h(
          "div.sub",
          isKnown ? stateName(step.state) : words(step.state),
          step.logical_date && [" · ", at(step.logical_date)],
        ),
      ),
    ),
  );
}
