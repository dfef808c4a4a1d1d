// Markdown, for documentation. The library only parses, and its tokens become elements through `h`.
// So HTML stays text, and only web links are followed. An image is a link, as the pages load nothing from other hosts.

import { h } from "../core/dom.js";
import MarkdownIt from "../vendor/markdown-it.js";

const parser = new MarkdownIt({ html: false });
parser.validateLink = (address) => /^https?:\/\//i.test(address);

export const markdown = (text) => h("div.prose", nest(parser.parse(dedent(text), {})));

// A docstring is indented like its code, but for its first line.
function dedent(text) {
  const [first, ...rest] = text.split(/\r?\n/);
  const depths = rest.filter((line) => line.trim()).map((line) => line.search(/\S/));
  const common = depths.reduce((least, depth) => Math.min(least, depth), Infinity);
  return [first.trimStart(), ...rest.map((line) => line.slice(common))].join("\n");
}

/** Makes a tree of tokens, which come as a flat list that opens and closes elements. */
function nest(tokens) {
  const open = [{ content: [] }];
  for (const token of tokens) {
    if (token.nesting > 0) {
      open.push({ token, content: [] });
    } else {
      const made = token.nesting < 0 ? container(open.pop()) : leaf(token);
      open.at(-1).content.push(made);
    }
  }
  return open[0].content;
}

function container({ token, content }) {
  if (token.hidden) return content; // The paragraphs of a list without blank lines.
  if (token.tag === "a") return link(token.attrGet("href"), content);
  if (token.tag === "table") return h("div.scroll", h("table", content));
  // The page's own headings take the first two levels.
  if (token.type === "heading_open") return h(token.tag < "h3" ? "h3" : "h4", content);
  const [, alignment] = token.attrGet("style")?.split(":") ?? [];
  return h(token.tag, { start: token.attrGet("start"), style: { "text-align": alignment } }, content);
}

function leaf({ type, tag, content, children, attrs }) {
  if (type === "inline") return nest(children);
  if (type === "image") return link(Object.fromEntries(attrs).src, content || "Image");
  if (type === "softbreak") return " ";
  if (type === "fence" || type === "code_block") return h("pre.value", content.trimEnd());
  return tag ? h(tag, content) : content;
}

const link = (href, label) => (href ? h("a", { href, target: "_blank", rel: "noopener noreferrer" }, label) : label);
