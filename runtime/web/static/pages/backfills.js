// Listings of backfills and repairs: of all DAGs, and of one.

import { dagPath, withQuery } from "../core/address.js";
import { h } from "../core/dom.js";
import { number, plural } from "../core/format.js";
import { SOMEWHERE } from "../core/session.js";
import { cancelBackfillForm } from "../forms/backfill.js";
import { repairForm } from "../forms/stale.js";
import { ago, at, dagLink, empty, heading, listing, tag } from "../parts/blocks.js";
import { action } from "../parts/controls.js";
import { dagHeader } from "../parts/headers.js";
import { badge, describeCounts, progress } from "../parts/states.js";

export async function backfillsPage(pageState) {
  const repair = action("Repair what is stale", () => repairForm(), { symbol: "again", on: SOMEWHERE });
  return [
    heading(pageState, "Backfills", "Runs for past dates, and repairs of stale runs", repair),
    await backfillList(pageState, { DAG: dagsOf }),
  ];
}

export async function dagBackfillsPage(pageState) {
  return [
    dagHeader(pageState, await pageState.get(dagPath(pageState.ids)), "Backfills"),
    await backfillList(pageState, {}),
  ];
}

function dagsOf({ dag_id, dag_ids }) {
  if (dag_id || dag_ids.length === 1) return dagLink({ dag_id: dag_id || dag_ids[0] });
  return h("span", { title: dag_ids.join(", ") }, plural(dag_ids.length, "DAG"));
}

async function backfillList(pageState, columns) {
  const page = await pageState.list("backfills", pageState.ids);
  const runs = (backfill) =>
    withQuery(backfill.dag_id ? dagPath(backfill, "runs") : "runs", { backfill_id: backfill.id });
  return listing(
    page,
    (backfill) => backfill.id,
    {
      State: (backfill) => h("div.line-up", badge(backfill.state), !backfill.dag_id && tag("Repair")),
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
        action("Cancel", () => cancelBackfillForm(backfill), {
          on: backfill.dag_id ? backfill : SOMEWHERE,
          kind: "small",
        }),
    },
    empty("No backfills", "To run a DAG for past dates, choose Backfill at the top of its page."),
  );
}
