// All about one task of a run: its log, attempts, XComs and rendered fields, and what to do next.

import { dagPath, here, runPath, taskAddress, taskPath } from "../core/address.js";
import { h } from "../core/dom.js";
import { instanceName, number, took } from "../core/format.js";
import { decisionButtons } from "../forms/approval.js";
import { noteButton, noteNotice } from "../forms/note.js";
import { clearForm, markForm } from "../forms/repair.js";
import { at, clipped, clippedName, empty, facts, jsonBlock, notice, table, textBlock } from "./blocks.js";
import { action, iconLink, pager, selectFilter, tabs } from "./controls.js";
import { durationsAddress } from "./findings.js";
import { instances } from "./instances.js";
import { lineageAddress } from "./lineage-links.js";
import { Log } from "./log.js";
import { markdown } from "./markdown.js";
import { badge, isFinished, stateName } from "./states.js";
import { children, questions, stepsTab } from "./steps.js";

const TABS = {
  log: ["Log", logTab],
  attempts: ["Attempts", attemptsTab],
  steps: ["Steps", stepsTab],
  children: ["Children", children],
  xcoms: ["XComs", xcomsTab],
  rendered: ["Rendered", renderedTab],
  about: ["About", aboutTab],
};

/** The query that selects a task beside a chart, or with null closes the panel. */
export const selection = (task_id) => ({
  task: task_id,
  map_index: null,
  try_number: null,
  line: null,
  state: null,
  after: null,
});

/** A chart with, if the address selects a task, its panel beside it. */
export async function withPanel(pageState, run, chart) {
  const panel = run && pageState.query.task && (await taskPanel(pageState, run, pageState.query.task, true));
  return h("div.split", chart, panel);
}

export async function taskPanel(pageState, run, task_id, isBeside = false) {
  const { dag_id, run_id } = run;
  const summary = await pageState.get(runPath(run, "summary"));
  const whole = summary.tasks.find((task) => task.task_id === task_id);
  const close = isBeside && iconLink("close", "Close the panel", here(selection(null)));
  if (!whole) return h("section.card.panel", empty("No such task", `This run has no task ${task_id}.`, close));

  const ids = { dag_id, run_id, task_id, map_index: Number(pageState.query.map_index || -1) };
  const isList = Boolean(whole.counts) && ids.map_index < 0;
  const own = isList ? whole : await pageState.get(taskPath(ids), { map_index: ids.map_index });
  const task = { ...own, ...ids, version: summary.run.version };
  const shown = { ...task, ...earlierTry(pageState, task) };
  return h(
    "section.card.panel",
    { "aria-label": "Task" },
    h(
      "header",
      h("h2.clip", clippedName(instanceName(task))),
      badge(shown.state),
      h("div.actions.grow", actions(task), isBeside && iconLink("open", "Open as a page", taskAddress(ids)), close),
    ),
    h(
      "div.panel-summary",
      headline(shown, whole, isBeside),
      await explanation(pageState, task, shown),
      noteNotice(task),
    ),
    isList ? await instances(pageState, task) : await tabbed(pageState, task),
  );
}

/** The attempt that the address chooses, unless that is the task as it stands. */
function earlierTry({ query }, task) {
  const attempt = task.attempts?.find(({ try_number }) => try_number === Number(query.try_number));
  const isPresent = attempt?.try_number === task.try_number && attempt.state === task.state;
  return attempt && !isPresent && tabOf(query) === "log" ? { ...attempt, isEarlier: true } : null;
}

const tabOf = (query) => (Object.hasOwn(TABS, query.tab) ? query.tab : "log");

function actions(task) {
  const kind = task.state === "failed" ? "primary" : null;
  return [
    action("Clear", () => clearForm(task), { kind, symbol: "again", name: "Clear task" }),
    action("Mark…", () => markForm(task), { name: "Mark task" }),
    !task.counts && noteButton(task),
  ];
}

const outward = (name, href) => h("a", { href, target: "_blank", rel: "noopener noreferrer" }, name);

function headline(task, whole, isBeside) {
  const all = here({ map_index: null, try_number: null, after: null });
  const links = Object.entries(task.links ?? {});
  const isInstance = whole.counts && task.map_index >= 0;
  return facts(
    {
      Run: isBeside && h("a", { href: runPath(task) }, task.run_id),
      Instance: isInstance && [task.rendered_map_index ?? task.map_index, " · ", h("a", { href: all }, "all")],
      Started: at(task.started_at),
      Duration: took(task),
      Try: task.try_number > 0 && number(task.try_number),
      Links: links.length > 0 && links.map(([name, href], place) => [place > 0 && " · ", outward(name, href)]),
    },
    "inline",
  );
}

const errorNotice = ({ error, state }) => error && state !== "success" && notice("error", h("span.error-text", error));

