// One asset: its freshness, what makes and uses it, its partitions and its events.

import { dagPath, runPath, taskAddress, withQuery } from "../core/address.js";
import { post, randomId } from "../core/api.js";
import { h } from "../core/dom.js";
import { duration, plural } from "../core/format.js";
import { parseObject } from "../core/json.js";
import { SOMEWHERE } from "../core/session.js";
import { openForm } from "../forms/dialog.js";
import { input, textArea } from "../forms/fields.js";
import { repairForm } from "../forms/stale.js";
import {
  ago,
  at,
  card,
  clipped,
  clippedName,
  dagLink,
  empty,
  facts,
  heading,
  listing,
  runLink,
  taskLink,
} from "../parts/blocks.js";
import { action, tabs } from "../parts/controls.js";
import { lineageAddress } from "../parts/lineage-links.js";
import { partitionsOf } from "../parts/partitions.js";
import { badge } from "../parts/states.js";

const SHOWN = 8;
const HOW = { outlet: "updates", writes: "writes", inlet: "reads", reads: "reads", schedule: "is scheduled on it" };

export async function assetPage(pageState, uri) {
  const wantsEvents = pageState.query.view === "events";
  const [asset, first] = await Promise.all([
    pageState.get("asset", { uri }),
    pageState.get("partitions", { uri, as_list: true, limit: 1 }),
  ]);
  const hasPartitions = first.items.length > 0;
  const showsPartitions = hasPartitions && !wantsEvents;
  const views = { Partitions: withQuery("assets", { uri }), Events: withQuery("assets", { uri, view: "events" }) };
  const repair =
    asset.stale_runs > 0 && action("Repair", () => repairForm(targetOf(uri)), { on: SOMEWHERE, kind: "primary" });
  const stale = asset.stale_runs > 0 && ` · ${plural(asset.stale_runs, "stale run")}`;
  const about = [asset.updated_at ? ["Last event ", ago(asset.updated_at)] : "No event yet", stale];
  return [
    heading(pageState, uri, about, assetButtons(uri), repair),
    h(
      "div.asset-cards",
      freshnessCard(asset),
      neighbours("Made by", asset.producers),
      neighbours("Used by", asset.consumers),
    ),
    asset.hidden > 0 && h("p.sub", `It is also named by ${plural(asset.hidden, "DAG")} that you may not see.`),
    hasPartitions && tabs("Views of the asset", views, showsPartitions ? "Partitions" : "Events"),
    await (showsPartitions ? partitionsOf(pageState, uri) : eventsOf(pageState, uri)),
  ];
}

// A DAG may have the same name.
const targetOf = (uri) => (uri.includes("://") ? uri : `asset:${uri}`);

export const assetButtons = (uri, kind) => [
  h("a.button", { class: kind, href: lineageAddress({ uri }) }, "Lineage"),
  action("Record an event", () => eventForm(uri), { on: SOMEWHERE, kind }),
];

export const freshnessBadge = ({ is_stale }) =>
  is_stale ? badge("up_for_retry", "Too old") : badge("success", "Fresh");

function freshnessCard({ freshness }) {
  if (!freshness) return card("Freshness", null, h("p.padded.sub", "No DAG gives it a fresh_within."));
  const { is_stale, fresh_within, updated_at, stale_at, causes } = freshness;
  const cause = (of) => {
    const href = of.task_id ? taskAddress(of) : of.run_id ? runPath(of) : of.dag_id && dagPath(of);
    return h("li", { key: of.text }, h(href ? "a.item" : "div.item", { href }, h("span.grow", of.text)));
  };
  const shown = {
    "Fresh within": duration(fresh_within),
    Updated: ago(updated_at) ?? "Never",
    [is_stale ? "Too old since" : "Fresh until"]: at(stale_at),
  };
  return card(
    "Freshness",
    freshnessBadge(freshness),
    h("div.padded", facts(shown)),
    is_stale && h("ul.items.causes", causes.map(cause)),
  );
}

function neighbours(title, found) {
  const line = (of) =>
    h(
      "li",
      { key: JSON.stringify(of) },
      h(
        "a.item",
        { href: dagPath(of) },
        h("span.name.clip", clippedName(of.task_id ? `${of.dag_id} / ${of.task_id}` : of.dag_id)),
        h("span.sub", HOW[of.kind]),
      ),
    );
  const more = found.length > SHOWN && h("span.sub", `${SHOWN} of ${found.length}`);
  const list = found.length
    ? h("ul.items.brief", found.slice(0, SHOWN).map(line))
    : h("p.padded.sub", "No deployed DAG.");
  return card(title, more, list);
}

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
  return listing(
    await pageState.list("asset-events", { uri }),
    (event, place) => event.at + place,
    { ...EVENT_COLUMNS, Started: startedRuns },
    empty("No events", "No task has updated this asset yet."),
  );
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
