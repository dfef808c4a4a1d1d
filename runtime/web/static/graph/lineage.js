// Answers about lineage as boxes and edges, with the tasks of each DAG in a box of its own.

import { layOut } from "./layout.js";
import { widthFor } from "./tasks.js";

const HEIGHT = 44;
const MOST_NODES = 1000;

/** The nearest nodes are drawn, and `omitted` counts the rest. */
export function lineageLayout(answers) {
  const all = new Map(answers.flatMap((answer) => answer.nodes).map((node) => [node.id, node]));
  const nearest = [...all.values()].sort((one, other) => one.depth - other.depth).slice(0, MOST_NODES);
  const drawn = new Set(nearest.map((node) => node.id));
  const edges = answers
    .flatMap((answer) => answer.edges)
    .filter(({ upstream, downstream }) => upstream !== downstream && drawn.has(upstream) && drawn.has(downstream))
    .map(({ upstream, downstream, kind }) => ({ from: upstream, to: downstream, kind }));
  const linked = new Set(edges.flatMap(({ from, to }) => [from, to]));
  const outer = new Map();
  for (const node of nearest) {
    const label = node.kind === "dag" ? "The whole DAG" : (node.task_id ?? node.id);
    const box = { id: node.id, node, label, width: widthFor(label), height: HEIGHT };
    const id = `\n${node.dag_id}`; // No node's id has a line break.
    if (node.kind === "asset") outer.set(node.id, box);
    else if (outer.has(id)) outer.get(id).children.push(box);
    else outer.set(id, { id, node, children: [box], width: widthFor(`${node.dag_id} ${node.project}`) });
  }
  // A DAG's own node adds nothing to its tasks, unless something waits for all of it.
  for (const box of outer.values()) {
    if (box.children?.length > 1) box.children = box.children.filter(({ id, node }) => node.kind !== "dag" || linked.has(id));
  }
  return { ...layOut([...outer.values()], edges), omitted: all.size - nearest.length };
}
