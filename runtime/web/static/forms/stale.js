// Starting a repair of what is stale.

import { go } from "../core/address.js";
import { post } from "../core/api.js";
import { h } from "../core/dom.js";
import { plural } from "../core/format.js";
import { openForm } from "./dialog.js";
import { input } from "./fields.js";
import { previewOf } from "./preview.js";

const NAMED = 3;

const nameOf = (run) => `${run.dag_id} · ${run.partition_key ?? run.run_id}`;

/** `target` is a DAG, a task or an asset's URI, as for lineage. With none, it is all that is stale. */
export function repairForm(target, run_id) {
  const send = (values, options) =>
    post("lineage/repair", { target, run_id, max_active_runs: Number(values.max_active_runs), ...options });
  openForm({
    title: `Repair ${run_id ?? target ?? "all that is stale"}`,
    about: "Each stale run is run again once, after the stale runs that it was built from.",
    verb: "Start the repair",
    fields: [
      input("max_active_runs", "Runs of a DAG at once", { type: "number", min: 1, value: "16", required: true }),
    ],
    preview: async (values) => plan(await send(values, { dry_run: true })),
    async submit(values, { revision }) {
      await send(values, { revision });
      go("backfills");
      return "The repair has started.";
    },
  });
}

function plan({ runs, left, revision }) {
  const nothing = left.length ? "Nothing can be repaired now." : "Nothing is stale.";
  const own = previewOf(runs.length ? `${plural(runs.length, "run")} will be run again.` : nothing, runs, (run) => [
    nameOf(run),
    h("span.sub", { title: run.reasons.join(" ") }, plural(run.tasks.length, "task")),
  ]);
  const why = (run) => h("p", `${nameOf(run)} is left out. ${run.repair_id ? "Another repair has it." : run.blocked}`);
  const more = left.length > NAMED && h("p.sub", `and ${plural(left.length - NAMED, "other")}`);
  return { ...own, content: [own.content, left.slice(0, NAMED).map(why), more], revision };
}
