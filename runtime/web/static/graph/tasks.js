// A DAG's tasks and groups as boxes and edges, given which groups are open.

import { folding } from "../core/folding.js";
import { layOut } from "./layout.js";

const HEIGHT = 48;
const LARGE = 60; // From this many tasks, groups start closed.

export const widthFor = (label) => Math.round(Math.min(280, Math.max(140, 62 + label.length * 8)));

export class TaskGraph {
  #layout = null;

  constructor(graph) {
    this.graph = graph;
    this.tasks = new Map(graph.tasks.map((task) => [task.task_id, task]));
    this.groups = new Map(graph.groups.map((group) => [group.group_id, group]));
    this.parents = new Map(graph.groups.flatMap((group) => group.children.map((id) => [id, group.group_id])));
    this.closed = new Set();
  }

  /** Opens and closes the groups as the address's query says. */
  foldBy(query) {
    const isOpen = folding(query, this.tasks.size < LARGE);
    const holding = this.groupsAround(query.task);
    const closed = new Set([...this.groups.keys()].filter((id) => id && !isOpen(id, holding.includes(id))));
    if ([...closed].join() !== [...this.closed].join()) this.#layout = null;
    this.closed = closed;
  }

  /** The outermost comes first. */
  groupsAround(id) {
    const parent = this.parents.get(id);
    return parent ? [...this.groupsAround(parent), parent] : [];
  }

  /** The task itself, or the outermost closed group that holds it. */
  shownAs(taskId) {
    return this.groupsAround(taskId).find((id) => this.closed.has(id)) ?? taskId;
  }

  get layout() {
    const top = this.groups.get("")?.children ?? [...this.tasks.keys()];
    this.#layout ??= layOut(
      top.map((id) => this.#box(id, "")),
      this.#edges(),
    );
    return this.#layout;
  }

  #members(id) {
    return this.tasks.has(id) ? [id] : this.groups.get(id).children.flatMap((child) => this.#members(child));
  }

  #box(id, parent) {
    const task = this.tasks.get(id);
    const spec = task ?? this.groups.get(id);
    const short = parent && id.startsWith(`${parent}.`) ? id.slice(parent.length + 1) : id;
    const label = (spec.display_name ?? short) + (spec.is_mapped ? " [ ]" : "");
    const box = { id, label, task, members: this.#members(id), width: widthFor(label), height: HEIGHT };
    if (task || this.closed.has(id)) return box;
    return { ...box, children: spec.children.map((child) => this.#box(child, id)) };
  }

  #edges() {
    const key = (from, to) => `${from}\n${to}`;
    const labels = new Map(this.graph.labels.map(([from, to, label]) => [key(from, to), label]));
    const edges = new Map();
    for (const { task_id, upstream } of this.graph.tasks) {
      const to = this.shownAs(task_id);
      for (const source of upstream) {
        const from = this.shownAs(source);
        if (from !== to) edges.set(key(from, to), { from, to, label: labels.get(key(source, task_id)) });
      }
    }
    return [...edges.values()];
  }
}
