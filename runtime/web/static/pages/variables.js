// Variables. A secret one can be replaced but not read.

import { h } from "../core/dom.js";
import { addButton, editButtons } from "../forms/manage.js";
import { ownerTag } from "../forms/owner.js";
import { VARIABLE } from "../forms/variable.js";
import { clipped, code, empty, heading, listing, tag, toolbar } from "../parts/blocks.js";
import { searchFilter } from "../parts/controls.js";

export async function variablesPage(pageState) {
  const { search } = pageState.query;
  const nothing = search
    ? empty("No variable matches", "Secrets are not searched.")
    : empty("No variables", ["Tasks read them with ", code("Variable.get(key)"), "."]);
  return [
    heading(pageState, "Variables", "Stored encrypted. Secret values are masked.", addButton(VARIABLE)),
    toolbar(searchFilter("search", "Search variables")),
    listing(await pageState.list("variables", { search }), rowKey, COLUMNS, nothing),
  ];
}

const rowKey = ({ key, project }) => JSON.stringify([key, project]);

const COLUMNS = {
  Key: (variable) => h("span.name", variable.key),
  Project: ownerTag,
  Value: ({ value, is_masked }) => h("div.line-up", h("code.clip", value.slice(0, 200)), is_masked && tag("Secret")),
  Description: (variable) => clipped(variable.description),
  _Actions: (variable) => editButtons(VARIABLE, variable),
};
