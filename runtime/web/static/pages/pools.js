// Pools, and how much of each is taken.

import { h } from "../core/dom.js";
import { duration, number } from "../core/format.js";
import { addButton, createButton, editButtons } from "../forms/manage.js";
import { ownerTag } from "../forms/owner.js";
import { POOL } from "../forms/pool.js";
import { clipped, empty, heading, listing, tag } from "../parts/blocks.js";

export async function poolsPage(pageState) {
  const page = { items: await pageState.get("pools") };
  const nothing = empty("No pools", "A pool limits how many of the tasks that name it run at once.");
  return [
    heading(pageState, "Pools", "Limits that tasks share across DAGs", addButton(POOL)),
    listing(page, (pool) => pool.name, COLUMNS, nothing),
  ];
}

function usage({ used, slots }) {
  const width = `${slots > 0 ? Math.min(100, (100 * used) / slots) : 0}%`;
  return h(
    "div.line-up",
    h("span.progress", h("span", { "data-state": "running", style: { width } })),
    slots < 0 ? `${number(used)}, no limit` : `${number(used)} of ${number(slots)}`,
  );
}

const COLUMNS = {
  Pool: (pool) => h("span.name", pool.name),
  Project: ownerTag,
  "Slots in use": (pool) => (pool.is_missing ? tag("Does not exist", "warning") : usage(pool)),
  Queued: (pool) => pool.queued && number(pool.queued),
  Rate: (pool) => pool.rate && `${number(pool.rate)} in ${duration(pool.per)}`,
  Description: (pool) => clipped(pool.is_missing ? "Its tasks wait until it is created." : pool.description),
  _Actions: (pool) => (pool.is_missing ? createButton(POOL, { ...pool, slots: null }) : editButtons(POOL, pool)),
};
