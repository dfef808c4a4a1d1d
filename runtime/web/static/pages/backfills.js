// Listings of backfills: of all DAGs, and of one.

import { dagPath, withQuery } from "../core/address.js";
import { h } from "../core/dom.js";
import { number } from "../core/format.js";
import { cancelBackfillForm } from "../forms/backfill.js";
import { ago, at, dagLink, empty, heading, listing } from "../parts/blocks.js";
import { action } from "../parts/controls.js";
import { dagHeader } from "../parts/headers.js";
import { badge, describeCounts, progress } from "../parts/states.js";

export async function backfillsPage(pageState) {
  return [heading(pageState, "Backfills", "Runs for past dates"), await backfillList(pageState, { DAG: dagLink })];
}

export async function dagBackfillsPage(pageState) {
  return [
    dagHeader(pageState, await pageState.get(dagPath(pageState.ids)), "Backfills"),
    await backfillList(pageState, {}),
  ];
}

async function backfillList(pageState, columns) {
  const page = await pageState.list("backfills", pageState.ids);
  const runs = (backfill) => withQuery(dagPath(backfill, "runs"), { backfill_id: backfill.id });
  return listing(
    page,
    (backfill) => backfill.id,
    {
      State: (backfill) => badge(backfill.state),
      ...columns,
      From: (backfill) => at(backfill.since),
      To: (backfill) => at(backfill.until),
      Runs: (backfill) =>
        h(
          "div.line-up",
          progress(backfill.runs),
          h("a", { href: runs(backfill) }, describeCounts(backfill.runs)),
          backfill.redone > 0 && h("span.sub", `${number(backfill.redone)} redone since`),
        ),
      Started: (backfill) => ago(backfill.created_at),
      Id: (backfill) => h("span.sub", backfill.id),
      _Actions: (backfill) =>
        backfill.state === "running" &&
        action("Cancel", () => cancelBackfillForm(backfill), { on: backfill, kind: "small" }),
    },
    empty("No backfills", "To run a DAG for past dates, choose Backfill at the top of its page."),
  );
}
