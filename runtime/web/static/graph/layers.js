// Arranges boxes in layers from left to right, so that edges are short and seldom cross.

const GAP_X = 56;
const GAP_Y = 16;
const SWEEPS = 4;
const MOST_BENDS = 20_000; // Past this, a long edge goes straight, behind the boxes in its way.

/**
 * Sets `x` and `y` on each box ({ width, height }) and `points` on each link ({ from, to }, two
 * boxes): the places that it passes on its way. Returns the size of the whole.
 */
export function arrange(boxes, links) {
  const cells = new Map(boxes.map((box) => [box, cellOf(box.width, box.height)]));
  const forward = rank(cells, links);
  const layers = [];
  const add = (cell) => {
    layers[cell.rank] ??= [];
    layers[cell.rank].push(cell);
  };
  cells.forEach(add);
  const bends = split(forward, cells, add);
  const filled = layers.filter(Boolean);
  untangle(filled);
  const size = { width: spreadAcross(filled), height: spreadDown(filled) };
  for (const [box, cell] of cells) Object.assign(box, { x: cell.x, y: cell.middle - box.height / 2 });
  for (const link of links) {
    link.points = (bends.get(link) ?? []).flatMap(({ x, span, middle }) => [
      [x, middle],
      [x + span, middle],
    ]);
  }
  return size;
}

const cellOf = (width, height, rank = 0) => ({ width, height, rank, before: [], after: [] });

/** Gives each cell its layer, and returns the links that point forward. A cycle is cut. */
function rank(cells, links) {
  const leaving = new Map([...cells.keys()].map((box) => [box, []]));
  const awaited = new Map([...cells.keys()].map((box) => [box, 0]));
  for (const link of links) {
    leaving.get(link.from).push(link);
    awaited.set(link.to, awaited.get(link.to) + 1);
  }
  const order = [...cells.keys()].filter((box) => !awaited.get(box));
  const sources = [...order];
  for (const box of order) awaited.delete(box);
  const forward = [];
  for (let next = 0; next < cells.size; next += 1) {
    if (next === order.length) {
      order.push(awaited.keys().next().value);
      awaited.delete(order[next]);
    }
    for (const link of leaving.get(order[next]).filter(({ to }) => awaited.has(to))) {
      forward.push(link);
      cells.get(link.to).rank = Math.max(cells.get(link.to).rank, cells.get(link.from).rank + 1);
      awaited.set(link.to, awaited.get(link.to) - 1);
      if (!awaited.get(link.to) && awaited.delete(link.to)) order.push(link.to);
    }
  }
  // A box with no upstream sits just before the first that needs it.
  for (const box of sources.filter((box) => leaving.get(box).length)) {
    const nearest = leaving.get(box).reduce((least, { to }) => Math.min(least, cells.get(to).rank), Infinity);
    cells.get(box).rank = nearest - 1;
  }
  return forward;
}

/** Keeps a place free for each link in every layer that it crosses. */
function split(links, cells, add) {
  const bends = new Map();
  const length = ({ from, to }) => cells.get(to).rank - cells.get(from).rank - 1;
  let left = MOST_BENDS;
  for (const link of links.toSorted((one, other) => length(one) - length(other))) {
    left -= length(link);
    if (left < 0) break;
    const [from, to] = [cells.get(link.from), cells.get(link.to)];
    const between = Array.from({ length: length(link) }, (_, step) => cellOf(0, 0, from.rank + step + 1));
    between.forEach(add);
    bends.set(link, between);
    [from, ...between, to].reduce((previous, cell) => {
      previous.after.push(cell);
      cell.before.push(previous);
      return cell;
    });
  }
  return bends;
}

const mean = (cells, name, otherwise) =>
  cells.length ? cells.reduce((total, cell) => total + cell[name], 0) / cells.length : otherwise;

function sweep(layers, visit) {
  for (let pass = 0; pass < SWEEPS; pass += 1) {
    for (const layer of layers.toReversed()) visit(layer, "after");
    for (const layer of layers) visit(layer, "before");
  }
}

/** Orders each layer by the mean place of its neighbours. */
function untangle(layers) {
  const number = (layer) => {
    for (const [place, cell] of layer.entries()) cell.place = (place + 0.5) / layer.length;
  };
  layers.forEach(number);
  sweep(layers, (layer, side) => {
    for (const cell of layer) cell.pull = mean(cell[side], "place", cell.place);
    number(layer.sort((one, other) => one.pull - other.pull));
  });
}

function spreadAcross(layers) {
  let x = 0;
  for (const layer of layers) {
    const span = layer.reduce((widest, cell) => Math.max(widest, cell.width), 0);
    for (const cell of layer) Object.assign(cell, { x, span });
    x += span + GAP_X;
  }
  return Math.max(0, x - GAP_X);
}

function spreadDown(layers) {
  for (const layer of layers) settle(layer, () => 0);
  sweep(layers, (layer, side) => settle(layer, (cell) => mean(cell[side], "middle", cell.middle)));
  const cells = layers.flat();
  const top = cells.reduce((least, cell) => Math.min(least, cell.middle - cell.height / 2), Infinity);
  for (const cell of cells) cell.middle -= top;
  return cells.reduce((most, cell) => Math.max(most, cell.middle + cell.height / 2), 0);
}

/** Puts each cell as near as it can be to where it wants to be. Cells that touch move as one. */
function settle(layer, wanted) {
  const stacks = [];
  let offset = 0;
  for (const cell of layer) {
    cell.offset = offset + cell.height / 2;
    offset += cell.height + GAP_Y;
    let stack = { total: wanted(cell) - cell.offset, count: 1 };
    while (stacks.length && stacks.at(-1).total / stacks.at(-1).count > stack.total / stack.count) {
      const above = stacks.pop();
      stack = { total: above.total + stack.total, count: above.count + stack.count };
    }
    stacks.push(stack);
  }
  let next = 0;
  for (const { total, count } of stacks) {
    for (const cell of layer.slice(next, next + count)) cell.middle = total / count + cell.offset;
    next += count;
  }
}
