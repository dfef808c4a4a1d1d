// A small part of Markdown, for documentation: headings, lists, code, emphasis and web links.
// Everything else, HTML and images included, stays text.

import { h } from "../core/dom.js";

const INLINE = /`([^`]+)`|\*\*([^*]+)\*\*|\*([^*\s][^*]*)\*|\[([^[\]]+)\]\((https?:\/\/[^\s()]+)\)/g;
const ITEM = /^\s*(?:[-*+]|\d+\.)\s+/;
const HEADING = /^(#{1,6})\s+(.*)/;
const FENCE = /^\s*```/;

export function markdown(text) {
  const lines = dedent(text.split(/\r?\n/));
  const blocks = [];
  for (let start = 0; start < lines.length; ) {
    const [block, next] = readBlock(lines, start);
    blocks.push(block);
    start = next;
  }
  return h("div.prose", blocks);
}

// A docstring is indented like its code, but for its first line.
function dedent([first, ...rest]) {
  const depths = rest.filter((line) => line.trim()).map((line) => line.search(/\S/));
  const common = depths.reduce((least, depth) => Math.min(least, depth), Infinity);
  return [first.trimStart(), ...rest.map((line) => line.slice(common))];
}

function readBlock(lines, start) {
  const line = lines[start];
  const until = (ends) => {
    let end = start + 1;
    while (end < lines.length && !ends(lines[end])) end += 1;
    return end;
  };
  const isBreak = (text) => !text.trim() || HEADING.test(text) || FENCE.test(text);
  if (!line.trim()) return [null, start + 1];
  if (FENCE.test(line)) {
    const end = until((text) => FENCE.test(text));
    return [h("pre.value", lines.slice(start + 1, end).join("\n")), end + 1];
  }
  const title = line.match(HEADING);
  if (title) return [h(title[1].length < 3 ? "h3" : "h4", inline(title[2])), start + 1];
  if (ITEM.test(line)) {
    const end = until(isBreak);
    return [list(lines.slice(start, end)), end];
  }
  const end = until((text) => isBreak(text) || ITEM.test(text));
  return [h("p", inline(lines.slice(start, end).join(" "))), end];
}

function list(lines) {
  const items = [];
  for (const line of lines) {
    items.push(ITEM.test(line) ? line.replace(ITEM, "") : `${items.pop()} ${line.trim()}`);
  }
  return h(/^\s*\d/.test(lines[0]) ? "ol" : "ul", items.map((item) => h("li", inline(item))));
}

function inline(text) {
  const parts = [];
  let position = 0;
  for (const found of text.matchAll(INLINE)) {
    const [whole, code, strong, stressed, label, href] = found;
    parts.push(text.slice(position, found.index));
    if (href) parts.push(h("a", { href, target: "_blank", rel: "noopener noreferrer" }, label));
    else parts.push(h(code ? "code" : strong ? "strong" : "em", code ?? strong ?? stressed));
    position = found.index + whole.length;
  }
  return [...parts, text.slice(position)];
}