async function explanation(pageState, task, shown) {
  if (shown.isEarlier) {
    const latest = h("a", { href: here({ try_number: null }) }, "Show the latest");
    return [
      errorNotice(shown),
      notice("info", `This is try ${shown.try_number}. The task is now: ${stateName(task.state)}. `, latest),
    ];
  }
  const { task_id, map_index, state } = task;
  const isWaiting = !isFinished(state) && state !== "running";
  const why =
    isWaiting && pageState.peek(runPath(task, "why"), { task_id, map_index: map_index < 0 ? null : map_index });
  const cause = h("a", { href: lineageAddress(task, "cause") }, "Find the cause");
  // A durable task's links are all that it may call, and not what it waits for now.
  const isHeld = state === "failed" || (["deferred", "up_for_reschedule"].includes(state) && !task.has_steps);
  const awaited = isHeld ? (await specOf(pageState, task)).links.filter(({ kind }) => kind !== "marker") : [];
  const others = [...new Set(awaited.map((link) => link.dag_id))].join(", ");
  return [
    errorNotice(task),
    task.note && notice("info", task.note),
    state === "upstream_failed" && notice("warning", "A task that this one depends on has failed. ", cause),
    others && notice("info", `The cause may lie in ${others}. `, cause),
    state === "deferred" && approval(pageState, task),
    task.has_steps && !isFinished(state) && questions(pageState, task),
    why && notice("info", h("strong", "Why it waits: "), why.reason),
  ];
}

function approval(pageState, task) {
  const asked = pageState.peek("waiting", { dag_id: task.dag_id, only_approvals: true, limit: 1000 });
  const isOurs = (wait) => ["run_id", "task_id", "map_index"].every((id) => wait[id] === task[id]);
  const wait = asked?.items.find(isOurs);
  return wait && notice("ask", h("strong.grow", wait.subject), decisionButtons(wait));
}

async function tabbed(pageState, task) {
  const [label, show] = TABS[tabOf(pageState.query)];
  const isUnused = { steps: !task.has_steps, children: !task.has_children };
  const offered = Object.entries(TABS).filter(([tab, [name]]) => name === label || !isUnused[tab]);
  const links = offered.map(([tab, [name]]) => [name, here({ tab, after: null })]);
  const tries = task.attempts.map((attempt) => [attempt.try_number, `Try ${attempt.try_number}`]);
  const hasChoice = show === logTab && tries.length > 1;
  return [
    h(
      "div.panel-tabs",
      tabs("Task", Object.fromEntries(links), label),
      hasChoice && selectFilter("try_number", "Attempt", [["", "Latest try"], ...tries]),
    ),
    h("div.panel-body", { key: `${taskAddress(task)} ${label}` }, await show(pageState, task)),
  ];
}

function logTab(pageState, task) {
  const latest = task.attempts.at(-1);
  if (!latest) return empty("No log", "This task has not run.");
  const query = { map_index: task.map_index, try_number: Number(pageState.query.try_number || latest.try_number) };
  const { line } = pageState.query;
  const make = () => new Log(taskPath(task, "log"), query, `${task.task_id}.${query.try_number}.log`, line);
  return pageState.keep(`log ${taskAddress(task)} ${query.try_number} ${line}`, make).element;
}

function attemptsTab(_, task) {
  if (!task.attempts.length) return empty("No attempts", "This task has not run.");
  return table(task.attempts.toReversed(), (attempt) => attempt.try_number, {
    Try: ({ try_number }) => h("a.name", { href: here({ tab: "log", try_number, line: null }) }, `Try ${try_number}`),
    State: (attempt) => badge(attempt.state),
    Started: (attempt) => at(attempt.started_at),
    Duration: took,
    Error: (attempt) => clipped(attempt.error),
  });
}

const named = (name, block) => h("div.named", { key: name }, h("h3", name), block);

async function xcomsTab(pageState, task) {
  const page = await pageState.list(runPath(task, "xcoms"), { task_id: task.task_id, map_index: task.map_index });
  if (!page.items.length) return empty("No XComs", "What the task returns or pushes is shown here.");
  return [page.items.map((xcom) => named(xcom.key, jsonBlock(xcom.value))), pager(page)];
}

function renderedTab(_, task) {
  const fields = Object.entries(task.rendered);
  if (!fields.length) return empty("No rendered fields", "Templates are shown here as the task saw them.");
  return fields.map(([name, text]) => named(name, textBlock(text)));
}

async function aboutTab(pageState, task) {
  return taskFacts(await specOf(pageState, task), task);
}

async function specOf(pageState, task) {
  const graph = await graphOf(pageState, task);
  return graph.tasks.find(({ task_id }) => task_id === task.task_id);
}

export const graphOf = (pageState, { dag_id, version }) =>
  pageState.get(dagPath({ dag_id }, "graph"), { version }, { isFixed: true });

/** What a task's definition says. */
export function taskFacts(spec, { dag_id }) {
  return h(
    "div.padded",
    spec.doc && markdown(spec.doc),
    facts({
      Operator: spec.operator,
      Upstream: spec.upstream.join(", "),
      "Trigger rule": spec.trigger_rule,
      Retries: spec.retries,
      Pool: spec.pool,
      Executor: spec.executor,
      Owner: spec.owner,
      Reads: spec.inlets.join(", "),
      Writes: spec.outlets.join(", "),
      Durations: h("a", { href: durationsAddress({ dag_id, ...spec }) }, "How long it took in each run"),
      Lineage: h("a", { href: lineageAddress({ dag_id, ...spec }) }, "What it needs and affects"),
    }),
  );
}
