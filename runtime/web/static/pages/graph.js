// The graph of a DAG as it is defined, and of a run with its live states.

import { currentQuery, dagPath, here, runPath } from "../core/address.js";
import { h } from "../core/dom.js";
import { fold, foldAll } from "../core/folding.js";
import { number, plural, took } from "../core/format.js";
import { boxStyle, Canvas, edgeLabel, edgeLayer } from "../graph/canvas.js";
import { TaskGraph } from "../graph/tasks.js";
import { clippedName, spacer, toolbar } from "../parts/blocks.js";
import { button, iconLink, includes, searchBox } from "../parts/controls.js";
import { dagHeader, runHeader } from "../parts/headers.js";
import { icon } from "../parts/icons.js";
import { legend, mark, mostPressing, progress, stateName, total } from "../parts/states.js";
import { graphOf, selection, taskFacts, withPanel } from "../parts/task-panel.js";

export async function runGraphPage(pageState) {
  const { run, tasks } = await pageState.get(runPath(pageState.ids, "summary"));
  const chart = await graphCard(pageState, run, tasks);
  return [runHeader(pageState, run, "Graph"), await withPanel(pageState, run, chart)];
}

export async function dagGraphPage(pageState) {
  const dag = await pageState.get(dagPath(pageState.ids));
  const of = { dag_id: dag.dag_id, version: Number(pageState.query.version ?? dag.version) };
  const [graph, latest] = await Promise.all([
    graphOf(pageState, of),
    pageState.get(dagPath(dag, "runs"), { limit: 1 }),
  ]);
  const spec = graph.tasks.find((task) => task.task_id === pageState.query.task);
  const states = latest.items.map((run) => h("a.button", { href: runPath(run) }, "Show the latest run"));
  const panel =
    spec &&
    h(
      "section.card.panel.narrow",
      { "aria-label": "Task" },
      h("header", h("h2.grow", clippedName(spec.task_id)), iconLink("close", "Close the panel", here(selection(null)))),
      h("div.panel-body", taskFacts(spec, dag)),
    );
  return [
    dagHeader(pageState, dag, "Graph", of.version),
    h("div.split", await graphCard(pageState, of, [], states), panel),
  ];
}

async function graphCard(pageState, of, tasks, ...extras) {
  const graph = await graphOf(pageState, of);
  const model = pageState.keep(`graph ${of.version}`, () => new TaskGraph(graph));
  const canvas = pageState.keep("canvas", () => new Canvas("Graph of tasks"));
  const state = pageState.keep("graph state", () => ({ sought: "", found: null, toggled: null }));
  const chosen = model.tasks.has(pageState.query.task) ? pageState.query.task : null;
  model.foldBy(pageState.query);
  const toggle = (box) => () => {
    state.toggled = box.id;
    fold([box.id], !box.children);
  };
  const toggleAll = (isOpen) => () => {
    state.toggled = null;
    foldAll(isOpen);
  };

  const { layout } = model;
  const summaries = new Map(tasks.map((task) => [task.task_id, task]));
  const node = (box) => {
    const isDimmed = !box.members.some((id) => includes(id, state.sought));
    const props = { key: box.id, style: boxStyle(box), class: isDimmed && "dimmed" };
    if (box.task) return taskNode(box, props, summaries.get(box.id), box.id === chosen);
    return groupNode(box, props, summaries, toggle(box));
  };
  layout.edges ??= edgeLayer(layout.lines);
  const near = layout.lines.filter(({ from, to }) => from === chosen || to === chosen);
  const labels = layout.lines.filter((line) => line.label).map(edgeLabel);
  const pressing = ["failed", "running"].map((wanted) => tasks.find((task) => task.state === wanted));
  const focus = state.toggled ?? chosen ?? (pressing.find(Boolean) ?? graph.tasks[0])?.task_id;
  const content = [layout.edges, edgeLayer(near, "near"), layout.boxes.map(node), labels];

  return h(
    "div.card.chart",
    toolbar(
      finder(pageState, model, canvas, state),
      model.groups.size > 1 && [button("Expand all", toggleAll(true)), button("Collapse all", toggleAll(false))],
      spacer(),
      extras,
      h("span.sub", plural(graph.tasks.length, "task")),
    ),
    canvas.show(layout, content, layout.byId.get(model.shownAs(focus))),
    tasks.length > 0 && legend(new Set(tasks.map((task) => task.state))),
  );
}

/** Typing goes to the first task that matches, and Enter to the next. */
function finder(pageState, model, canvas, state) {
  const seek = (sought, after) => {
    const ids = sought ? [...model.tasks.keys()].filter((id) => includes(id, sought)) : [];
    Object.assign(state, { sought, found: ids[(ids.indexOf(after) + 1) % ids.length] });
    if (state.found) {
      state.toggled = state.found;
      if (model.shownAs(state.found) !== state.found) fold(model.groupsAround(state.found), true);
      model.foldBy(currentQuery());
      canvas.reveal(model.layout.byId.get(state.found));
    }
    pageState.redraw();
  };
  return searchBox("Find a task", {
    oninput: (event) => seek(event.target.value, null),
    onkeydown: (event) => event.key === "Enter" && seek(state.sought, state.found),
  });
}

function taskNode({ id, label, task }, props, summary, isChosen) {
  const role = task.is_setup ? "Setup" : task.is_teardown && "Teardown";
  const status = summary && (summary.counts ? `${number(total(summary.counts))} mapped` : stateName(summary.state));
  const parts = summary ? [status, took(summary)] : [role, task.operator];
  const link = { href: here(selection(id)), title: id, "data-state": summary?.state, "aria-current": isChosen };
  return h(
    "a.node",
    { ...props, ...link },
    summary && mark(summary.state),
    h("span.grow", h("span.name", clippedName(label, id)), h("span.sub.clip", parts.filter(Boolean).join(" · "))),
    summary?.counts && progress(summary.counts),
  );
}

function groupNode({ id, label, members, children }, props, summaries, onclick) {
  const toggle = { type: "button", onclick, title: id, "aria-expanded": Boolean(children) };
  if (children) {
    return h("div.cluster", props, h("button", toggle, icon("down"), clippedName(label, id)));
  }
  const state = mostPressing(members.map((member) => summaries.get(member)?.state));
  return h(
    "button.node.group",
    { ...props, ...toggle, "data-state": state },
    state && mark(state),
    h("span.grow", h("span.name", clippedName(label, id)), h("span.sub.clip", plural(members.length, "task"))),
    icon("right"),
  );
}
