// Addresses of pages and API routes. All are relative to <base>, which holds the mount prefix.

import { rememberScroll } from "./scroll.js";

const BASE = new URL(document.baseURI).pathname;

// A browser would resolve the ids "." and "..", so they travel with a "~" before them.
const encode = (id) => encodeURIComponent(/^~*\.\.?$/.test(id) ? `~${id}` : id);
const decode = (part) => decodeURIComponent(part).replace(/^~(~*\.\.?)$/, "$1");

export const path = (...parts) => parts.map(encode).join("/");
export const dagPath = (of, ...rest) => path("dags", of.dag_id, ...rest);
export const runPath = (of, ...rest) => dagPath(of, "runs", of.run_id, ...rest);
export const taskPath = (of, ...rest) => runPath(of, "tasks", of.task_id, ...rest);

export function taskAddress(of) {
  return withQuery(taskPath(of), { map_index: of.map_index >= 0 ? of.map_index : null });
}

export function withQuery(address, query = {}) {
  const given = Object.entries(query).filter(([, value]) => value != null && value !== "");
  return given.length ? `${address}?${new URLSearchParams(given)}` : address;
}

export const currentQuery = () => Object.fromEntries(new URLSearchParams(location.search));

/** This page's whole address, relative to <base>. */
export const ownAddress = () => location.pathname.slice(BASE.length) + location.search + location.hash;

/** This page's address, with some of its query changed. */
export const here = (changes) => withQuery(location.pathname, { ...currentQuery(), ...changes });

/** The values of a pattern's ":name" parts in the present address, or null if it does not fit. */
export function match(pattern) {
  const parts = location.pathname.slice(BASE.length).split("/").filter(Boolean);
  const wanted = pattern.split("/").filter(Boolean);
  const fits = (name, place) => name.startsWith(":") || name === parts[place];
  if (parts.length !== wanted.length || !wanted.every(fits)) return null;
  try {
    const pairs = wanted.map((name, place) => [name, decode(parts[place])]);
    const named = pairs.filter(([name]) => name.startsWith(":"));
    return Object.fromEntries(named.map(([name, value]) => [name.slice(1), value]));
  } catch {
    return null; // A stray "%".
  }
}

export function go(address, { replace = false } = {}) {
  if (!replace) rememberScroll();
  history[replace ? "replaceState" : "pushState"](null, "", address);
  dispatchEvent(new PopStateEvent("popstate"));
}

/** Changes a filter. The listing starts again from its first page. */
export const filter = (changes) => go(here({ after: null, ...changes }), { replace: true });

export function followLinks() {
  document.addEventListener("click", (event) => {
    const link = event.target.closest("a[href]");
    const isPlain = !(event.ctrlKey || event.metaKey || event.shiftKey || event.altKey);
    if (!link || !isPlain || event.defaultPrevented || link.target || link.download) return;
    event.preventDefault();
    go(link.href, { replace: link.href === location.href });
  });
}
