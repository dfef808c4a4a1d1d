// Deciding an approval, and sending the signal that a task waits for.

import { taskPath } from "../core/address.js";
import { post } from "../core/api.js";
import { h } from "../core/dom.js";
import { instanceName } from "../core/format.js";
import { parseField } from "../core/json.js";
import { action } from "../parts/controls.js";
import { markdown } from "../parts/markdown.js";
import { openForm } from "./dialog.js";
import { textArea } from "./fields.js";

export const decisionButtons = (wait) =>
  h(
    "div.actions",
    action("Reject", () => decisionForm(wait, false)),
    action("Approve", () => decisionForm(wait, true), { kind: "primary" }),
  );

function decisionForm(wait, approved) {
  openForm({
    title: wait.subject,
    about: `${wait.dag_id} · ${wait.run_id} · ${instanceName(wait)}`,
    verb: approved ? "Approve" : "Reject",
    isDangerous: !approved,
    fields: [wait.body && markdown(wait.body), textArea("comment", "Comment", { rows: 2 })],
    async submit({ comment }) {
      await post(taskPath(wait, "approval"), { approved, comment, map_index: wait.map_index });
      return approved ? "Approved." : "Rejected.";
    },
  });
}

export function signalForm({ signal: name, dag_id, run_id }) {
  openForm({
    title: `Send the signal ${name}`,
    about: `To ${dag_id} · ${run_id}`,
    verb: "Send",
    fields: textArea("payload", "Payload", { placeholder: "JSON, or nothing" }),
    async submit(values) {
      const payload = parseField("The payload", values.payload.trim() || "null");
      await post("signals", { name, payload, dag_id, run_id });
      return "The signal is sent.";
    },
  });
}
