// The buttons that add, edit and delete a pool, a variable, a connection or a schedule.

import { withQuery } from "../core/address.js";
import { remove } from "../core/api.js";
import { h } from "../core/dom.js";
import { pretty } from "../core/json.js";
import { SOMEWHERE } from "../core/session.js";
import { button } from "../parts/controls.js";
import { openForm } from "./dialog.js";
import { mayManage, mayManageAny } from "./owner.js";

/** The revision of what does not exist, so that adding never replaces. */
export const ABSENT = "";

export const isMasked = (value) => pretty(value).includes("***");

/**
 * A kind has its `noun`, the `consequence` of deleting one, `nameOf(thing)`, `addressOf(name)`,
 * `load(name, query)`, and `form(thing)` for the fields and `submit`. A form that adds gets no thing.
 * It is managed by its `role` on its DAG or, with none, by its project's operators. With `isNamedByProject`,
 * the name alone does not say which one is meant.
 */
export function addButton(kind) {
  const add = () => openForm({ title: `Add a ${kind.noun}`, verb: "Save", ...kind.form() });
  if (!kind.role && !mayManageAny()) return null;
  return button(`Add ${kind.noun}`, add, { role: kind.role, on: SOMEWHERE, kind: "primary", symbol: "plus" });
}

/** For a thing that is needed and does not exist. `draft` fills the form in. */
export function createButton(kind, draft) {
  if (!kind.role && !mayManageAny()) return null;
  const name = kind.nameOf(draft);
  const create = () => openForm({ title: `Create ${name}`, verb: "Save", ...kind.form(draft) });
  return h("div.actions", button("Create", create, { role: kind.role, kind: "small", name: `Create ${name}` }));
}

export function editButtons(kind, shown) {
  if (!kind.role && !mayManage(shown)) return null;
  const id = kind.nameOf(shown);
  const project = kind.isNamedByProject ? shown.project : null;
  const name = project ? `${id} of ${project}` : id;
  const editing = (thing) => ({
    title: `Edit ${name}`,
    verb: "Save",
    reload: () => kind.load(id, { project }).then(editing),
    ...kind.form(thing),
  });
  const deleting = ({ revision }) => ({
    title: `Delete ${name}`,
    about: kind.consequence,
    verb: "Delete",
    isDangerous: true,
    reload: () => kind.load(id, { project }).then(deleting),
    submit: () => remove(withQuery(kind.addressOf(id), { project, revision })).then(() => `Deleted ${name}.`),
  });
  const small = (verb, form) =>
    button(verb, () => openForm(form(shown)), { role: kind.role, on: shown, kind: "small", name: `${verb} ${name}` });
  return h("div.actions", small("Edit", editing), small("Delete", deleting));
}

/** Of the named fields, those that were edited. An empty one is null. */
export const editedTexts = (edited, names) =>
  Object.fromEntries(names.filter((name) => name in edited).map((name) => [name, edited[name] || null]));
