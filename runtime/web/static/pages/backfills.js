// Listings of backfills: of all DAGs, and of one.

import { dagPath, withQuery } from "../core/address.js";
import { h } from "../core/dom.js";
import { cancelBackfillForm } from "../forms/backfill.js";
import { ago, at, dagLink, empty, heading, listing } from "../parts/blocks.js";
import { action } from "../parts/controls.js";
import { dagHeader } from "../parts/headers.js";
import { badge, describeCounts, progress } from "../parts/states.js";

export async function backfillsPage(view) {
  return [heading(view, "Backfills", "Runs for past dates"), await backfillList(view, { DAG: dagLink })];
}

export async function dagBackfillsPage(view) {
  return [dagHeader(view, await view.get(dagPath(view.ids)), "Backfills"), await backfillList(view, {})];
}

async function backfillList(view, columns) {
  const page = await view.list("backfills", view.ids);
  const runs = (backfill) => withQuery(dagPath(backfill, "runs"), { backfill_id: backfill.id });
  return listing(page, (backfill) => backfill.id, {
    State: (backfill) => badge(backfill.state),
    Backfill: (backfill) => h("a.name", { href: runs(backfill) }, `Backfill ${backfill.id}`),
    ...columns,
    From: (backfill) => at(backfill.since),
    To: (backfill) => at(backfill.until),
    Runs: (backfill) => h("div.line-up", progress(backfill.runs), h("span.sub", describeCounts(backfill.runs))),
    Started: (backfill) => ago(backfill.created_at),
    _Actions: (backfill) =>
      backfill.state === "running" && action("Cancel", () => cancelBackfillForm(backfill), { kind: "small" }),
  }, empty("No backfills", "To run a DAG for past dates, choose Backfill at the top of its page."));
}
