// Who asked for what: in all, and of one DAG.

import { dagPath } from "../core/address.js";
import { at, clipped, dagLink, empty, heading, listing, runLink, tag } from "../parts/blocks.js";
import { dagHeader } from "../parts/headers.js";

export async function auditPage(pageState) {
  return [heading(pageState, "Audit", "Who asked for what, newest first"), await entries(pageState, { DAG: dagLink })];
}

export async function dagAuditPage(pageState) {
  return [dagHeader(pageState, await pageState.get(dagPath(pageState.ids)), "Audit"), await entries(pageState, {})];
}

async function entries(pageState, columns) {
  return listing(
    await pageState.list("audit", pageState.ids),
    (entry) => entry.at + entry.action,
    {
      At: (entry) => at(entry.at),
      Who: (entry) => entry.actor,
      Action: (entry) => tag(entry.action),
      ...columns,
      Run: runLink,
      Detail: (entry) => clipped(entry.detail),
    },
    empty("Nothing yet", "Triggers, clears, pauses and other changes are recorded here."),
  );
}
