// Pools, and how much of each is taken.

import { path } from "../core/address.js";
import { put } from "../core/api.js";
import { h } from "../core/dom.js";
import { duration, number } from "../core/format.js";
import { openForm } from "../forms/dialog.js";
import { checkbox, input, row } from "../forms/fields.js";
import { addButton, editButtons } from "../forms/manage.js";
import { clipped, empty, heading, listing } from "../parts/blocks.js";

export async function poolsPage(pageState) {
  const page = { items: await pageState.get("pools") };
  const nothing = empty("No pools", "A pool limits how many of the tasks that name it run at once.");
  return [
    heading(pageState, "Pools", "Limits that tasks share across DAGs", addButton("pool", poolForm)),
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
  "Slots in use": usage,
  Queued: (pool) => pool.queued && number(pool.queued),
  Rate: (pool) => pool.rate && `${number(pool.rate)} in ${duration(pool.per)}`,
  Description: (pool) => clipped(pool.description),
  _Actions: (pool) =>
    editButtons(pool.name, path("pools", pool.name), "Tasks that name it will lack their pool.", () => poolForm(pool)),
};

function poolForm(pool) {
  const numeric = (value, min) => ({ type: "number", min, value: String(value ?? "") });
  openForm({
    title: pool ? `Edit ${pool.name}` : "Add a pool",
    about: !pool && "It replaces a pool of the same name.",
    verb: "Save",
    fields: [
      !pool && input("name", "Name", { required: true }),
      input("slots", "Slots", { ...numeric(pool?.slots ?? 8, -1), required: true, hint: "-1 is no limit." }),
      row(
        input("rate", "Most starts", { ...numeric(pool?.rate, 1), placeholder: "No limit" }),
        input("per", "In seconds", { ...numeric(pool?.per ?? 1, 0), step: "any", required: true }),
      ),
      input("description", "Description", { value: pool?.description }),
      checkbox("include_deferred", "Waiting tasks take slots too", pool?.include_deferred),
    ],
    async submit({ name = pool.name, slots, rate, per, description, include_deferred }) {
      const limits = { slots: Number(slots), rate: rate ? Number(rate) : null, per: Number(per) };
      await put(path("pools", name), { ...limits, include_deferred, description: description || null });
      return `Saved ${name}.`;
    },
  });
}
