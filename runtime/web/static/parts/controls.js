// Buttons, tabs and filters. A filter lives in the address, so that it can be shared.

import { currentQuery, filter, go, here } from "../core/address.js";
import { h } from "../core/dom.js";
import { may } from "../core/session.js";
import { icon } from "./icons.js";

const TYPING_PAUSE = 150;

/** With a `role`, the button is left out for those who lack it `on` that DAG. */
export function button(label, onclick, { role, on, kind, symbol, name } = {}) {
  const props = { type: "button", class: kind, onclick, "aria-label": name };
  return (!role || may(role, on)) && h("button.button", props, symbol && icon(symbol), label);
}

export const action = (label, onclick, options) => button(label, onclick, { role: "operator", ...options });

export const iconButton = (symbol, label, onclick) =>
  h("button.button.bare", { type: "button", onclick, title: label, "aria-label": label }, icon(symbol));

export const iconLink = (symbol, label, href) =>
  h("a.button.bare", { href, title: label, "aria-label": label }, icon(symbol));

/** `links` maps each label to its address. */
export function tabs(label, links, current) {
  const tab = ([name, href]) => h("a", { key: name, href, "aria-current": name === current ? "page" : null }, name);
  return h("nav.tabs", { "aria-label": label }, Object.entries(links).map(tab));
}

/** `choices` maps each value to its label. */
export function segments(label, choices, current, choose) {
  const segment = ([value, text]) =>
    h("button", { type: "button", "aria-pressed": value === current, onclick: () => choose(value) }, text);
  const props = { role: "group", "aria-label": label, title: label };
  return h("div.segments", props, Object.entries(choices).map(segment));
}

export const segmentFilter = (name, label, choices) =>
  segments(label, choices, currentQuery()[name] ?? "", (value) => filter({ [name]: value }));

/** `choices` is a list of [value, label]. */
export const options = (choices) =>
  choices.map(([value, label]) => h("option", { key: value, value: String(value) }, label));

export function selectFilter(name, label, choices, value = currentQuery()[name] ?? "") {
  const onchange = (event) => filter({ [name]: event.target.value });
  return h("select", { "aria-label": label, value: String(value), onchange }, options(choices));
}

export function searchBox(label, props) {
  const fixed = { type: "search", placeholder: label, "aria-label": label, autocomplete: "off" };
  return h("label.search", icon("search"), h("input", { ...fixed, ...props }));
}

export function searchFilter(name, label) {
  const oninput = ({ target }) => {
    const page = location.pathname;
    clearTimeout(target.timer);
    const apply = () => page === location.pathname && filter({ [name]: target.value });
    target.timer = setTimeout(apply, TYPING_PAUSE);
  };
  return searchBox(label, { value: currentQuery()[name] ?? "", oninput });
}

export const includes = (text, sought) => text.toLowerCase().includes((sought ?? "").toLowerCase());

export function pager({ next }) {
  const isLater = "after" in currentQuery();
  return (
    (next || isLater) &&
    h(
      "nav.pager",
      { "aria-label": "Pages" },
      isLater && h("a.button", { href: here({ after: null }) }, "First page"),
      next && h("a.button", { href: here({ after: next }) }, "Next page", icon("right")),
    )
  );
}

/** The first of many rows, up to the chosen one at least, and a button for more. Thousands at once would be slow. */
export function firstRows(rows, isChosen, step = 200) {
  const needed = Math.max(1, Number(currentQuery().rows) || 0, rows.findIndex(isChosen) + 1);
  const count = Math.ceil(needed / step) * step;
  const more = () => go(here({ rows: count + step }), { replace: true });
  const rest = rows.length - count;
  const footer = rest > 0 && h("div.pager", button(`Show ${Math.min(rest, step)} more of ${rest}`, more));
  return [rows.slice(0, count), footer];
}
