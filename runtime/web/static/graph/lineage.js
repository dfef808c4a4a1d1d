// Answers about lineage as boxes and edges: a box for each DAG, or for each task within its DAG.

import { layOut } from "./layout.js";
import { widthFor } from "./tasks.js";

const HEIGHT = 44;
const MOST_NODES = 1000;

/** The nearest nodes are drawn, and `omitted` counts the rest. */
export function lineageLayout(given, byTask) {
  const answers = given.map(withOwnHidden);
  const known = new Map(answers.flatMap((answer) => answer.nodes).map((node) => [node.id, node]));
  const shownAs = (id) => (byTask ? id : (known.get(id)?.dag_id ?? id));
  const nodes = new Map();
  for (const node of [...known.values()].sort((one, other) => one.depth - other.depth)) {
    const id = shownAs(node.id);
    if (!nodes.has(id)) nodes.set(id, id === node.id ? node : { ...node, id, kind: "dag", task_id: null });
  }
  const nearest = [...nodes.values()].slice(0, MOST_NODES);
  const drawn = new Set(nearest.map((node) => node.id));
  const edges = new Map();
  for (const { upstream, downstream, kind } of answers.flatMap((answer) => answer.edges)) {
    const [from, to] = [shownAs(upstream), shownAs(downstream)];
    if (from !== to && drawn.has(from) && drawn.has(to)) edges.set(`${from}\n${to}`, { from, to, kind });
  }
  const boxes = byTask ? withinDags(nearest, [...edges.values()]) : nearest.map((node) => boxOf(node, node.id));
  return { ...layOut(boxes, [...edges.values()]), omitted: nodes.size - nearest.length };
}

// Each answer numbers its hidden DAGs from one.
function withOwnHidden({ direction, nodes, edges }) {
  const hidden = new Set(nodes.filter((node) => node.kind === "hidden").map((node) => node.id));
  const own = (id) => (hidden.has(id) ? `${id} ${direction}` : id);
  return {
    nodes: nodes.map((node) => ({ ...node, id: own(node.id) })),
    edges: edges.map((edge) => ({ ...edge, upstream: own(edge.upstream), downstream: own(edge.downstream) })),
  };
}

function boxOf(node, name) {
  const label = node.kind === "hidden" ? "A DAG hidden from you" : name;
  return { id: node.id, node, label, width: widthFor(label), height: HEIGHT };
}

function withinDags(nodes, edges) {
  const linked = new Set(edges.flatMap(({ from, to }) => [from, to]));
  const outer = new Map();
  for (const node of nodes) {
    const box = boxOf(node, node.kind === "dag" ? "The whole DAG" : (node.task_id ?? node.id));
    const id = `\n${node.dag_id}`; // No node's id has a line break.
    if (!node.dag_id) outer.set(node.id, box);
    else if (outer.has(id)) outer.get(id).children.push(box);
    else outer.set(id, { id, node, children: [box], width: widthFor(`${node.dag_id} ${node.project}`) });
  }
  // A DAG's own node adds nothing to its tasks, unless something waits for all of it.
  const isTelling = ({ id, node }) => node.kind !== "dag" || linked.has(id);
  for (const box of outer.values()) {
    if (box.children?.length > 1) box.children = box.children.filter(isTelling);
  }
  return [...outer.values()];
}
