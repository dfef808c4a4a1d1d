// A DAG's documentation, params and settings.

import { dagPath } from "../core/address.js";
import { h } from "../core/dom.js";
import { duration } from "../core/format.js";
import { at, card, code, empty, facts, table } from "../parts/blocks.js";
import { dagHeader } from "../parts/headers.js";
import { markdown } from "../parts/markdown.js";
import { graphOf } from "../parts/task-panel.js";

const PARAM_COLUMNS = {
  Name: ([name]) => h("span.name", name),
  Type: ([, param]) => [param.type ?? "any"].flat().join(" or "),
  Default: ([, param]) => ("default" in param ? code(JSON.stringify(param.default)) : param.writeOnly && "Secret"),
  Description: ([, param]) => param.description && h("span.wrap", param.description),
};

export async function dagDetailsPage(pageState) {
  const dag = await pageState.get(dagPath(pageState.ids));
  const [graph, schema] = await Promise.all([graphOf(pageState, dag), pageState.get(dagPath(dag, "params"))]);
  const params = Object.entries(schema.properties);
  const doc = graph.doc
    ? h("div.padded", markdown(graph.doc))
    : empty("No documentation", ["Give the DAG a docstring or ", code("doc_md"), " to show it here."]);
  const details = facts({
    Name: graph.display_name,
    Description: dag.description,
    File: dag.file,
    "Parse time": dag.parse_seconds && duration(dag.parse_seconds),
    Tasks: graph.tasks.length,
    Schedule: dag.schedule,
    "Time zone": graph.timezone,
    "Next run": at(dag.next_run_after),
    "Its logical date": dag.partitions === "cron" ? null : at(dag.next_logical_date),
  });
  return [
    dagHeader(pageState, dag, "Details"),
    h(
      "div.columns",
      h(
        "div.stack",
        card("Documentation", null, doc),
        params.length > 0 &&
          card(
            "Params",
            null,
            table(params, ([name]) => name, PARAM_COLUMNS),
          ),
      ),
      card("Details", null, h("div.padded", details)),
    ),
  ];
}
