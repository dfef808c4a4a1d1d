// A task's durable steps, the questions that it asks, and the runs that it started.

import { runPath, taskPath } from "../core/address.js";
import { h } from "../core/dom.js";
import { took } from "../core/format.js";
import { answerButton, shownPrompt } from "../forms/answer.js";
import { clearForm } from "../forms/repair.js";
import { ago, at, code, dagLink, empty, jsonBlock, notice, runKey, runLink, table, taskLink } from "./blocks.js";
import { action, pager } from "./controls.js";
import { badge } from "./states.js";

const LONGEST_LINE = 60;
const WHILE_RUNNING = 2000;
const LOOKS = { waiting: ["deferred", "Waiting"], retrying: ["up_for_retry", "Retrying"] };

export async function stepsTab(pageState, task) {
  const { task_id, map_index } = task;
  const page = await pageState.list(taskPath(task, "steps"), { map_index });
  const isRunning = task.state === "running";
  // A step changes no state, so the stream of changes does not name its run.
  if (isRunning) pageState.keep("steps", () => repeated(() => pageState.refresh()));
  const why =
    isRunning && pageState.peek(runPath(task, "why"), { task_id, map_index: map_index < 0 ? null : map_index });
  const now = why && h("p.sub.padded", why.reason);
  if (!page.items.length) return [now, empty("No steps", "What the task records with @step or durable is shown here.")];
  const columns = {
    Step: (step) => [h("span.name.wrap", step.name || step.kind), kindOf(step)],
    State: ({ state }) => badge(...(LOOKS[state] ?? [state])),
    Started: (step) => at(step.started_at),
    Duration: (step) => (step.ended_at || step.state in LOOKS ? took(step) : null),
    Tries: (step) => step.tries,
    Result: outcome,
    _Actions: (step) =>
      action("Redo…", () => clearForm(task, step), { name: `Run again from ${step.name || step.kind}` }),
  };
  return [now, table(page.items, (step) => step.key, columns), pager(page)];
}

function repeated(work) {
  const timer = setInterval(work, WHILE_RUNNING);
  return { close: () => clearInterval(timer) };
}

const kindOf = ({ kind, name }) => kind !== "step" && name && name !== kind && h("span.sub", ` ${kind}`);

function outcome({ state, error, result, child, due_at }) {
  const parts = [
    child && h("div", runLink(child)),
    error && h("div.error-text.wrap", error),
    state in LOOKS && due_at && h("div", state === "retrying" ? "Next try " : "Ends ", ago(due_at)),
    result !== null && brief(result),
  ];
  return parts.some(Boolean) ? parts : null;
}

function brief(value) {
  const line = JSON.stringify(value);
  if (line.length <= LONGEST_LINE) return h("code.wrap", line);
  return h("details", h("summary", h("code.wrap", `${line.slice(0, LONGEST_LINE)}…`)), jsonBlock(value));
}

export function questions(pageState, task) {
  const asked = pageState.peek(taskPath(task, "questions"), { map_index: task.map_index });
  const words = (call) => (call.prompt === null ? ["It waits for ", code(call.name)] : shownPrompt(call));
  return asked?.map((call) => notice("ask", h("div.grow", words(call)), answerButton(task, call)));
}

const CHILD_COLUMNS = {
  State: ({ run }) => badge(run.state),
  DAG: ({ run }) => dagLink(run),
  Run: ({ run }) => runLink(run),
  Started: ({ run }) => at(run.started_at),
  Duration: ({ run }) => took(run),
};

/** The runs that a task started or, given a run, that any of its tasks did. */
export async function children(pageState, { dag_id, run_id, task_id, map_index }) {
  const page = await pageState.list(runPath({ dag_id, run_id }, "children"), { task_id, map_index });
  if (!page.items.length) return empty("No child runs", "Runs that a task starts are shown here.");
  // Their changes are another run's, which do not refresh this page.
  if (page.items.some(({ run }) => !run.ended_at))
    pageState.keep("children", () => repeated(() => pageState.refresh()));
  const by = task_id ? {} : { "Started by": (child) => taskLink({ dag_id, run_id, ...child }) };
  return [table(page.items, ({ run }) => runKey(run), { ...CHILD_COLUMNS, ...by }), pager(page)];
}
