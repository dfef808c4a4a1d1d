// Starting and cancelling a backfill.

import { dagPath, go, path } from "../core/address.js";
import { get, post } from "../core/api.js";
import { h } from "../core/dom.js";
import { dateTimeIn, number, plural, words } from "../core/format.js";
import { parseObject } from "../core/json.js";
import { tag } from "../parts/blocks.js";
import { badge, total } from "../parts/states.js";
import { toast } from "../parts/toast.js";
import { openForm } from "./dialog.js";
import { checkbox, input, row, select, textArea } from "./fields.js";
import { previewOf } from "./preview.js";

const DAY = 86_400_000;
const REDO = [
  ["none", "Leave them"],
  ["failed", "Run failed ones again"],
  ["all", "Run all again"],
];

export async function backfillForm(dag) {
  const outline = await get(dagPath(dag, "graph")).catch((error) => toast(error.message));
  if (!outline) return;
  const { timezone } = outline;
  // The server reads a time that names no zone in the DAG's.
  const today = Date.parse(dateTimeIn(timezone, Date.now()).slice(0, 10));
  const moment = (name, label, daysAgo, time) => {
    const mayHaveNoDates = dag.partitions && dag.partitions !== "cron";
    const value = mayHaveNoDates ? "" : `${new Date(today - daysAgo * DAY).toISOString().slice(0, 10)}T${time}`;
    return input(name, `${label} (${timezone})`, { type: "datetime-local", step: 1, value, required: !dag.partitions });
  };
  const send = ({ since, until, partition_keys, ...values }, options) =>
    post(dagPath(dag, "backfills"), {
      ...values,
      ...(partition_keys?.trim() ? { partition_keys: partition_keys.trim().split(/\s*\n\s*/) } : { since, until }),
      max_active_runs: Number(values.max_active_runs),
      conf: parseObject("conf", values.conf),
      ...options,
    });
  openForm({
    title: `Backfill ${dag.dag_id}`,
    about: `One run for each ${dag.partitions ? "partition" : "logical date"} in the span, both ends included.`,
    verb: "Start the backfill",
    fields: [
      row(moment("since", "From", 7, "00:00:00"), moment("until", "To", 1, "23:59:59")),
      dag.partitions && textArea("partition_keys", "Or these partitions", { rows: 2, placeholder: "One key a line" }),
      row(
        select("redo", "Dates that have a run", REDO),
        input("max_active_runs", "Runs at once", { type: "number", min: 1, value: "16", required: true }),
      ),
      textArea("conf", "Conf", { rows: 1, placeholder: "A JSON object" }),
      row(
        checkbox("reverse", "Newest first"),
        !dag.partitions && checkbox("cascade", "Also the DAGs that wait for it"),
      ),
    ],
    async preview(values) {
      const isChosen = (values.since && values.until) || values.partition_keys?.trim();
      if (!isChosen) return previewOf(`Give both ends of the span${dag.partitions ? ", or keys" : ""}.`, []);
      return plan(await send(values, { dry_run: true }), timezone);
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

function plan({ counts, dates, downstream, revision }, timezone) {
  const own = previewOf(
    describe(counts),
    dates,
    (date) => [date.partition_key ?? dateTimeIn(timezone, date.logical_date), tag(words(date.action))],
    total(counts),
  );
  const others = downstream.map((other) => h("p", `Also ${other.dag_id}. ${other.refusal ?? describe(other.counts)}`));
  return { ...own, content: [own.content, others], revision };
}

const unfinished = (runs) => (runs.running ?? 0) + (runs.queued ?? 0);

export function cancelBackfillForm(backfill) {
  const kind = backfill.dag_id ? "backfill" : "repair";
  openForm({
    title: `Cancel ${kind} ${backfill.id}`,
    about: backfill.dag_id || "The runs that it has not come to keep their results, and stay stale.",
    verb: `Cancel the ${kind}`,
    isDangerous: true,
    async preview() {
      const runsIn = (state) => get("runs", { backfill_id: backfill.id, state });
      const [{ runs, revision, downstream }, ...pages] = await Promise.all([
        get(path("backfills", backfill.id)),
        runsIn("running"),
        runsIn("queued"),
      ]);
      const count = unfinished(runs);
      const items = pages.flatMap((page) => page.items);
      const preview = previewOf(
        `${plural(count, "unfinished run")} will be cancelled.`,
        items,
        (run) => [run.run_id, badge(run.state)],
        count,
      );
      const others = count ? await Promise.all(downstream.map((id) => get(path("backfills", id)))) : [];
      const also = ({ dag_id, runs }) =>
        unfinished(runs) > 0 &&
        h("p", `Also ${plural(unfinished(runs), "run")} of ${dag_id}, whose backfill waits for this one.`);
      return { ...preview, content: [preview.content, others.map(also)], revision };
    },
    submit: (_, { revision }) =>
      post(path("backfills", backfill.id, "cancel"), { revision }).then(() => `The ${kind} is cancelled.`),
  });
}
