// The pieces that pages are built from: headings, cards, tables, facts and links.

import { dagPath, runPath, taskAddress, withQuery } from "../core/address.js";
import { h } from "../core/dom.js";
import { dateTime, instanceName, number, relative, zoneName } from "../core/format.js";
import { pretty } from "../core/json.js";
import { pager } from "./controls.js";

const LONGEST_VALUE = 100_000;
// What tells a name from its like: all from its date on, or else its last characters.
const TELLING_END = /^(.{6,}?)(\d{4}-\d\d-\d\d.*|.{12})$/su;

export function heading(pageState, title, about, ...actions) {
  pageState.title = title;
  return h("header.heading", h("div.grow", h("h1", title), h("p.sub", about)), h("div.actions", actions));
}

export const toolbar = (...controls) => h("div.toolbar", controls);
export const spacer = () => h("span.grow");

export const card = (title, aside, ...content) =>
  h("section.card", { "aria-label": title }, h("header", h("h2", title), aside), content);

export const empty = (title, advice, ...actions) => h("div.empty", h("h3", title), h("p", advice), actions);

export const notice = (kind, ...content) => h("div.notice", { class: kind }, content);
export const tag = (text, kind) => h("span.tag", { class: kind }, text);
export const dash = () => h("span.faint", "–");
export const code = (text) => h("code", text);
export const clipped = (text) => text && h("span.clip", { title: text }, text);

/** A name that loses its middle where room is short. The style sheet draws the end, so the name is copied whole. */
export function clippedName(name, title = name) {
  const [, start = name, end] = name.match(TELLING_END) ?? [];
  return h("span.clip.middle", { title, "data-end": end }, h("span.clip", start, end && h("span", end)));
}

/** `columns` maps each heading to a function of the row. Those that start with "_" are unseen. */
export function table(rows, key, columns) {
  const entries = Object.entries(columns);
  const head = ([name]) =>
    name.startsWith("_")
      ? h("th.end", { scope: "col" }, h("span.unseen", name.slice(1)))
      : h("th", { scope: "col" }, name);
  const cell = (row, [name, show]) =>
    h("td", name === "_Actions" ? { class: "end" } : { "data-label": name }, show(row) ?? dash());
  const line = (row, place) =>
    h(
      "tr",
      { key: key(row, place) },
      entries.map((entry) => cell(row, entry)),
    );
  return h("div.scroll", h("table.table", h("thead", h("tr", entries.map(head))), h("tbody", rows.map(line))));
}

/** One page of a listing as a table, or `nothing` if it has no items. */
export const listing = (page, key, columns, nothing) =>
  h("div.card", page.items.length ? table(page.items, key, columns) : nothing, pager(page));

/** Names and values. Those without a value are left out. */
export function facts(pairs, kind = "listed") {
  const given = Object.entries(pairs).filter(([, value]) => value || value === 0);
  const fact = ([name, value]) => h("div", { key: name }, h("dt", name), h("dd", value));
  return h("dl.facts", { class: kind }, given.map(fact));
}

function time(moment, text) {
  return h("time", { datetime: moment, title: `${dateTime(moment)} ${zoneName()}` }, text);
}

export const at = (moment) => moment && time(moment, dateTime(moment));
export const ago = (moment) => moment && time(moment, relative(moment));

export function textBlock(text) {
  const cut = text.length - LONGEST_VALUE;
  const rest = cut > 0 && h("span.faint", `\n… and ${number(cut)} more characters`);
  return h("pre.value", text.slice(0, LONGEST_VALUE), rest);
}

export const jsonBlock = (value) => textBlock(pretty(value));

export const assetLink = ({ uri }) => h("a.name", { href: withQuery("assets", { uri }) }, uri);
export const dagLink = (of) => of.dag_id && h("a.name", { href: dagPath(of) }, of.dag_id);
export const keyLink = ({ key }) => key && h("a", { href: withQuery("runs", { key }) }, clipped(key));
export const taskLink = (of) => of.task_id && h("a.name", { href: taskAddress(of) }, instanceName(of));
export const runLink = (of) => of.run_id && h("a.id", { href: runPath(of) }, clippedName(of.run_id));

export const runKey = (run) => JSON.stringify([run.dag_id, run.run_id]);
export const taskKey = (task) => JSON.stringify([task.dag_id, task.run_id, task.task_id, task.map_index]);
