// The buttons, for admins, that add, edit and delete a pool, a variable or a connection.

import { remove } from "../core/api.js";
import { h } from "../core/dom.js";
import { button } from "../parts/controls.js";
import { openForm } from "./dialog.js";

export const addButton = (noun, edit) =>
  button(`Add ${noun}`, () => edit(), { role: "admin", kind: "primary", symbol: "plus" });

export function editButtons(name, address, consequence, edit) {
  const confirm = () =>
    openForm({
      title: `Delete ${name}`,
      about: consequence,
      verb: "Delete",
      isDangerous: true,
      submit: () => remove(address).then(() => `Deleted ${name}.`),
    });
  return h(
    "div.actions",
    button("Edit", edit, { role: "admin", kind: "small", name: `Edit ${name}` }),
    button("Delete", confirm, { role: "admin", kind: "small", name: `Delete ${name}` }),
  );
}
