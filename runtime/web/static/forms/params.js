// Turns the JSON Schema of a DAG's Params into inputs, and their values back into a conf.

import { h } from "../core/dom.js";
import { FieldError, isSpelled, numberOf, parseField, pretty } from "../core/json.js";
import { checkbox, input, select, textArea } from "./fields.js";

const INPUT_TYPES = { date: "date", email: "email" };

/**
 * Gives the fields, and `send(values, request)`, which calls `request` with the conf and turns a
 * refusal of params into one of their fields. A param that is left at its default stays out of the
 * conf, so the DAG's own value is used with its exact type.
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
  async function send(values, request) {
    const given = read(params, values);
    try {
      return await request(given);
    } catch (error) {
      const fieldOf = ([key, text]) => [params.find((param) => param.key === key)?.name ?? key, text];
      if (error.status) error.fields = Object.fromEntries(Object.entries(error.fields).map(fieldOf));
      throw error;
    }
  }
  return { fields, send };
}

function read(params, values) {
  const [given, problems] = [[], {}];
  for (const { key, name, shown, isSent, decode } of params) {
    try {
      if (isSent || values[name] !== shown) given.push([key, decode(values[name])]);
    } catch (error) {
      problems[name] = error.message;
    }
  }
  if (Object.keys(problems).length) throw new FieldError(problems);
  return Object.fromEntries(given);
}

function typeOf(param, value) {
  const types = [param.type ?? param["x-kind"] ?? []].flat().filter((type) => type !== "null");
  if (types.length) return types.length === 1 ? types[0] : "any";
  if (!param.writeOnly && value === undefined && (param.anyOf || param.oneOf)) return "any";
  if (value === undefined || param.writeOnly) return "string";
  if (value === null) return "any";
  return isSpelled(value) ? "number" : typeof value;
}

function editorFor(name, key, param, value, required) {
  const label = param.title ?? key;
  const hint = param.description ?? param.description_md;
  const type = typeOf(param, value);
  const isNullable = [param.type].flat().includes("null");
  // A checkbox cannot show that it has no value.
  const isOpen = isNullable || (value === undefined && !required);
  const choices = param.enum ?? (type === "boolean" && isOpen ? [...(isNullable ? [null] : []), true, false] : null);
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
    const decode = (text) => (text.trim() ? parseNumber(name, text.trim(), type) : null);
    if (param.writeOnly) return editor(shown, decode, input, textProps(param));
    const [min, max] = [param.minimum, param.maximum].map(numberOf);
    return editor(shown, decode, input, { type: "number", step: type === "integer" ? 1 : "any", min, max });
  }
  const rows = Math.min(shown.split("\n").length + 1, 8);
  const [parse, placeholder] = type === "any" ? [parseAny, "Text, or JSON"] : [parseField, "JSON"];
  return editor(shown, (text) => (text.trim() ? parse(name, text) : null), textArea, { placeholder, rows });
}

// A number input also takes ".5" and "007", which JSON does not.
function parseNumber(name, text, type) {
  const digits = text.replace(/^(-?)0*(?=\d)/, "$1").replace(/^(-?)\./, "$10.");
  if (!/^-?\d+(\.\d+)?(e[-+]?\d+)?$/i.test(digits)) throw new FieldError({ [name]: "This is not a number." });
  const number = parseField(name, digits);
  return type === "integer" && /[.e]/i.test(digits) ? numberOf(number) : number;
}

/** What begins as an object or a list must be one, or a slip in it would be taken for text. */
function parseAny(name, text) {
  try {
    return parseField(name, text);
  } catch (error) {
    if (/^\s*[{[]/.test(text)) throw error;
    return text;
  }
}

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
  const chosen = choices.findIndex((choice) => pretty(numberOf(choice)) === pretty(numberOf(value)));
  const shown = chosen < 0 ? "" : String(chosen);
  const all = chosen < 0 ? [["", "Choose…"], ...listed] : listed;
  const field = select(name, label, all, { hint, required, value: shown });
  return { shown, decode: (place) => choices[place] ?? null, field };
}
