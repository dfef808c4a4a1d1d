// Labelled inputs for forms.

import { h } from "../core/dom.js";
import { toInput, zoneName } from "../core/format.js";
import { options } from "../parts/controls.js";

let made = 0;

function field(tag, name, label, { hint, ...props } = {}, ...children) {
  const id = `field-${++made}`;
  const about = hint ? `${id}-hint` : null;
  return h(
    "div.field",
    h("label", { for: id, class: props.required && "required" }, label),
    h(tag, { id, name, "aria-describedby": about, autocomplete: "off", ...props }, children),
    hint && h("div.sub", { id: about }, hint),
  );
}

export const input = (name, label, props) => field("input", name, label, props);

export const textArea = (name, label, props) =>
  field("textarea", name, label, { rows: 3, spellcheck: "false", ...props });

export const select = (name, label, choices, props) => field("select", name, label, props, options(choices));

export function momentInput(name, label, { value, ...props } = {}) {
  const fixed = { type: "datetime-local", step: 1, value: value ? toInput(value) : "" };
  return input(name, `${label} (${zoneName()})`, { ...fixed, ...props });
}

export const checkbox = (name, label, checked = false, hint = null) =>
  h("div.field", h("label.check", h("input", { type: "checkbox", name, checked }), label), hint && h("div.sub", hint));

export const row = (...fields) => h("div.field-row", fields);
