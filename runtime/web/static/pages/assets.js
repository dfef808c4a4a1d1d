// Assets, the DAGs that are scheduled on them, and their events.

import { post, randomId } from "../core/api.js";
import { h } from "../core/dom.js";
import { parseObject } from "../core/json.js";
import { SOMEWHERE } from "../core/session.js";
import { openForm } from "../forms/dialog.js";
import { input, textArea } from "../forms/fields.js";
import {
  ago,
  assetLink,
  at,
  clipped,
  code,
  dagLink,
  empty,
  heading,
  listing,
  runLink,
  taskLink,
} from "../parts/blocks.js";
import { action } from "../parts/controls.js";
import { lineageAddress } from "../parts/lineage-links.js";

export async function assetsPage(pageState) {
  if (pageState.query.uri) return eventsOf(pageState, pageState.query.uri);
  const nothing = empty("No assets", [
    "One appears once a task has updated it through ",
    code("outlets"),
    ", or a DAG is scheduled on it.",
  ]);
  return [
    heading(pageState, "Assets", "Data that tasks update and DAGs are scheduled on"),
    listing(
      await pageState.list("assets"),
      (asset) => asset.uri,
      {
        Asset: assetLink,
        Updated: (asset) => ago(asset.updated_at),
        Starts: ({ consumers }) =>
          consumers.length
            ? h(
                "div.line-up.wrap",
                consumers.map((dag_id) => dagLink({ dag_id })),
              )
            : null,
        _Actions: ({ uri }) => h("div.actions", buttons(uri, "small")),
      },
      nothing,
    ),
  ];
}

const buttons = (uri, kind) => [
  h("a.button", { class: kind, href: lineageAddress({ uri }) }, "Lineage"),
  action("Record an event", () => eventForm(uri), { on: SOMEWHERE, kind }),
];

/** The columns that tell of an event and of the task that made it. */
export const EVENT_COLUMNS = {
  At: (event) => at(event.at),
  Partition: (event) => event.partition_key,
  DAG: dagLink,
  Task: taskLink,
  Run: runLink,
  Extra: (event) => clipped(JSON.stringify(event.extra)),
};

function startedRuns({ started }) {
  return started.length
    ? h(
        "div",
        started.map((run) => h("div.line-up", dagLink(run), runLink(run))),
      )
    : null;
}

async function eventsOf(pageState, uri) {
  return [
    heading(pageState, uri, "Events of this asset, newest first", buttons(uri)),
    listing(
      await pageState.list("asset-events", { uri }),
      (event) => event.at + event.run_id,
      { ...EVENT_COLUMNS, Started: startedRuns },
      empty("No events", "No task has updated this asset yet."),
    ),
  ];
}

function eventForm(uri) {
  const request_id = randomId();
  openForm({
    title: `Record an event of ${uri}`,
    about: "This starts the DAGs that are scheduled on the asset.",
    verb: "Record",
    fields: [
      input("partition_key", "Partition", { hint: "If empty, the whole asset has changed." }),
      textArea("extra", "Extra", { placeholder: "A JSON object" }),
    ],
    async submit(values) {
      const partition_key = values.partition_key.trim() || undefined;
      await post("asset-events", { uri, partition_key, extra: parseObject("extra", values.extra), request_id });
      return "The event is recorded.";
    },
  });
}
