// What needs attention, what is running and what comes next.

import { dagPath, runPath, taskAddress, withQuery } from "../core/address.js";
import { h } from "../core/dom.js";
import { clockTime, dateTime, duration, instanceName, number, plural, took } from "../core/format.js";
import { decisionButtons } from "../forms/approval.js";
import { ago, card, clippedName, dagLink, empty, heading, runKey, tag, taskKey } from "../parts/blocks.js";
import { loadErrorItem, noDags } from "../parts/loading.js";
import { describeCounts, legend, mark, shares, total } from "../parts/states.js";

const HOUR = 3_600_000;
const SHOWN = 8;
const CAUSES_SHOWN = 3;

const isSettled = (failure) => failure.is_recovered || failure.is_retired;

export async function overviewPage(pageState) {
  const data = await pageState.get("overview");
  const { counts, activity, failures } = data;
  const about = `${plural(counts.dags, "DAG")}${counts.paused ? `, ${number(counts.paused)} paused` : ""}`;
  const earlier = failures.filter(isSettled);
  const isWholeDay = Date.parse(data.now) - Date.parse(activity.since) > 23.9 * HOUR;
  const span = isWholeDay ? "in 24 hours" : `since ${clockTime(activity.since)}`;
  const runs = (count) => (count === 1 ? "run" : "runs");
  return [
    heading(pageState, "Overview", about),
    h(
      "div.tiles",
      tile("failed", "Failed", activity.runs.failed, `${runs(activity.runs.failed)} ${span}`, "runs?state=failed"),
      tile(
        "running",
        "Running",
        counts.running,
        `${runs(counts.running)}, ${number(counts.queued)} queued`,
        "runs?state=running",
      ),
      tile("deferred", "Waiting", counts.waiting, "sensors, signals and approvals", "waiting"),
      tile(
        "success",
        "Succeeded",
        activity.runs.success,
        `${runs(activity.runs.success)} ${span}`,
        "runs?state=success",
      ),
    ),
    h(
      "div.columns",
      h(
        "div.stack",
        attention(data),
        earlier.length > 0 && card("Failed earlier", null, h("ul.items", earlier.map(failureItem))),
      ),
      h("div.stack", activityCard(data), liveCard(data), upcomingCard(data)),
    ),
  ];
}

function tile(state, label, count, unit, href) {
  return h(
    "a.card.tile",
    { href },
    h("span.line-up", h("span.mark", { "data-state": state }), label),
    h("span", h("strong", number(count ?? 0)), h("span.sub", unit)),
  );
}

function attention({ counts, failures, load_errors, unschedulable, held, approvals, stale }) {
  const standing = failures.filter((failure) => !isSettled(failure));
  const items = [
    standing.map(failureItem),
    moreItem(counts.failing - standing.length, "more failing DAG", "runs?state=failed"),
    stale.map(staleItem),
    moreItem(counts.stale - stale.length, "more stale asset", "assets"),
    held.map(heldItem),
    moreItem(counts.held - held.length, "more held run", "runs?state=running"),
    approvals.map(approvalItem),
    moreItem(counts.approvals - approvals.length, "more approval", "waiting"),
    load_errors.map(loadErrorItem),
    unschedulable.map(unschedulableItem),
    moreItem(counts.unschedulable - unschedulable.length, "more unschedulable DAG", "dags"),
  ];
  const count =
    counts.failing + counts.stale + counts.held + counts.approvals + load_errors.length + counts.unschedulable;
  const calm = counts.dags ? empty("All clear", "No DAG is failing, and nothing waits for a decision.") : noDags();
  return card("Needs attention", count > 0 && tag(number(count)), count ? h("ul.items", items) : calm);
}

const moreItem = (count, noun, href) =>
  count > 0 && h("li.item", { key: noun }, h("a", { href }, `And ${plural(count, noun)}`));

function failureItem(failure) {
  const { task_id, dag_id, error, run_id } = failure;
  const where = task_id ? `${dag_id} / ${instanceName(failure)}` : dag_id;
  return h(
    "li",
    { key: runKey(failure) },
    h(
      "a.item",
      { href: task_id ? taskAddress(failure) : runPath(failure) },
      mark("failed"),
      h(
        "div.grow",
        h("div.name", clippedName(where)),
        error && h("div.error-text.clip", { title: error }, error),
        h(
          "div.sub.clip",
          isSettled(failure) && [failure.is_retired ? tag("Retired", "warning") : tag("Succeeded since"), " "],
          ago(failure.ended_at),
          ` · ${run_id}`,
          failure.failures > 1 && ` · ${failure.failures} recent failures`,
        ),
      ),
      h("span.button", task_id ? "Open log" : "Open run"),
    ),
  );
}

