// An attempt's log, read as it is written. It follows the end until the reader scrolls away.

import { get } from "../core/api.js";
import { element, h, render } from "../core/dom.js";
import { number, plural } from "../core/format.js";
import { iconButton, includes, searchBox } from "./controls.js";

const POLL = 1000;
const LINES_SHOWN = 10_000;
const BLOCK = 200;
// biome-ignore lint/suspicious/noControlCharactersInRegex: A colour code starts with the escape character.
const COLOUR_CODES = /\x1b\[[0-9;]*[A-Za-z]/g;
const RECORD = /^(\d{4}-\d\d-\d\dT[\d:.]+Z) ([A-Z]+) /;
const ALARMING = /^(Traceback \(most recent call last\)|[\w.]*(Error|Exception)\b)/;

export class Log {
  #lines = [""]; // The last one is unfinished.
  #blocks = new Map();
  #sought = "";
  #status = "Loading…";
  #isClosed = false;
  #text = element("div.log-text", { tabindex: 0, role: "log", "aria-label": "Log", "aria-live": "off" });

  constructor(path, query, fileName) {
    this.element = element("div.log");
    this.fileName = fileName;
    this.#draw();
    this.#follow(path, query);
  }

  close() {
    this.#isClosed = true;
  }

  async #follow(path, query) {
    let after = 0;
    while (!this.#isClosed) {
      const chunk = document.hidden ? null : await this.#read(path, { ...query, after });
      if (chunk?.is_complete) return;
      after = chunk?.position ?? after;
      // Only a large chunk means that more is waiting.
      const isBehind = chunk?.text.split("\n", 100).length === 100;
      if (!isBehind) await new Promise((wake) => setTimeout(wake, POLL));
    }
  }

  async #read(path, query) {
    let chunk = null;
    try {
      chunk = await get(path, query);
      const [first, ...rest] = chunk.text.split("\n");
      this.#lines.push(this.#lines.pop() + first);
      for (const line of rest) this.#lines.push(line);
      this.#status = chunk.is_complete ? "" : "Following…";
    } catch (error) {
      this.#status = error.message;
    }
    this.#draw();
    return chunk;
  }

  #draw() {
    const text = this.#text;
    const isAtEnd = text.scrollHeight - text.scrollTop - text.clientHeight < 30;
    const all = this.#lines.at(-1) ? this.#lines : this.#lines.slice(0, -1);
    const lines = this.#sought ? all.filter((line) => includes(line, this.#sought)) : all;
    const first = Math.max(0, Math.ceil((lines.length - LINES_SHOWN) / BLOCK) * BLOCK);
    const nothing = this.#sought ? "No line matches." : !this.#status && "Nothing was logged.";
    render(text, lines.length ? this.#blocksOf(lines, first) : h("div.faint", nothing));
    const count = `${first ? `The last ${number(lines.length - first)} of ` : ""}${plural(lines.length, "line")}`;
    render(
      this.element,
      h(
        "div.log-bar",
        searchBox("Filter lines", { oninput: (event) => this.#seek(event.target.value) }),
        h("span.grow.sub", [count, this.#status].filter(Boolean).join(" · ")),
        iconButton("download", "Download the log", () => this.#download()),
      ),
      text,
    );
    if (isAtEnd && getSelection().isCollapsed) text.scrollTop = text.scrollHeight;
  }

  // A full block never changes, so its description is made once and drawing skips it.
  #blocksOf(lines, first) {
    const known = this.#blocks;
    const blocks = [];
    this.#blocks = new Map();
    for (let start = first; start < lines.length; start += BLOCK) {
      const block = known.get(start) ?? h("div", { key: start }, lines.slice(start, start + BLOCK).map(line));
      if (start + BLOCK < lines.length) this.#blocks.set(start, block);
      blocks.push(block);
    }
    return blocks;
  }

  #seek(sought) {
    this.#sought = sought;
    this.#blocks.clear();
    this.#draw();
  }

  #download() {
    const href = URL.createObjectURL(new Blob([this.#lines.join("\n")], { type: "text/plain" }));
    element("a", { href, download: this.fileName }).click();
    URL.revokeObjectURL(href);
  }
}

function line(raw) {
  const text = raw.replace(COLOUR_CODES, "");
  const [, stamp = "", level] = text.match(RECORD) ?? [];
  const isError = level === "ERROR" || level === "CRITICAL" || ALARMING.test(text);
  const kind = isError ? "error" : level === "WARNING" && "warning";
  return h("div.line", { class: kind }, stamp && h("span.faint", stamp), text.slice(stamp.length));
}
