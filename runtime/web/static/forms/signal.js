// Sending the signal that a task waits for, and replacing one that was wrong.

import { get, post } from "../core/api.js";
import { plural } from "../core/format.js";
import { parseField, pretty } from "../core/json.js";
import { openForm } from "./dialog.js";
import { textArea } from "./fields.js";
import { ABSENT, isMasked } from "./manage.js";

export const signalForm = ({ signal: name, dag_id, run_id }) => openForm(formOf({ name, dag_id, run_id }));

export const replaceSignalForm = (signal) => openForm(formOf(signal));

function formOf({ name, dag_id, run_id, payload = null, actor, revision = ABSENT }) {
  const isSent = revision !== ABSENT;
  const isSecret = isMasked(payload);
  const hint = `${actor} sent it. A task that has read it gets the new one only if you clear the task.`;
  return {
    title: `${isSent ? "Replace" : "Send"} the signal ${name}`,
    about: dag_id ? `To ${dag_id} · ${run_id}` : "To all runs",
    verb: isSent ? "Replace" : "Send",
    fields: textArea("payload", "Payload", {
      value: payload === null || isSecret ? "" : pretty(payload),
      placeholder: isSecret ? "It holds a secret. Enter all of the new one." : "JSON, or nothing",
      required: isSecret,
      hint: isSent && hint,
    }),
    async reload() {
      const { items } = await get("signals", { name, limit: 10_000 });
      const sent = items.find((signal) => signal.dag_id === dag_id && signal.run_id === run_id);
      return formOf(sent ?? { name, dag_id, run_id });
    },
    async submit(values) {
      const payload = parseField("payload", values.payload.trim() || "null");
      const { woken } = await post("signals", { name, payload, dag_id, run_id, revision });
      if (woken === null) return "The signal is stored. No scheduler is running.";
      return woken ? `The signal woke ${plural(woken, "task")}.` : "The signal is stored, but no task waits for it.";
    },
  };
}