function staleItem({ uri, updated_at, fresh_within, causes }) {
  return h(
    "li",
    { key: `stale ${uri}` },
    h(
      "a.item",
      { href: withQuery("assets", { uri }) },
      mark("up_for_retry"),
      h(
        "div.grow",
        h("div.name", clippedName(`${uri} is too old`)),
        causes.slice(0, CAUSES_SHOWN).map(({ text }) => h("div.clip", { title: text }, text)),
        h(
          "div.sub.clip",
          updated_at ? ["Updated ", ago(updated_at)] : "Never updated",
          ` · fresh within ${duration(fresh_within)}`,
        ),
      ),
      h("span.button", "Open asset"),
    ),
  );
}

function heldItem(run) {
  const [[task_id, reason]] = Object.entries(run.held);
  return h(
    "li",
    { key: `held ${runKey(run)}` },
    h(
      "a.item",
      { href: runPath(run) },
      mark("scheduled"),
      h(
        "div.grow",
        h("div.name", clippedName(`${run.dag_id} / ${task_id} is held`)),
        h("div", reason),
        h("div.sub.clip", run.run_id),
      ),
      h("span.button", "Open run"),
    ),
  );
}

function approvalItem(wait) {
  return h(
    "li.item",
    { key: taskKey(wait) },
    mark("deferred"),
    h(
      "div.grow",
      h("a.name.clip", { href: taskAddress(wait) }, wait.subject),
      h("div.sub.clip", ago(wait.since), ` · ${wait.dag_id} / ${instanceName(wait)} asks for approval`),
    ),
    decisionButtons(wait),
  );
}

function unschedulableItem(dag) {
  return h(
    "li.item",
    { key: `schedule ${dag.dag_id}` },
    mark("upstream_failed"),
    h("div.grow", h("div", dagLink(dag), " cannot be scheduled"), h("div.error-text", dag.error)),
  );
}

function activityCard({ now, activity }) {
  const byHour = new Map(activity.hours.map((hour) => [Date.parse(hour.start), hour.runs]));
  const last = Math.floor(Date.parse(now) / HOUR) * HOUR;
  const hours = Array.from({ length: 25 }, (_, place) => last - (24 - place) * HOUR);
  const most = Math.max(1, ...[...byHour.values()].map(total));
  const column = (hour) => {
    const runs = byHour.get(hour) ?? {};
    const title = `${dateTime(hour).slice(0, 16)}: ${describeCounts(runs) || "no runs"}`;
    return h("div", { title }, h("div", { style: { height: `${(100 * total(runs)) / most}%` } }, shares(runs)));
  };
  return card(
    "Runs by hour",
    h("span.sub", plural(total(activity.runs), "run")),
    h("div.hours", { role: "img", "aria-label": describeCounts(activity.runs) || "No runs" }, hours.map(column)),
    h(
      "div.hours-axis.sub",
      hours.filter((_, place) => place % 6 === 0).map((hour) => h("span", clockTime(hour))),
    ),
    legend(new Set(Object.keys(activity.runs))),
  );
}

function briefList(items, line, nothing) {
  return items.length ? h("ul.items.brief", items.slice(0, SHOWN).map(line)) : h("p.padded.sub", nothing);
}

function liveCard({ live }) {
  const line = (run) =>
    h(
      "li",
      { key: runKey(run) },
      h(
        "a.item",
        { href: runPath(run) },
        mark(run.state),
        h("span.name.clip", clippedName(run.dag_id)),
        h("span.sub.grow", clippedName(run.run_id)),
        h("span.sub", took(run)),
      ),
    );
  const all = h("a", { href: "runs?state=running" }, "See all");
  return card("Under way", live.length > SHOWN && all, briefList(live, line, "No run is under way."));
}

function upcomingCard({ upcoming }) {
  const line = (dag) =>
    h(
      "li",
      { key: dag.dag_id },
      h(
        "a.item",
        { href: dagPath(dag) },
        h("span.name.clip", clippedName(dag.dag_id)),
        h("span.sub.clip.grow", dag.schedule),
        h("span.sub", ago(dag.next_run_after)),
      ),
    );
  return card("Up next", null, briefList(upcoming, line, "No run is scheduled."));
}
