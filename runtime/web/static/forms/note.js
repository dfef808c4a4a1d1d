// The note of a run or a task instance: how it is shown, written, changed and removed.

import { runPath, taskPath } from "../core/address.js";
import { get, put } from "../core/api.js";
import { h } from "../core/dom.js";
import { instanceName } from "../core/format.js";
import { ago, notice } from "../parts/blocks.js";
import { action } from "../parts/controls.js";
import { openForm } from "./dialog.js";
import { textArea } from "./fields.js";

const LONGEST = 1000;

const nameOf = (target) => (target.task_id ? instanceName(target) : "this run");
const kindOf = (target) => (target.task_id ? "task" : "run");

export const noteField = (name, props) => textArea(name, "Note", { maxlength: LONGEST, spellcheck: null, ...props });

export const noteNotice = ({ user_note: note }) =>
  note && notice("note", h("div.note-text", note.text), h("div.sub", note.author && `${note.author} · `, ago(note.at)));

export const noteCell = ({ user_note: note }) =>
  note && h("span.clip", { title: [note.text, note.author].filter(Boolean).join("\n– ") }, note.text);

export const noteButton = (target) =>
  action("Note", () => openForm(noteForm(target)), { name: `Note on the ${kindOf(target)}` });

function noteForm(target) {
  const { user_note: note, task_id, map_index } = target;
  const path = task_id ? taskPath : runPath;
  const instance = task_id ? { map_index } : {};
  return {
    title: `Note on ${nameOf(target)}`,
    about: `${target.dag_id} · ${target.run_id}`,
    verb: "Save",
    fields: noteField("text", { value: note?.text ?? "", rows: 5, hint: note && "Empty it to remove the note." }),
    reload: async () => noteForm({ ...target, ...(await get(path(target), instance)) }),
    async submit({ text }) {
      const saved = await put(path(target, "note"), { ...instance, text, revision: note?.revision ?? "" });
      return saved ? "Saved the note." : note && "Removed the note.";
    },
  };
}
