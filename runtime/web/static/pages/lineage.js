// What a DAG, task or asset depends on and what depends on it, now or at an earlier time.

import { dagPath, filter, go, here } from "../core/address.js";
import { h } from "../core/dom.js";
import { fromInput, plural, toInput, words, zoneName } from "../core/format.js";
import { boxStyle, Canvas, edgeLabel, edgeLayer } from "../graph/canvas.js";
import { lineageLayout } from "../graph/lineage.js";
import { card, clippedName, empty, heading, notice, tag, toolbar } from "../parts/blocks.js";
import { searchBox, segmentFilter, selectFilter, tabs } from "../parts/controls.js";
import { icon } from "../parts/icons.js";
import { causeOf, impactOf } from "../parts/lineage-answers.js";
import { lineageAddress, targetOf } from "../parts/lineage-links.js";
import { stateName } from "../parts/states.js";

const DIRECTIONS = { "": "Both", upstream: "Upstream", downstream: "Downstream" };
const BOTH = ["upstream", "downstream"];
const DEPTHS = [["", "Any depth"], ...[1, 2, 3, 5, 10].map((depth) => [depth, plural(depth, "step")])];
const RUNS_OFFERED = 25;
const PLAIN_EDGES = ["task", "inlet", "outlet", "schedule"];

export async function lineagePage(pageState) {
  const { target } = pageState.query;
  const top = heading(pageState, "Lineage", "What it depends on, what a change affects, and why it is late or failed");
  if (!target) return [top, toolbar(targetBox(target)), await startingPoints(pageState)];
  const controls = toolbar(
    targetBox(target),
    segmentFilter("level", "Detail", { "": "DAGs", tasks: "Tasks" }),
    segmentFilter("direction", "Direction", DIRECTIONS),
    selectFilter("depth", "Depth", DEPTHS),
    asOfInput(pageState.query.as_of),
  );
  const [graph, answer] = await Promise.all([explained(graphCard(pageState)), answerPanel(pageState)]);
  return [top, controls, h("div.split", h("div.card.chart", graph), answer)];
}

// A mistyped target must leave the controls in place to correct it.
function explained(content) {
  return content.catch((error) => {
    if (![400, 404, 409].includes(error.status)) throw error;
    return empty("No answer", error.message);
  });
}

function targetBox(value) {
  const onkeydown = ({ key, target }) => key === "Enter" && go(here({ target: target.value.trim(), run_id: null }));
  return searchBox("DAG, dag.task or asset", { value, onkeydown });
}

function asOfInput(asOf) {
  const onchange = ({ target }) => target.validity.valid && filter({ as_of: fromInput(target.value) });
  const isMoment = asOf?.includes("T") && !Number.isNaN(Date.parse(asOf));
  const props = {
    type: "datetime-local",
    step: 1,
    max: "9999-12-30T00:00",
    value: isMoment ? toInput(asOf) : "",
    onchange,
  };
  return [
    h("label.line-up", h("span.sub", `As of (${zoneName()})`), h("input", props)),
    asOf && h("a.chip", { href: here({ as_of: null }) }, isMoment ? "Back to now" : `Version ${asOf} ×`),
  ];
}

async function startingPoints(pageState) {
  const [dags, assets] = await Promise.all([pageState.get("dags", { runs: 1 }), pageState.get("assets")]);
  const choice = (of) => h("a.chip", { href: lineageAddress(of) }, targetOf(of));
  const choices = (title, { items }) =>
    card(title, null, h("div.padded", items.length ? toolbar(items.map(choice)) : h("p.sub", "There is none yet.")));
  return [choices("Start from a DAG", dags), choices("Start from an asset", assets)];
}

