// JSON that keeps whole numbers of any size, which a JavaScript number would round.

function keepDigits(_, value, context) {
  const isRounded = typeof value === "number" && !Number.isSafeInteger(value);
  return isRounded && /^-?\d+$/.test(context?.source) ? JSON.rawJSON(context.source) : value;
}

export const parse = (text) => JSON.parse(text, /\d{16}/.test(text) ? keepDigits : undefined);

export const pretty = (value) => JSON.stringify(value, null, 2);

/** Reads what someone typed into the field with this label. */
export function parseField(label, text) {
  try {
    return parse(text);
  } catch (error) {
    throw new Error(`${label} is not valid JSON: ${error.message}`);
  }
}

export function parseObject(label, text) {
  const value = parseField(label, text.trim() || "{}");
  if (value?.constructor !== Object) throw new Error(`${label} must be a JSON object: {"a": 1}.`);
  return value;
}
