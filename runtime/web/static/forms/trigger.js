// The form that starts a run.

import { dagPath, go, runPath } from "../core/address.js";
import { get, post, randomId } from "../core/api.js";
import { h } from "../core/dom.js";
import { fromInput } from "../core/format.js";
import { FieldError, parseObject, pretty } from "../core/json.js";
import { notice } from "../parts/blocks.js";
import { toast } from "../parts/toast.js";
import { openForm } from "./dialog.js";
import { input, momentInput, row, textArea } from "./fields.js";
import { isMasked } from "./manage.js";
import { paramFields } from "./params.js";

const newRunId = () => `manual__${new Date().toISOString().slice(0, 19)}+00:00_${randomId()}`;

function joined(params, more) {
  const twice = Object.keys(more ?? {}).filter((key) => Object.hasOwn(params, key));
  if (twice.length) throw new FieldError({ conf: `Also given in a field above: ${twice.join(", ")}. Give each once.` });
  return { ...params, ...more };
}

/** `dag` may be a run, whose conf and key the form then starts from. */
export async function triggerForm(dag) {
  const reads = [get(dagPath(dag, "params")), dag.run_id ? get(runPath(dag, "conf")) : { conf: {} }];
  const answers = await Promise.all(reads).catch((error) => toast(error.message));
  if (!answers) return;
  const [schema, { conf: earlier }] = answers;
  // The API masks secrets, and a mask must not be sent back as the value.
  const masked = Object.keys(earlier).filter((key) => isMasked(earlier[key]));
  const usable = Object.entries(earlier).filter(([key]) => !masked.includes(key));
  const others = usable.filter(([key]) => !Object.hasOwn(schema.properties, key));
  const params = paramFields(schema, Object.fromEntries(usable));
  const conf = others.length ? pretty(Object.fromEntries(others)) : "";
  let madeId;
  openForm({
    title: `Trigger ${dag.dag_id}`,
    about: dag.paused ? "The DAG is paused, but a run that you trigger still runs." : dag.description,
    verb: "Trigger",
    fields: [
      masked.length > 0 &&
        notice("warning", `Secrets are not copied, nor what JSON cannot hold. Enter again: ${masked.join(", ")}.`),
      (dag.partitions || dag.partition_key) &&
        input("partition_key", "Partition", { value: dag.partition_key, hint: "The key that the run is for." }),
      params.fields,
      h(
        "details",
        { open: !params.fields.length || others.length > 0 || Boolean(dag.key) },
        h("summary", "Run options"),
        row(
          input("run_id", "Run id", { placeholder: "Made for you" }),
          momentInput("logical_date", "Logical date", { hint: "If empty, when it is due." }),
        ),
        row(
          input("run_key", "Key", { value: dag.key, hint: "Whom or what it is for. Keys take turns." }),
          momentInput("run_after", "Start at", { hint: "If empty, at once." }),
          input("debounce", "Debounce", {
            type: "number",
            min: 0,
            step: "any",
            hint: "Seconds. Joins triggers of one key.",
          }),
        ),
        textArea("conf", params.fields.length ? "More conf" : "Conf", { value: conf, placeholder: "A JSON object" }),
      ),
    ],
    async submit(values) {
      madeId ??= newRunId();
      const typedId = values.run_id.trim();
      const run = await params.send(values, (given) =>
        post(dagPath(dag, "runs"), {
          conf: joined(given, parseObject("conf", values.conf)),
          run_id: typedId || madeId,
          exist_ok: !typedId,
          logical_date: fromInput(values.logical_date) ?? undefined,
          key: values.run_key.trim() || undefined,
          partition_key: values.partition_key?.trim() || undefined,
          run_after: fromInput(values.run_after) ?? undefined,
          debounce: values.debounce === "" ? undefined : Number(values.debounce),
        }),
      );
      go(runPath(run));
    },
  });
}
