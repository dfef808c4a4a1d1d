// The buttons that add, edit and delete a pool, a variable, a connection or a schedule.

import { withQuery } from "../core/address.js";
import { remove } from "../core/api.js";
import { h } from "../core/dom.js";
import { pretty } from "../core/json.js";
import { button } from "../parts/controls.js";
import { openForm } from "./dialog.js";

/** The revision of what does not exist, so that adding never replaces. */
export const ABSENT = "";

export const isMasked = (value) => pretty(value).includes("***");

const roleOf = (kind) => kind.role ?? "admin";

/**
 * A kind has its `noun`, the `consequence` of deleting one, `nameOf(thing)`, `addressOf(name)`,
 * `load(name)`, and `form(thing)` for the fields and `submit`. A form that adds gets no thing.
 * Only admins manage it, unless it names another `role`.
 */
export function addButton(kind) {
  const add = () => openForm({ title: `Add a ${kind.noun}`, verb: "Save", ...kind.form() });
  return button(`Add ${kind.noun}`, add, { role: roleOf(kind), kind: "primary", symbol: "plus" });
}

/** For a thing that is needed and does not exist. `draft` fills the form in. */
export function createButton(kind, draft) {
  const name = kind.nameOf(draft);
  const create = () => openForm({ title: `Create ${name}`, verb: "Save", ...kind.form(draft) });
  return h("div.actions", button("Create", create, { role: roleOf(kind), kind: "small", name: `Create ${name}` }));
}

export function editButtons(kind, shown) {
  const name = kind.nameOf(shown);
  const editing = (thing) => ({
    title: `Edit ${name}`,
    verb: "Save",
    reload: () => kind.load(name).then(editing),
    ...kind.form(thing),
  });
  const deleting = ({ revision }) => ({
    title: `Delete ${name}`,
    about: kind.consequence,
    verb: "Delete",
    isDangerous: true,
    reload: () => kind.load(name).then(deleting),
    submit: () => remove(withQuery(kind.addressOf(name), { revision })).then(() => `Deleted ${name}.`),
  });
  return h(
    "div.actions",
    button("Edit", () => openForm(editing(shown)), { role: roleOf(kind), kind: "small", name: `Edit ${name}` }),
    button("Delete", () => openForm(deleting(shown)), { role: roleOf(kind), kind: "small", name: `Delete ${name}` }),
  );
}

/** Of the named fields, those that were edited. An empty one is null. */
export const editedTexts = (edited, names) =>
  Object.fromEntries(names.filter((name) => name in edited).map((name) => [name, edited[name] || null]));
