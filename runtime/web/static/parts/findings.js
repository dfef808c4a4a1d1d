// What was slow, what was retried and what failed in the latest days: of all DAGs, or of one.

import { dagPath, taskAddress, withQuery } from "../core/address.js";
import { h } from "../core/dom.js";
import { duration, number, plural } from "../core/format.js";
import { ago, card, clippedName, empty, runLink, table, toolbar } from "./blocks.js";
import { segmentFilter } from "./controls.js";

const PERIODS = { week: 7, "": 30, quarter: 90, year: 365 };
const SHOWN = 10;
const RECENT = 7;
const FRESH_FOR = 30_000; // Sums over weeks need not follow each commit.

export const durationsAddress = (of) => withQuery(dagPath(of, "durations"), { task: of.task_id });

export async function findings(pageState, dag_id) {
  const days = PERIODS[pageState.query.period] ?? PERIODS[""];
  const asked = pageState.keep("findings", () => ({ at: Date.now() }));
  const isFixed = Date.now() - asked.at < FRESH_FOR;
  if (!isFixed) asked.at = Date.now();
  const ask = (name, more) => pageState.get(`history/${name}`, { dag_id, days, limit: SHOWN, ...more }, { isFixed });
  const [slowest, retried, slower, failures] = await Promise.all([
    ask("slowest"),
    ask("retried"),
    ask("slower", { days: RECENT }),
    ask("failures", { limit: 2 * SHOWN }),
  ]);
  const name = (task) => (dag_id ? task.task_id : `${task.dag_id} · ${task.task_id}`);
  const spans = Object.fromEntries(Object.entries(PERIODS).map(([period, count]) => [period, `${count} days`]));
  return [
    toolbar(
      segmentFilter("period", "Period", spans),
      h("span.sub", `Runs that ended since ${slowest.since.slice(0, 10)}, UTC`),
    ),
    h(
      "div.rankings",
      ranking("Slowest", "Mean of successful tries", slowest, name, {
        size: (task) => task.mean_seconds,
        figure: (task) => duration(task.mean_seconds),
        detail: (task) => `${plural(task.successes, "time")}, ${duration(task.total_seconds)} in all`,
        none: "No task has succeeded in this time.",
      }),
      ranking("Most retried", "Tries after a failure", retried, name, {
        state: "up_for_retry",
        size: (task) => task.retries,
        figure: (task) => number(task.retries),
        detail: (task) => `in ${plural(task.instances, "instance")}, ${duration(task.lost_seconds)} lost`,
        none: "No task was tried again.",
      }),
      ranking("Newly slower", `In the last ${RECENT} days`, slower, name, {
        state: "failed",
        size: (task) => task.mean_seconds - task.mean_seconds_before,
        figure: (task) => `+${duration(task.mean_seconds - task.mean_seconds_before)}`,
        detail: (task) => `from ${duration(task.mean_seconds_before)} to ${duration(task.mean_seconds)}`,
        none: "No task has become clearly slower.",
      }),
    ),
    failuresCard(failures, name),
  ];
}

const meter = (share, state) =>
  h("span.meter", { "data-state": state }, h("span", { style: { width: `${100 * (share || 0)}%` } }));

function ranking(title, about, { items }, name, { size, figure, detail, none, state = "running" }) {
  const row = (task) =>
    h(
      "li",
      { key: JSON.stringify([task.dag_id, task.task_id]) },
      h(
        "a.item.ranked",
        { href: durationsAddress(task) },
        h("span.name", clippedName(name(task))),
        h("strong", figure(task)),
        meter(size(task) / size(items[0]), state),
        h("span.sub", detail(task)),
      ),
    );
  return card(title, h("span.sub", about), items.length ? h("ol.items", items.map(row)) : h("p.padded.sub", none));
}

function failuresCard({ items, total }, name) {
  const columns = {
    Task: (task) => h("a.name", { href: durationsAddress(task) }, clippedName(name(task))),
    Failures: (task) => number(task.failures),
    Latest: (task) => h("a", { href: tryAddress(task) }, ago(task.at)),
    Run: runLink,
  };
  const group = ({ pattern, failures, task_count, tasks }) =>
    h(
      "li",
      { key: pattern },
      h(
        "details.failure-group",
        h(
          "summary.item.ranked",
          h("span.error-text.clip", { title: pattern }, pattern),
          h("strong", number(failures)),
          meter(failures / items[0].failures, "failed"),
          h("span.sub", `in ${plural(task_count, "task")}`),
        ),
        h("div.padded", h("p.error-text", tasks[0].error)),
        table(tasks, (task) => JSON.stringify([task.dag_id, task.task_id]), columns),
      ),
    );
  const about = total > items.length ? `The ${items.length} most frequent of ${number(total)}` : "Failed tries";
  const none = empty("No failures", "No try failed in these runs.");
  return card("Failures by error", h("span.sub", about), items.length ? h("ol.items", items.map(group)) : none);
}

function tryAddress({ map_index, try_number, ...task }) {
  return withQuery(taskAddress(task), { map_index: map_index >= 0 ? map_index : null, try_number });
}
