// An attempt's log, read as it is written. It follows the end until the reader scrolls away,
// unless it was opened at a line.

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
  #chosen; // The place of the line to show, or -1.
  #hasArrived = false;
  #text = element("div.log-text", { tabindex: 0, role: "log", "aria-label": "Log", "aria-live": "off" });

  constructor(path, query, fileName, line) {
    this.#chosen = line > 0 ? Math.floor(line) - 1 : -1;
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
    const chosen = this.#sought ? -1 : this.#chosen;
    const [first, end] = shownOf(lines.length, chosen);
    const nothing = this.#sought ? "No line matches." : !this.#status && "Nothing was logged.";
    render(text, lines.length ? this.#blocksOf(lines, first, end, chosen) : h("div.faint", nothing));
    const part =
      end < lines.length
        ? `${number(first + 1)} to ${number(end)} of `
        : first && `The last ${number(end - first)} of `;
    const count = `${part || ""}${plural(lines.length, "line")}`;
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
    if (chosen >= 0 && !this.#hasArrived) requestAnimationFrame(() => this.#showChosen());
    else if (isAtEnd && getSelection().isCollapsed) text.scrollTop = text.scrollHeight;
  }

  #showChosen() {
    const chosen = this.#text.querySelector("[aria-current]");
    if (!chosen || this.#hasArrived || this.#isClosed) return;
    if (!chosen.isConnected) return requestAnimationFrame(() => this.#showChosen());
    chosen.scrollIntoView({ block: "center" });
    this.#hasArrived = true;
  }

  // A full block never changes, so its description is made once and drawing skips it.
  #blocksOf(lines, first, end, chosen) {
    const known = this.#blocks;
    const blocks = [];
    this.#blocks = new Map();
    for (let start = first; start < end; start += BLOCK) {
      const drawn = (raw, place) => line(raw, start + place === chosen);
      const block = known.get(start) ?? h("div", { key: start }, lines.slice(start, start + BLOCK).map(drawn));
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

/** Where the lines that are drawn begin and end: the last ones, or those around the chosen. */
function shownOf(count, chosen) {
  const last = Math.ceil((count - LINES_SHOWN) / BLOCK);
  const around = chosen < 0 ? last : Math.floor((chosen - LINES_SHOWN / 2) / BLOCK);
  const first = Math.max(0, Math.min(last, around)) * BLOCK;
  return [first, Math.min(count, first + LINES_SHOWN)];
}

function line(raw, isChosen) {
  const text = raw.replace(COLOUR_CODES, "");
  const [, stamp = "", level] = text.match(RECORD) ?? [];
  const isError = level === "ERROR" || level === "CRITICAL" || ALARMING.test(text);
  const kind = isError ? "error" : level === "WARNING" && "warning";
  return h(
    "div.line",
    { class: kind, "aria-current": isChosen || null },
    stamp && h("span.faint", stamp),
    text.slice(stamp.length),
  );
}
