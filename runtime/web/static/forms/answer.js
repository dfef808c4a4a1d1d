// Answering a task's `durable.receive`. The answer is for the call that was shown, and no later one.

import { taskPath } from "../core/address.js";
import { get, post } from "../core/api.js";
import { h } from "../core/dom.js";
import { instanceName } from "../core/format.js";
import { parseField } from "../core/json.js";
import { jsonBlock } from "../parts/blocks.js";
import { action } from "../parts/controls.js";
import { toast } from "../parts/toast.js";
import { openForm } from "./dialog.js";
import { select, textArea } from "./fields.js";

const FORMS = [
  ["guess", "JSON if it reads as JSON, or else text"],
  ["text", "Text"],
  ["json", "JSON"],
];

function payloadOf({ payload, form }) {
  try {
    return form === "text" ? payload : parseField("payload", payload);
  } catch (error) {
    // Broken JSON is a slip, and as text it would be true to the task.
    if (form === "json" || /^\s*[[{]/.test(payload)) throw error;
    return payload;
  }
}

/** `call` has the signal's name, the call's revision, and what the task last emitted. */
export const answerButton = (task, call) =>
  action("Answer…", () => openForm(formOf(task, call)), { on: task, kind: "primary" });

/** For a row of a listing, which knows only the names. The question is fetched at the press. */
export function answerButtons(wait) {
  const label = (name) => (wait.receives.length > 1 ? `Answer ${name}…` : "Answer…");
  const open = (name) => presentForm(wait, name).then(openForm, (error) => toast(error.message));
  return h(
    "div.actions",
    wait.receives.map((name) => action(label(name), () => open(name), { on: wait, kind: "primary" })),
  );
}

async function presentForm(task, name) {
  const asked = await get(taskPath(task, "questions"), { map_index: task.map_index });
  const call = asked.find((each) => each.name === name);
  if (!call) throw new Error(`The task no longer waits for ${name}. Nothing was sent.`);
  return formOf(task, call);
}

export const shownPrompt = ({ prompt }) => (typeof prompt === "string" ? h("p.wrap", prompt) : jsonBlock(prompt));

function formOf(task, call) {
  const { name, revision } = call;
  const { map_index } = task;
  return {
    title: `Answer ${name}`,
    about: `${task.dag_id} · ${task.run_id} · ${instanceName(task)}`,
    verb: "Send the answer",
    startsAfresh: true,
    fields: [
      call.prompt !== null && shownPrompt(call),
      textArea("payload", "Answer", { rows: 3 }),
      select("form", "Send it as", FORMS, { value: "guess" }),
    ],
    reload: () => presentForm(task, name),
    async submit(values) {
      await post(taskPath(task, "answer"), { payload: payloadOf(values), map_index, revision });
      return "The answer is sent.";
    },
  };
}
