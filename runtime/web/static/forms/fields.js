// Labelled inputs for forms, what is typed into them, and the remarks beside them.

import { h } from "../core/dom.js";
import { toInput, zoneName } from "../core/format.js";
import { options } from "../parts/controls.js";

let made = 0;

const remark = (name, props) => h("div.remark", { "data-of": name, ...props });

function field(tag, name, label, { hint, ...props } = {}, ...children) {
  const id = `field-${++made}`;
  const about = `${id}-remark${hint ? ` ${id}-hint` : ""}`;
  return h(
    "div.field",
    h("label", { for: id, class: props.required && "required" }, label),
    h(tag, { id, name, "aria-describedby": about, autocomplete: "off", ...props }, children),
    remark(name, { id: `${id}-remark` }),
    hint && h("div.sub", { id: `${id}-hint` }, hint),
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
  h(
    "div.field",
    h("label.check", h("input", { type: "checkbox", name, checked }), label),
    remark(name),
    hint && h("div.sub", hint),
  );

export const row = (...fields) => h("div.field-row", fields);

/** Radio buttons or, if `multiple`, checkboxes. The value of each is under `name-id`, by default its place. */
export function choices(name, label, texts, { multiple, ticked = [], idOf = (_, place) => place }) {
  const choice = (text, place) => {
    const props = { type: multiple ? "checkbox" : "radio", name, "data-name": `${name}-${idOf(text, place)}` };
    return h("label.check", h("input", { ...props, checked: ticked.includes(text) }), text);
  };
  return h("fieldset.field", h("legend", label), texts.map(choice), remark(name));
}

const inputsOf = (form) => [...form.querySelectorAll("[name]")].map((each) => [each.dataset.name ?? each.name, each]);
const propertyOf = (control) => (["checkbox", "radio"].includes(control.type) ? "checked" : "value");

export const valuesOf = (form) =>
  Object.fromEntries(inputsOf(form).map(([name, control]) => [name, control[propertyOf(control)]]));

export function setValues(form, values) {
  for (const [name, control] of inputsOf(form)) if (name in values) control[propertyOf(control)] = values[name];
}

/** Puts each remark beside its field, in place of earlier ones. True if there were some, and all found theirs. */
export function markFields(form, remarks = {}, { isWrong = true } = {}) {
  const marked = [];
  for (const slot of form.querySelectorAll(".remark")) {
    const text = remarks[slot.dataset.of];
    const control = slot.parentNode.querySelector("[name]");
    slot.textContent = text ?? "";
    slot.classList.toggle("wrong", isWrong);
    control.ariaInvalid = text && isWrong ? "true" : null;
    if (text) marked.push(slot.parentNode);
  }
  for (const each of marked) each.closest("details")?.setAttribute("open", "");
  marked[0]?.scrollIntoView({ block: "nearest" });
  return marked.length > 0 && marked.length === Object.keys(remarks).length;
}
