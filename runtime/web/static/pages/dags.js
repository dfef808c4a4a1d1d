// All DAGs, with their recent runs.

import { here, runPath } from "../core/address.js";
import { h } from "../core/dom.js";
import { duration, plural, took } from "../core/format.js";
import { pauseForm } from "../forms/pause.js";
import { triggerForm } from "../forms/trigger.js";
import { ago, dagLink, empty, heading, listing, toolbar } from "../parts/blocks.js";
import { action, searchFilter, segmentFilter, selectFilter } from "../parts/controls.js";
import { dagFlags } from "../parts/headers.js";
import { loadErrorItem, noDags } from "../parts/loading.js";
import { stateName } from "../parts/states.js";

const SHOWN = { "": "All", active: "Active", paused: "Paused", retired: "Retired" };
const FILTERS = { active: { paused: false }, paused: { paused: true }, retired: { retired: true } };

export async function dagsPage(pageState) {
  const { search, tag, project, show } = pageState.query;
  const [board, errors] = await Promise.all([
    pageState.list("dags", { search, tag, project, ...FILTERS[show] }),
    pageState.get("load-errors"),
  ]);
  const isFiltered = search || tag || project || show;
  const nothing = isFiltered ? empty("No DAG matches", h("a", { href: "dags" }, "Remove the filters")) : noDags();
  return [
    heading(pageState, "DAGs", plural(board.total, show === "retired" ? "retired DAG" : "DAG")),
    errors.length > 0 &&
      h(
        "details.card.load-errors",
        h("summary", `${plural(errors.length, "file")} failed to load`),
        h("ul.items", errors.map(loadErrorItem)),
      ),
    toolbar(
      searchFilter("search", "Search DAGs"),
      segmentFilter("show", "DAGs shown", SHOWN),
      countedFilter("tag", "Tag", board.tags, 0),
      countedFilter("project", "Project", board.projects, 1),
    ),
    listing(board, (dag) => dag.dag_id, COLUMNS, nothing),
  ];
}

function countedFilter(name, label, counts, needless) {
  const choices = Object.entries(counts).map(([value, count]) => [value, `${value} (${count})`]);
  return choices.length > needless && selectFilter(name, label, [["", `Any ${name}`], ...choices]);
}

function recentRun(run) {
  const title = [run.run_id, stateName(run.state), took(run)].filter(Boolean).join(" · ");
  return h("a.mark", {
    key: run.run_id,
    href: runPath(run),
    title,
    tabindex: -1,
    "aria-label": title,
    "data-state": run.state,
  });
}

const COLUMNS = {
  DAG: (dag) => [
    h(
      "div.line-up",
      dagLink(dag),
      dagFlags(dag),
      dag.tags.map((tag) => h("a.tag", { href: here({ tag, after: null }), tabindex: -1 }, tag)),
    ),
    dag.error && h("div.error-text.clip", { title: dag.error }, dag.error),
    dag.description && h("div.sub.clip", dag.description),
  ],
  "Recent runs": (dag) => (dag.runs.length ? h("div.strip", dag.runs.toReversed().map(recentRun)) : null),
  "Last run": ({ runs: [last] }) => last?.started_at && h("a.id", { href: runPath(last) }, ago(last.started_at)),
  Schedule: (dag) => h("span.clip.sub", { title: dag.schedule }, dag.schedule),
  "Next run": (dag) => (dag.paused ? null : ago(dag.next_run_after)),
  Owner: (dag) => dag.owner,
  "Parse time": (dag) => dag.parse_seconds && h("span.sub", duration(dag.parse_seconds)),
  _Actions(dag) {
    const small = (verb, onclick) => action(verb, onclick, { on: dag, kind: "small", name: `${verb} ${dag.dag_id}` });
    return (
      !dag.retired &&
      h(
        "div.actions",
        small(dag.paused ? "Unpause" : "Pause", () => pauseForm(dag)),
        small("Trigger", () => triggerForm(dag)),
      )
    );
  },
};
