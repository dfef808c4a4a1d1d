// Lays out a graph whose boxes may hold boxes. Each group is arranged alone, then placed as one box.

import { arrange } from "./layers.js";

const PADDING = 16;
const TITLE = 34;

/**
 * `children` are boxes: { id, width, height } or, for an open group, { id, children }. `edges` are
 * { from, to } by id. Gives all boxes with their places, outer ones first, and each edge's points.
 */
export function layOut(children, edges) {
  const root = { children, x: 0, y: 0, depth: 0 };
  const boxes = [root];
  for (const box of boxes) {
    box.links = new Map();
    for (const child of box.children ?? []) boxes.push(Object.assign(child, { parent: box, depth: box.depth + 1 }));
  }
  for (const [number, box] of boxes.entries()) box.number = number;
  const byId = new Map(boxes.map((box) => [box.id, box]));
  const routes = edges.map((edge) => [edge, linkBetween(byId.get(edge.from), byId.get(edge.to))]);
  for (const group of boxes.filter((box) => box.children).reverse()) measure(group);
  for (const box of boxes.slice(1)) [box.x, box.y] = within(box.parent, box.x, box.y);
  const lines = routes.map(([edge, link]) => ({
    ...edge,
    points: pointsOf(byId.get(edge.from), byId.get(edge.to), link),
  }));
  return { boxes: boxes.slice(1), byId, lines, width: root.width, height: root.height };
}

/** The link between the two siblings that are, or hold, these boxes. */
function linkBetween(from, to) {
  while (from.parent !== to.parent) {
    if (from.depth >= to.depth) from = from.parent;
    else to = to.parent;
  }
  const { links } = from.parent;
  const key = `${from.number} ${to.number}`;
  if (!links.has(key)) links.set(key, { from, to });
  return links.get(key);
}

function measure(group) {
  const { width, height } = arrange(group.children, [...group.links.values()]);
  group.width = Math.max(width + 2 * PADDING, group.width ?? 0);
  group.height = height + PADDING + (group.parent ? TITLE : PADDING);
}

const within = (group, x, y) => [group.x + PADDING + x, group.y + (group.parent ? TITLE : PADDING) + y];

// Pairs of points are level stretches, and curves join them.
function pointsOf(from, to, link) {
  const [start, end] = [from.y + from.height / 2, to.y + to.height / 2];
  return [
    [from.x + from.width, start],
    [link.from.x + link.from.width, start],
    ...link.points.map(([x, y]) => within(link.from.parent, x, y)),
    [link.to.x, end],
    [to.x, end],
  ];
}
