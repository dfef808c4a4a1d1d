// The form for a variable. It sends only what was edited, so the rest stays as it is stored.

import { path } from "../core/address.js";
import { get, put } from "../core/api.js";
import { checkbox, input, textArea } from "./fields.js";
import { ABSENT, editedTexts } from "./manage.js";
import { chosenOwner, ownerField } from "./owner.js";

const addressOf = (key) => path("variables", key);

export const VARIABLE = {
  noun: "variable",
  consequence: "Tasks will no longer find it. In place of a project's own, they get any shared one of that name.",
  nameOf: (variable) => variable.key,
  addressOf,
  isNamedByProject: true,
  load: (key, query) => get(addressOf(key), query),
  form,
};

function valueField({ value, is_masked } = {}) {
  if (is_masked && value === "***")
    return textArea("value", "Value", { placeholder: "Leave empty to keep the secret" });
  const hint = /^\s*[{[]/.test(value) ? "A secret that you leave as *** stays." : "To change it, enter all of it.";
  return textArea("value", "Value", { value, hint: is_masked && hint });
}

function form(variable) {
  return {
    fields: [
      !variable && input("key", "Key", { required: true, pattern: ".*\\S.*" }),
      !variable && ownerField(),
      valueField(variable),
      checkbox("is_secret", "Secret", variable?.is_secret, "Its value is masked here and in logs, whatever its key."),
      textArea("description", "Description", { rows: 2, value: variable?.description }),
    ],
    async submit(values, { edited }) {
      const key = variable?.key ?? values.key.trim();
      await put(addressOf(key), {
        ...editedTexts(edited, ["description"]),
        value: variable ? edited.value : values.value,
        is_secret: values.is_secret,
        project: variable ? variable.project : chosenOwner(values),
        revision: variable?.revision ?? ABSENT,
      });
      return `Saved ${key}.`;
    },
  };
}
