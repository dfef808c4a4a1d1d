// Variables. A secret one can be replaced but not read.

import { path } from "../core/address.js";
import { put } from "../core/api.js";
import { h } from "../core/dom.js";
import { openForm } from "../forms/dialog.js";
import { input, textArea } from "../forms/fields.js";
import { addButton, editButtons } from "../forms/manage.js";
import { clipped, code, empty, heading, listing, tag, toolbar } from "../parts/blocks.js";
import { searchFilter } from "../parts/controls.js";

export async function variablesPage(pageState) {
  const { search } = pageState.query;
  const nothing = search
    ? empty("No variable matches", "Secrets are not searched.")
    : empty("No variables", ["Tasks read them with ", code("Variable.get(key)"), "."]);
  return [
    heading(pageState, "Variables", "Stored encrypted. Secret values are masked.", addButton("variable", variableForm)),
    toolbar(searchFilter("search", "Search variables")),
    listing(await pageState.list("variables", { search }), (variable) => variable.key, COLUMNS, nothing),
  ];
}

const COLUMNS = {
  Key: (variable) => h("span.name", variable.key),
  Value: ({ value, is_masked }) => h("div.line-up", h("code.clip", value.slice(0, 200)), is_masked && tag("Secret")),
  Description: (variable) => clipped(variable.description),
  _Actions: (variable) =>
    editButtons(variable.key, path("variables", variable.key), "Tasks will no longer find it.", () =>
      variableForm(variable),
    ),
};

function variableForm(variable) {
  const secret = { required: true, hint: "The stored value is secret. Enter all of the new one." };
  openForm({
    title: variable ? `Edit ${variable.key}` : "Add a variable",
    about: !variable && "It replaces a variable with the same key.",
    verb: "Save",
    fields: [
      !variable && input("key", "Key", { required: true }),
      textArea("value", "Value", variable?.is_masked ? secret : { value: variable?.value }),
      textArea("description", "Description", { rows: 1, value: variable?.description }),
    ],
    async submit({ key = variable.key, value, description }) {
      const isUnedited = !variable?.is_masked && value === variable?.value.replace(/\r\n?/g, "\n");
      if (isUnedited) value = variable.value; // A browser changes line endings.
      await put(path("variables", key), { value, description: description || null });
      return `Saved ${key}.`;
    },
  });
}
