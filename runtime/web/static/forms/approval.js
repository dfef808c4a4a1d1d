// Answering a task that asks a person: with a yes or no, or with its options and fields.

import { taskPath } from "../core/address.js";
import { get, post } from "../core/api.js";
import { h } from "../core/dom.js";
import { instanceName } from "../core/format.js";
import { FieldError } from "../core/json.js";
import { action } from "../parts/controls.js";
import { markdown } from "../parts/markdown.js";
import { openForm } from "./dialog.js";
import { choices, textArea } from "./fields.js";
import { paramFields } from "./params.js";

const isYesOrNo = ({ options, multiple }) => !multiple && options.join("\n") === "Approve\nReject";

export function whoMayAnswer({ assigned, assigned_groups }) {
  const names = [...assigned, ...assigned_groups.map((name) => `the group ${name}`)];
  return names.length > 0 && h("div.sub.wrap", `Only ${names.join(" or ")} may answer.`);
}

export function decisionButtons(wait) {
  const button = (label, verdict, kind) => action(label, () => openForm(formOf(wait, verdict)), { on: wait, kind });
  if (!isYesOrNo(wait.question)) return h("div.actions", button("Answer…", null, "primary"));
  return h("div.actions", button("Reject", "Reject"), button("Approve", "Approve", "primary"));
}

/** `verdict` is the option that the pressed button stands for, if it stands for one. */
function formOf(wait, verdict) {
  const { options, defaults, multiple, params: schema, revision } = wait.question;
  const params = paramFields(schema, {});
  const ticked = options.length === 1 ? options : defaults;
  return {
    title: wait.subject,
    about: `${wait.dag_id} · ${wait.run_id} · ${instanceName(wait)}`,
    verb: verdict ?? "Send the answer",
    isDangerous: verdict === "Reject",
    startsAfresh: true,
    fields: [
      wait.body && markdown(wait.body),
      whoMayAnswer(wait.question),
      !verdict && choices("options", multiple ? "Choose any" : "Choose one", options, { multiple, ticked }),
      params.fields,
      textArea("comment", "Comment", { rows: 2 }),
    ],
    async reload() {
      const now = await get(taskPath(wait, "approval"), { map_index: wait.map_index });
      return formOf(now, isYesOrNo(now.question) ? verdict : null);
    },
    async submit(values) {
      const chosen = verdict ? [verdict] : options.filter((_, place) => values[`options-${place}`]);
      if (!chosen.length) throw new FieldError({ options: "Choose an option." });
      const answer = { options: chosen, comment: values.comment, map_index: wait.map_index, revision };
      await params.send(values, (given) => post(taskPath(wait, "approval"), { ...answer, params: given }));
      return { Approve: "Approved.", Reject: "Rejected." }[verdict] ?? `Answered ${chosen.join(", ")}.`;
    },
  };
}
