// A run's task instances, its details, and the page of one of its tasks.

import { runPath, taskPath } from "../core/address.js";
import { h } from "../core/dom.js";
import { took, words } from "../core/format.js";
import {
  assetLink,
  at,
  card,
  clippedName,
  empty,
  facts,
  jsonBlock,
  keyLink,
  listing,
  table,
  taskKey,
  taskLink,
  toolbar,
} from "../parts/blocks.js";
import { firstRows, includes, pager, searchFilter, selectFilter } from "../parts/controls.js";
import { runHeader } from "../parts/headers.js";
import { noteColumn, TASK_COLUMNS } from "../parts/instances.js";
import { Log } from "../parts/log.js";
import { mark, stateName, TASK_STATES } from "../parts/states.js";
import { children } from "../parts/steps.js";
import { taskPanel } from "../parts/task-panel.js";
import { EVENT_COLUMNS } from "./asset.js";

export async function runTasksPage(pageState) {
  const [run, page] = await Promise.all([
    pageState.get(runPath(pageState.ids)),
    pageState.list(runPath(pageState.ids, "tasks"), { state: pageState.query.state }),
  ]);
  const states = TASK_STATES.map((state) => [state, stateName(state)]);
  const columns = {
    Task: (task) => taskLink({ ...pageState.ids, ...task }),
    ...TASK_COLUMNS,
    ...noteColumn(page.items),
  };
  return [
    runHeader(pageState, run, "Tasks"),
    toolbar(selectFilter("state", "State", [["", "Any state"], ...states])),
    listing(page, taskKey, columns, empty("No tasks", "None is in this state.")),
  ];
}

export async function taskPage(pageState) {
  const { run, tasks } = await pageState.get(runPath(pageState.ids, "summary"));
  const [rows, more] = firstRows(
    tasks.filter((task) => includes(task.task_id, pageState.query.search)),
    (task) => task.task_id === pageState.ids.task_id,
  );
  const line = ({ task_id, ...task }) =>
    h(
      "a.item",
      { key: task_id, href: taskPath({ ...run, task_id }), "aria-current": task_id === pageState.ids.task_id },
      mark(task.state),
      h("span.grow", clippedName(task_id)),
      h("span.sub", took(task)),
    );
  const list = h(
    "nav.card.task-list",
    { "aria-label": "Tasks of this run" },
    toolbar(searchFilter("search", "Filter tasks")),
    h("div.scroll.brief", rows.map(line), more),
  );
  return [
    runHeader(pageState, run, "Tasks"),
    h("div.split", list, await taskPanel(pageState, run, pageState.ids.task_id)),
  ];
}

export async function runChildrenPage(pageState) {
  const run = await pageState.get(runPath(pageState.ids));
  return [runHeader(pageState, run, "Children"), h("div.card", await children(pageState, pageState.ids))];
}

function callbackLog(pageState) {
  const { line } = pageState.query;
  const make = () => new Log(runPath(pageState.ids, "log"), {}, "callbacks.log", line);
  return pageState.keep(`log ${line}`, make).element;
}

export async function runDetailsPage(pageState) {
  const [run, log, events] = await Promise.all([
    pageState.get(runPath(pageState.ids)),
    pageState.get(runPath(pageState.ids, "log")),
    pageState.list(runPath(pageState.ids, "asset-events")),
  ]);
  const details = facts({
    "Run id": run.run_id,
    Kind: words(run.kind),
    Key: keyLink(run),
    "Stored schedule": run.schedule_id,
    Partition: run.partition_key,
    "Partition date": at(run.partition_date),
    "Logical date": at(run.logical_date),
    "Data interval": run.data_interval_start && [at(run.data_interval_start), " to ", at(run.data_interval_end)],
    "Due at": at(run.run_after),
    Created: at(run.created_at),
    Started: at(run.started_at),
    Ended: at(run.ended_at),
    Backfill: run.backfill_id,
  });
  return [
    runHeader(pageState, run, "Details"),
    events.items.length > 0 &&
      card(
        "Started by these asset events",
        null,
        table(events.items, (_, place) => place, { Asset: assetLink, ...EVENT_COLUMNS }),
        pager(events),
      ),
    h(
      "div.columns",
      h(
        "div.stack",
        card("Conf", null, h("div.padded", jsonBlock(run.conf))),
        log.text && card("Log of the DAG's callbacks", null, h("div.callback-log", callbackLog(pageState))),
      ),
      card("Details", null, h("div.padded", details)),
    ),
  ];
}
