// Turns the JSON Schema of a DAG's Params into inputs, and their values back into a conf.

import { h } from "../core/dom.js";
import { parseField, pretty } from "../core/json.js";
import { checkbox, input, select, textArea } from "./fields.js";

const INPUT_TYPES = { date: "date", email: "email" };

/**
 * Gives the fields, and `read(values)` for the conf. A param that is left at its default stays out
 * of the conf, so the DAG's own value is used with its exact type.
 */
export function paramFields(schema, conf) {
  const params = Object.entries(schema.properties).map(([key, param], place) => {
    const isGiven = Object.hasOwn(conf, key) && !param.writeOnly;
    const required = schema.required.includes(key);
    const editor = editorFor(`param-${place}`, key, param, isGiven ? conf[key] : param.default, required);
    return { key, section: param.section, isSent: isGiven || required, ...editor };
  });
  const fields = params.map(({ section, field }, place) => [
    section && section !== params[place - 1]?.section && h("h3", section),
    field,
  ]);
  const read = (values) => {
    const sent = params.filter(({ name, shown, isSent }) => isSent || values[name] !== shown);
    return Object.fromEntries(sent.map(({ key, name, decode }) => [key, decode(values[name])]));
  };
  return { fields, read };
}

function typeOf(param, value) {
  const types = [param.type ?? []].flat().filter((type) => type !== "null");
  if (types.length) return types.length === 1 ? types[0] : "any";
  return value === undefined || param.writeOnly ? "string" : typeof value;
}

function editorFor(name, key, param, value, required) {
  const label = param.title ?? key;
  const hint = param.description ?? param.description_md;
  const type = typeOf(param, value);
  const isNullable = [param.type].flat().includes("null");
  const choices = param.enum ?? (type === "boolean" && isNullable ? [null, true, false] : null);
  const common = { hint, required: required && !isNullable, readonly: "const" in param };
  const editor = (shown, decode, make, props) => ({
    name,
    shown,
    decode,
    field: make(name, label, { ...common, value: shown, ...props }),
  });

  if (choices) return { name, ...choiceEditor(name, label, choices, param, value, common) };
  if (type === "boolean") {
    const shown = value === true;
    return { name, shown, decode: Boolean, field: checkbox(name, label, shown, hint) };
  }
  if (type === "string") {
    const decode = (text) => (text === "" && isNullable ? null : text);
    // An input would drop the line breaks, and a textarea gives each back as "\n".
    const shown = String(value ?? "").replace(/\r\n?/g, "\n");
    const isLong = param.format === "multiline" || shown.includes("\n");
    return editor(shown, decode, isLong ? textArea : input, isLong ? {} : textProps(param));
  }
  const shown = value == null ? "" : pretty(value);
  if (type === "integer" || type === "number") {
    const decode = (text) => (text === "" ? null : parseNumber(label, text));
    const step = type === "integer" ? 1 : "any";
    return editor(shown, decode, input, { type: "number", step, min: param.minimum, max: param.maximum });
  }
  const decode = (text) => (text.trim() ? parseField(label, text) : null);
  return editor(shown, decode, textArea, { placeholder: "JSON", rows: Math.min(shown.split("\n").length + 1, 8) });
}

// A number input also takes ".5" and "007", which JSON does not.
const parseNumber = (label, text) => (/^-?[1-9]\d*$/.test(text) ? parseField(label, text) : Number(text));

function textProps(param) {
  if (param.writeOnly) {
    return { type: "password", placeholder: "Leave empty to keep the default", autocomplete: "new-password" };
  }
  const placeholder = param.format === "date-time" ? "2030-01-31T09:00:00+00:00" : param.examples?.[0];
  return { type: INPUT_TYPES[param.format] ?? "text", placeholder, minlength: param.minLength };
}

function choiceEditor(name, label, choices, param, value, { hint, required }) {
  const text = (choice) => (typeof choice === "string" ? choice : JSON.stringify(choice));
  const listed = choices.map((choice, place) => [place, param.values_display?.[text(choice)] ?? text(choice)]);
  const chosen = choices.findIndex((choice) => pretty(choice) === pretty(value));
  const shown = chosen < 0 ? "" : String(chosen);
  const all = chosen < 0 ? [["", "Choose…"], ...listed] : listed;
  const field = select(name, label, all, { hint, required, value: shown });
  return { shown, decode: (place) => choices[place] ?? null, field };
}
