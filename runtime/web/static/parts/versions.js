// What is said of versions: a link to one, what a move to another does, and how two differ.

import { dagPath, withQuery } from "../core/address.js";
import { h } from "../core/dom.js";
import { number } from "../core/format.js";
import { code, empty, facts, tag } from "./blocks.js";

const NAMED = 20;
const LINE_KINDS = { "+": "added", "-": "removed", "@": "token-comment" };

export const commitTag = (commit) => commit && h("code", { title: commit }, commit.replace(/^(\w{8})\w+/, "$1"));

/** The version of a DAG or a run, with its commit. It leads to that version's source. */
export function versionLink(pageState, { dag_id, version }) {
  const commit = pageState.peek(dagPath({ dag_id }, "version"), { version })?.commit;
  const href = withQuery(dagPath({ dag_id }, "source"), { version });
  return [
    h("a", { href, "aria-label": `Source of version ${version}` }, String(version)),
    commit && " ",
    commitTag(commit),
  ];
}

function names(ids) {
  const more = ids.length > NAMED ? ` and ${number(ids.length - NAMED)} more` : "";
  return ids.length > 0 && ids.slice(0, NAMED).join(", ") + more;
}

export function moveSummary({ run_id, from_version, to_version, added, removed, restarted, kept }) {
  return [
    h("p", `Run ${run_id} will move from version ${from_version} to ${to_version}, graph and code together.`),
    facts({
      Adds: names(added),
      "Removes, with their results": names(removed),
      "Starts again": names(restarted),
      "Keeps older results": names(Object.entries(kept).map(([id, version]) => `${id} (version ${version})`)),
    }),
  ];
}

export function differenceView({ added, removed, changed, files }) {
  if (![added, removed, changed, files].some((list) => list.length)) {
    return empty("No difference", "The two versions have the same tasks and the same files.");
  }
  const line = (text) => h("span", { class: LINE_KINDS[text[0]] }, `${text}\n`);
  const file = ({ path, change, diff, note }) =>
    h(
      "section",
      { key: path, "aria-label": path },
      h("h3", code(path), " ", tag(change)),
      note ? h("p.sub", note) : h("pre.source.diff", h("span", diff.split("\n").map(line))),
    );
  const tasks = { "Adds tasks": names(added), "Removes tasks": names(removed), "Changes tasks": names(changed) };
  return h("div.scroll.grow", { tabindex: 0 }, h("div.padded.stack", facts(tasks), files.map(file)));
}
