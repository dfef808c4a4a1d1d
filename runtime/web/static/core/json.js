// JSON that keeps a number as it was written. JavaScript would round a long one, and turn 2.0 into 2.

/** The fields of the API's answers that hold users' own values. Elsewhere a number is to compute with. */
const USER_VALUES = new Set(["conf", "value", "payload", "extra", "default", "enum", "const"]);

function keepSpelling(_, value, context) {
  const isAltered = typeof value === "number" && context && String(value) !== context.source;
  return isAltered ? JSON.rawJSON(context.source) : value;
}

export const isSpelled = (value) => JSON.isRawJSON?.(value) ?? false;

export const numberOf = (value) => (isSpelled(value) ? Number(value.rawJSON) : value);

function withPlainNumbers(value) {
  if (isSpelled(value)) return /^-?\d+$/.test(value.rawJSON) ? value : numberOf(value);
  for (const key of value && typeof value === "object" ? Object.keys(value) : []) {
    if (!USER_VALUES.has(key)) value[key] = withPlainNumbers(value[key]);
  }
  return value;
}

/** Reads an answer of the API. */
export const parse = (text) =>
  /\d{16}|[:,[]-?\d+\.0\b|[:,[]-?[\d.]+e\d/.test(text)
    ? withPlainNumbers(JSON.parse(text, keepSpelling))
    : JSON.parse(text);

export const pretty = (value) => JSON.stringify(value, null, 2);

/** What is wrong with what someone typed, by the name of each field. */
export class FieldError extends Error {
  constructor(fields) {
    super(Object.values(fields).join(" "));
    this.fields = fields;
  }
}

/** Reads what someone typed into the field with this name. */
export function parseField(name, text) {
  try {
    return JSON.parse(text, keepSpelling);
  } catch (error) {
    throw new FieldError({ [name]: `This is not valid JSON: ${error.message}` });
  }
}

export function parseObject(name, text) {
  const value = parseField(name, text.trim() || "{}");
  if (value?.constructor !== Object) throw new FieldError({ [name]: 'This must be a JSON object: {"a": 1}.' });
  return value;
}
