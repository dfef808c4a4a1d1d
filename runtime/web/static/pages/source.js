// The text of a DAG's file, in each of its versions, and the difference between any two.

import { dagPath, here, withQuery } from "../core/address.js";
import { h } from "../core/dom.js";
import { mayEverywhere } from "../core/session.js";
import { ago, empty, spacer, tag, toolbar } from "../parts/blocks.js";
import { pager, selectFilter } from "../parts/controls.js";
import { dagHeader } from "../parts/headers.js";
import { commitTag, differenceView } from "../parts/versions.js";

const KEYWORDS =
  "and as assert async await break class continue def del elif else except False finally for from global if import in is lambda None nonlocal not or pass raise return True try while with yield";
const TOKENS = new RegExp(
  [
    "(?<comment>#.*)",
    String.raw`(?<string>"""[^]*?"""|'''[^]*?'''|"(?:\\.|[^"\\\n])*"|'(?:\\.|[^'\\\n])*')`,
    String.raw`(?<decorator>@[\w.]+)`,
    String.raw`\b(?<keyword>${KEYWORDS.replaceAll(" ", "|")})\b`,
    String.raw`\b(?<number>\d[\d_.]*)`,
  ].join("|"),
  "g",
);

export async function sourcePage(pageState) {
  const [dag, versions] = await Promise.all([
    pageState.get(dagPath(pageState.ids)),
    pageState.list(dagPath(pageState.ids, "versions")),
  ]);
  const version = Number(pageState.query.version ?? dag.version);
  const old = pageState.query.since;
  const content = await (old ? difference(pageState, dag, old, version) : source(pageState, dag, version));
  const others = versions.items.filter((each) => each.version !== version);
  const choices = others.map((each) => [String(each.version), `Changes since version ${each.version}`]);
  const line = (each) =>
    h(
      "a.item",
      {
        key: each.version,
        href: here({ version: each.version, since: null }),
        "aria-current": each.version === version,
      },
      h("div", h("div", `Version ${each.version}`), commitTag(each.commit)),
      each.version === dag.version && tag("Newest"),
      spacer(),
      h("span.sub", ago(each.created_at)),
    );
  const graph = h("a.button", { href: withQuery(dagPath(dag, "graph"), { version }) }, "Graph of this version");
  return [
    dagHeader(pageState, dag, "Source", version),
    h(
      "div.split",
      h(
        "nav.card.task-list",
        { "aria-label": "Versions" },
        h("div.scroll.brief", versions.items.map(line), pager(versions)),
      ),
      h(
        "div.card.chart",
        toolbar(
          h("span.sub.clip.grow", dag.file),
          others.length > 0 && selectFilter("since", "Compare", [["", "Whole file"], ...choices]),
          graph,
        ),
        content,
      ),
    ),
  ];
}

async function source(pageState, dag, version) {
  const { text, refusal } = await pageState.get(dagPath(dag, "source"), { version }).catch((error) => {
    if (error.status !== 403) throw error;
    return { refusal: error.message };
  });
  if (refusal) return empty("Not shown", refusal);
  return text === null ? empty("No source", "This DAG was not defined in a file.") : listed(text);
}

async function difference(pageState, dag, old, version) {
  const address = dagPath(dag, mayEverywhere("admin") ? "full-difference" : "difference");
  return differenceView(await pageState.get(address, { old, new: version }));
}

function listed(text) {
  const numbers = text
    .trimEnd()
    .split("\n")
    .map((_, place) => place + 1)
    .join("\n");
  return h(
    "div.scroll.grow.source",
    { tabindex: 0 },
    h("pre.faint.numbers", { "aria-hidden": true }, numbers),
    h("pre", highlighted(text)),
  );
}

function highlighted(text) {
  const parts = [];
  let position = 0;
  for (const { 0: token, index, groups } of text.matchAll(TOKENS)) {
    const kind = Object.keys(groups).find((name) => groups[name]);
    parts.push(text.slice(position, index), h("span", { class: `token-${kind}` }, token));
    position = index + token.length;
  }
  return [...parts, text.slice(position)];
}
