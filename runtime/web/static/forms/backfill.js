// Starting and cancelling a backfill.

import { dagPath, go, path } from "../core/address.js";
import { get, post } from "../core/api.js";
import { h } from "../core/dom.js";
import { dateTime, fromInput, number, plural, words } from "../core/format.js";
import { parseObject } from "../core/json.js";
import { tag } from "../parts/blocks.js";
import { badge, total } from "../parts/states.js";
import { openForm } from "./dialog.js";
import { checkbox, input, momentInput, row, select, textArea } from "./fields.js";
import { previewOf } from "./preview.js";

const DAY = 86_400_000;
const REDO = [
  ["none", "Leave them"],
  ["failed", "Run failed ones again"],
  ["all", "Run all again"],
];

export function backfillForm(dag) {
  const today = Math.floor(Date.now() / DAY) * DAY;
  const send = (values, options) =>
    post(dagPath(dag, "backfills"), {
      ...values,
      since: fromInput(values.since),
      until: fromInput(values.until),
      max_active_runs: Number(values.max_active_runs),
      conf: parseObject("conf", values.conf),
      ...options,
    });
  openForm({
    title: `Backfill ${dag.dag_id}`,
    about: "One run for each logical date in the span, both ends included.",
    verb: "Start the backfill",
    fields: [
      row(
        momentInput("since", "From", { value: today - 7 * DAY, required: true }),
        momentInput("until", "To", { value: today - DAY, required: true }),
      ),
      row(
        select("redo", "Dates that have a run", REDO),
        input("max_active_runs", "Runs at once", { type: "number", min: 1, value: "16", required: true }),
      ),
      textArea("conf", "Conf", { rows: 1, placeholder: "A JSON object" }),
      row(checkbox("reverse", "Newest first"), checkbox("cascade", "Also the DAGs that wait for it")),
    ],
    async preview(values) {
      if (!values.since || !values.until) return previewOf("Give both ends of the span.", []);
      return plan(await send(values, { dry_run: true }));
    },
    async submit(values, { revision }) {
      await send(values, { revision });
      go(dagPath(dag, "backfills"));
      return "The backfill has started.";
    },
  });
}

function describe(counts) {
  const parts = Object.entries(counts).map(([action, count]) => `${number(count)} to ${action}`);
  return parts.length ? `${plural(total(counts), "date")}: ${parts.join(", ")}.` : "No date is in this span.";
}

function plan({ counts, dates, downstream, revision }) {
  const own = previewOf(
    describe(counts),
    dates,
    (date) => [dateTime(date.logical_date), tag(words(date.action))],
    total(counts),
  );
  const others = downstream.map((other) => h("p", `Also ${other.dag_id}. ${other.refusal ?? describe(other.counts)}`));
  return { ...own, content: [own.content, others], revision };
}

export function cancelBackfillForm(backfill) {
  openForm({
    title: `Cancel backfill ${backfill.id}`,
    about: backfill.dag_id,
    verb: "Cancel the backfill",
    isDangerous: true,
    async preview() {
      const runsIn = (state) => get("runs", { backfill_id: backfill.id, state });
      const [{ runs, revision }, ...pages] = await Promise.all([
        get(path("backfills", backfill.id)),
        runsIn("running"),
        runsIn("queued"),
      ]);
      const count = (runs.running ?? 0) + (runs.queued ?? 0);
      const items = pages.flatMap((page) => page.items);
      const preview = previewOf(
        `${plural(count, "unfinished run")} will be cancelled.`,
        items,
        (run) => [run.run_id, badge(run.state)],
        count,
      );
      return { ...preview, revision };
    },
    submit: (_, { revision }) =>
      post(path("backfills", backfill.id, "cancel"), { revision }).then(() => "The backfill is cancelled."),
  });
}
