// The search across logs. It asks for a little at a time, and only while its results are shown.

import { filter, runPath, taskPath, withQuery } from "../core/address.js";
import { get } from "../core/api.js";
import { h } from "../core/dom.js";
import { dateTime, fromInput, instanceName, plural, toInput, zoneName } from "../core/format.js";
import { at, dagLink, empty, heading, notice, runLink, toolbar } from "../parts/blocks.js";
import { button, searchFilter } from "../parts/controls.js";

const LINES = 50;
const PATIENCE = 0.15;

class Search {
  hits = [];
  last = null; // The latest answer.
  problem = null;
  isBusy = false;
  #isClosed = false;

  constructor(query, redraw) {
    Object.assign(this, { query, redraw });
    this.more();
  }

  close() {
    this.#isClosed = true;
  }

  async more() {
    const wanted = this.hits.length + LINES;
    Object.assign(this, { isBusy: true, problem: null });
    while (this.isBusy && !this.#isClosed) {
      try {
        const rest = { after: this.last?.next, limit: wanted - this.hits.length, patience: PATIENCE };
        this.last = await get("logs", { ...this.query, ...rest });
        this.hits.push(...this.last.items);
      } catch (error) {
        this.problem = error.message;
      }
      this.isBusy = !this.problem && Boolean(this.last.next) && this.hits.length < wanted;
      this.redraw();
    }
  }
}

export function logsPage(pageState) {
  const { text, dag_id, since, until } = pageState.query;
  const query = { text, dag_id, since, until };
  const make = () => new Search(query, () => pageState.redraw());
  return [
    heading(pageState, "Logs", "Lines of all tasks, newest first"),
    toolbar(
      h("div.wide-search", searchFilter("text", "Search the logs")),
      searchFilter("dag_id", "Exact DAG"),
      momentFilter("since", "From", since),
      momentFilter("until", "To", until),
    ),
    text?.trim()
      ? results(pageState.keep(withQuery("search", query), make))
      : h(
          "div.card",
          empty("Search the logs", "Type a word or a part of a line. With no dates, 24 hours are searched."),
        ),
  ];
}

function momentFilter(name, label, moment) {
  const value = moment && !Number.isNaN(Date.parse(moment)) ? toInput(moment).slice(0, 16) : "";
  const onchange = (event) => filter({ [name]: fromInput(event.target.value) });
  return h("label.line-up.sub", label, h("input", { type: "datetime-local", title: zoneName(), value, onchange }));
}

function results(search) {
  const { hits, last, problem, isBusy } = search;
  const lines = hits.map((hit, place) => hitItem(hit, place, search.query.text));
  const more = () => {
    search.more();
    search.redraw();
  };
  const span = last && `since ${dateTime(last.since)}`;
  const status = isBusy
    ? "Searching…"
    : last?.next
      ? button("Show more", more)
      : `${plural(hits.length, "line")} ${span}`;
  const isNothing = !hits.length && !isBusy && !last?.next;
  return [
    problem && notice("error", problem),
    last?.not_searched.map((sentence) => notice("warning", sentence)),
    (last || isBusy) &&
      h(
        "div.card",
        isNothing
          ? empty("No line has this text", `The logs ${span} were searched. Choose an earlier start for more.`)
          : [h("ul.items", { "aria-label": "Lines" }, lines), h("div.pager.sub", { role: "status" }, status)],
      ),
  ];
}

function hitItem(hit, place, sought) {
  const { task_id, map_index, try_number, line } = hit;
  const href = task_id
    ? withQuery(taskPath(hit), { map_index: map_index < 0 ? null : map_index, try_number, line })
    : withQuery(runPath(hit, "details"), { line });
  const source = task_id ? `${instanceName(hit)} · try ${try_number}` : "Callbacks";
  return h(
    "li.hit",
    { key: place },
    h("a.hit-line", { href }, marked(hit.text, sought)),
    h("div.hit-source.sub", at(hit.at), dagLink(hit), runLink(hit), h("span", `${source} · line ${line}`)),
  );
}

function marked(text, sought) {
  const pattern = new RegExp(`(${sought.replace(/[\\^$.*+?()[\]{}|/]/g, "\\$&")})`, "iu");
  return text.split(pattern).map((part, place) => (place % 2 ? h("mark", part) : part));
}
