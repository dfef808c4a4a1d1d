// Calls to the REST API.

import { withQuery } from "./address.js";
import { parse } from "./json.js";

export class ApiError extends Error {
  constructor(status, message, { asksForToken = false, fields = {} } = {}) {
    super(message);
    Object.assign(this, { status, asksForToken, fields });
  }

  /** What the request was to act on is no longer as it was shown. */
  get isChanged() {
    return this.status === 412;
  }

  /** The server is away or in trouble, so the same request may succeed later. */
  get isPassing() {
    return this.status === 0 || this.status >= 500;
  }
}

/** The API points to the command that lists things, which the pages list themselves. */
const withoutCommands = (message) => message.replace(/ See `runtime [^`]*`\.$/, "");

async function call(method, address, body) {
  const headers = body ? { "content-type": "application/json" } : {};
  let response, text;
  try {
    response = await fetch(`api/v1/${address}`, { method, headers, body: JSON.stringify(body) });
    text = await response.text();
  } catch {
    throw new ApiError(0, "The server cannot be reached.");
  }
  if (response.ok) return text ? parse(text) : null;
  // A proxy in between may answer in a form of its own.
  const isJson = response.headers.get("content-type")?.startsWith("application/json");
  const problem = isJson ? parse(text).error : null;
  const message = problem?.message || `The server answered ${response.status}.`;
  const asksForToken = response.headers.has("www-authenticate");
  throw new ApiError(response.status, withoutCommands(message), { asksForToken, fields: problem?.fields });
}

export const get = (address, query) => call("GET", withQuery(address, query));
export const post = (address, body = {}) => call("POST", address, body);
export const put = (address, body) => call("PUT", address, body);
export const remove = (address) => call("DELETE", address);

/** An id made in the page, so that pressing again after a lost answer asks for the same thing. */
export const randomId = () =>
  [...crypto.getRandomValues(new Uint8Array(6))].map((byte) => byte.toString(16).padStart(2, "0")).join("");
