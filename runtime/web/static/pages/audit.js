// Who asked for what: in all, and of one DAG.

import { dagPath } from "../core/address.js";
import { at, clipped, dagLink, empty, heading, listing, runLink, tag, toolbar } from "../parts/blocks.js";
import { searchFilter } from "../parts/controls.js";
import { dagHeader } from "../parts/headers.js";

export async function auditPage(pageState) {
  return [heading(pageState, "Audit", "Who asked for what, newest first"), await entries(pageState, { DAG: dagLink })];
}

export async function dagAuditPage(pageState) {
  return [dagHeader(pageState, await pageState.get(dagPath(pageState.ids)), "Audit"), await entries(pageState, {})];
}

async function entries(pageState, extraColumns) {
  const { search } = pageState.query;
  const page = await pageState.list("audit", { ...pageState.ids, search });
  const columns = {
    At: (entry) => at(entry.at),
    Who: (entry) => entry.actor,
    Action: (entry) => tag(entry.action),
    ...extraColumns,
    Run: runLink,
    Detail: (entry) => clipped(entry.detail),
  };
  const nothing = search
    ? empty("No entry matches", "Search for a person, an action, a DAG, a run or a detail.")
    : empty("Nothing yet", "Triggers, clears, pauses and other changes are recorded here.");
  return [
    toolbar(searchFilter("search", "Search the audit")),
    listing(page, (entry) => entry.at + entry.action, columns, nothing),
  ];
}
