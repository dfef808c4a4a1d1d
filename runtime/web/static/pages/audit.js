// Who asked for what: in all, and of one DAG.

import { dagPath } from "../core/address.js";
import { at, clipped, dagLink, empty, heading, listing, runLink, tag } from "../parts/blocks.js";
import { dagHeader } from "../parts/headers.js";

export async function auditPage(view) {
  return [heading(view, "Audit", "Who asked for what, newest first"), await entries(view, { DAG: dagLink })];
}

export async function dagAuditPage(view) {
  return [dagHeader(view, await view.get(dagPath(view.ids)), "Audit"), await entries(view, {})];
}

async function entries(view, columns) {
  return listing(await view.list("audit", view.ids), (entry) => entry.at + entry.action, {
    At: (entry) => at(entry.at),
    Who: (entry) => entry.actor,
    Action: (entry) => tag(entry.action),
    ...columns,
    Run: runLink,
    Detail: (entry) => clipped(entry.detail),
  }, empty("Nothing yet", "Triggers, clears, pauses and other changes are recorded here."));
}