async function graphCard(pageState) {
  const { target, depth, as_of, direction, level } = pageState.query;
  const directions = BOTH.includes(direction) ? [direction] : BOTH;
  const answers = await Promise.all(
    directions.map((each) => pageState.get(`lineage/${each}`, { target, depth, as_of, own_tasks: level === "tasks" })),
  );
  const layout = pageState.keep(JSON.stringify([level, answers]), () => lineageLayout(answers, level === "tasks"));
  const canvas = pageState.keep(`canvas ${level} ${target}`, () => new Canvas("Lineage graph"));
  const [start] = answers[0].nodes;
  const labels = layout.lines
    .filter(({ kind }) => !PLAIN_EDGES.includes(kind))
    .map((line) => edgeLabel({ ...line, label: line.kind }));
  const focus = layout.byId.get(start.id) ?? layout.boxes.find((box) => box.node.dag_id === start.dag_id);
  const boxes = layout.boxes.map((box) => (box.children ? dagBox(box, start) : nodeBox(box, box === focus)));
  return [
    canvas.show(layout, [edgeLayer(layout.lines), boxes, labels], focus),
    layout.omitted > 0 &&
      notice("info", `${plural(layout.omitted, "farther node")} not drawn. Choose a depth or a direction.`),
  ];
}

function dagBox(box, start) {
  const { node } = box;
  const isStart = start.kind === "dag" && start.dag_id === node.dag_id;
  return h(
    "div.cluster",
    { key: box.id, style: boxStyle(box), "aria-current": isStart },
    h(
      "a",
      { href: dagPath(node), title: `Open ${node.dag_id}` },
      h("span.name.clip", clippedName(node.dag_id)),
      node.project && tag(node.project),
    ),
  );
}

function nodeBox(box, isStart) {
  const { node, label } = box;
  if (node.kind === "hidden") {
    const text = h("span.grow", h("span.name", label), h("span.sub.clip", "In another project"));
    return h("div.node.withheld", { key: box.id, style: boxStyle(box) }, icon("dags"), text);
  }
  const isAsset = node.kind === "asset";
  const problem = node.is_missing ? "Not deployed" : node.unread_sql && "SQL not read";
  const remark = problem || (node.kind === "dag" ? node.project : node.owner);
  const href = here({ target: targetOf(isAsset ? { uri: node.id } : node), run_id: null });
  const props = { key: box.id, href, style: boxStyle(box), title: node.unread_sql ?? node.id };
  return h(
    "a.node",
    { ...props, class: node.is_missing ? "missing" : node.kind, "aria-current": isStart },
    node.kind !== "task" && icon(isAsset ? "assets" : "dags"),
    h("span.grow", h("span.name", clippedName(label, props.title)), h("span.sub.clip", remark)),
  );
}

async function answerPanel(pageState) {
  const { target, depth, as_of } = pageState.query;
  const question = pageState.query.question === "cause" ? "cause" : "impact";
  const answer =
    question === "cause"
      ? causeWithPicker(pageState)
      : pageState.get("lineage/impact", { target, depth, as_of }).then(impactOf);
  const links = { Impact: here({ question: null }), Cause: here({ question: "cause" }) };
  return h(
    "section.card.panel.narrow",
    { "aria-label": words(question) },
    h("div.panel-tabs", tabs("Question", links, words(question))),
    h("div.panel-body", await explained(answer)),
  );
}

async function causeWithPicker(pageState) {
  const { target, depth, as_of, run_id } = pageState.query;
  const cause = await pageState.get("lineage/cause", { target, run_id, depth, as_of });
  const [first] = cause.steps;
  if (!first.run_id) return causeOf(cause);
  const runsIn = (state) => pageState.get(dagPath(first, "runs"), { state, limit: RUNS_OFFERED });
  const [newest, failed] = await Promise.all([runsIn(null), runsIn("failed")]);
  const runs = [...newest.items, ...failed.items];
  const labels = new Map(runs.map((run) => [run.run_id, `${stateName(run.state)} · ${run.run_id}`]));
  if (!labels.has(first.run_id)) labels.set(first.run_id, first.run_id);
  return [h("div.padded", selectFilter("run_id", "Run", [...labels], first.run_id)), causeOf(cause, failed.items[0])];
}
