// Answers about the past: of all DAGs, of one, of one of its tasks, and its calendar.

import { dagPath, here, taskPath } from "../core/address.js";
import { h } from "../core/dom.js";
import { clockTime, dateTime, number, zoneName } from "../core/format.js";
import { at, card, empty, heading, listing, runKey, runLink, spacer, table, toolbar } from "../parts/blocks.js";
import { addDays, addMonths, calendar } from "../parts/calendar.js";
import { pager, selectFilter } from "../parts/controls.js";
import { findings } from "../parts/findings.js";
import { dagHeader } from "../parts/headers.js";
import { deployName, runChart, seconds } from "../parts/run-chart.js";
import { badge, describeCounts, legend, mostPressing, shares } from "../parts/states.js";
import { graphOf } from "../parts/task-panel.js";

const MONTHS = 12;
const IS_DAY = /^\d{4}-\d\d-\d\d$/;

export async function historyPage(pageState) {
  return [heading(pageState, "History", "What was slow and what failed, in all DAGs"), await findings(pageState)];
}

export async function dagHistoryPage(pageState) {
  const dag = await pageState.get(dagPath(pageState.ids));
  return [dagHeader(pageState, dag, "History"), await findings(pageState, dag.dag_id)];
}

export async function durationsPage(pageState) {
  const dag = await pageState.get(dagPath(pageState.ids));
  const names = (await graphOf(pageState, dag)).tasks.map((task) => task.task_id);
  const task_id = pageState.query.task ?? names[0];
  const header = dagHeader(pageState, dag, "Durations");
  if (!task_id) return [header, h("div.card", empty("No tasks", "This DAG has none."))];
  const page = await pageState.list(dagPath(dag, "tasks", task_id, "history"), { limit: 100 });
  const choices = [...new Set([...names, task_id])].map((name) => [name, name]);
  const series = { dag_id: dag.dag_id, task_id, runs: page.runs.toReversed(), deploys: page.deploys };
  const none = empty("No runs yet", "A run appears here once it has ended.");
  return [
    header,
    toolbar(selectFilter("task", "Task", choices, task_id)),
    page.runs.length ? durationCards(series) : h("div.card", none),
    pager(page),
  ];
}

function durationCards(series) {
  const { runs, deploys } = series;
  const isMapped = runs.some((run) => run.instances > 1);
  const about = (text) => h("span.sub", isMapped ? `${text}, as a mean of the instances` : text);
  const deployed = new Map(deploys.map((deploy) => [deploy.run_id, deploy]));
  const figures = table(runs.toReversed(), (run) => run.run_id, {
    Run: ({ run_id }) => h("a.id", { href: taskPath({ ...series, run_id }) }, run_id),
    State: (run) => badge(run.state),
    Ended: (run) => at(run.ended_at),
    Took: (run) => seconds(run.seconds),
    ...(isMapped && { Longest: (run) => seconds(run.longest_seconds), Instances: (run) => number(run.instances) }),
    Waited: (run) => seconds(run.waited_seconds),
    Retries: (run) => number(run.retries),
    Deploy: (run) => deployed.has(run.run_id) && deployLink(series, deployed.get(run.run_id)),
  });
  return [
    card(
      "Duration",
      about("Of the last try"),
      runChart("Duration in each run", "seconds", series),
      h(
        "div.legend",
        legend(new Set(runs.map((run) => run.state))),
        runs.some((run) => run.retries) && h("span.badge.key-retried", "Tried again"),
        deploys.length > 0 && h("span.badge.key-deploy", "Deploy"),
      ),
    ),
    card(
      "Waiting time",
      about("From being ready to the first try"),
      runChart("Wait in each run", "waited_seconds", series),
    ),
    h("details.card.figures", h("summary", "The figures as a table"), figures),
  ];
}

const deployLink = (dag, deploy) =>
  h("a", { href: `${dagPath(dag, "source")}?version=${deploy.version}` }, deployName(deploy));

export async function calendarPage(pageState) {
  const dag = await pageState.get(dagPath(pageState.ids));
  const { day, month } = pageState.query;
  const timezone = zoneName();
  const latest = IS_DAY.test(month) && Date.parse(month) ? month : dateTime(Date.now()).slice(0, 10);
  const first = addMonths(latest, 1 - MONTHS);
  const last = addDays(addMonths(latest, 1), -1);
  const count = (Date.parse(last) - Date.parse(first)) / 86_400_000 + 1;
  const found = await pageState.get(dagPath(dag, "calendar"), { days: count, until: last, timezone });
  const entry = ({ day, runs }) => {
    const state = mostPressing(Object.keys(runs));
    return [day, { state, text: describeCounts(runs), shares: shares(runs), href: here({ day, after: null }) }];
  };
  const turn = (label, months) =>
    h("a.button", { href: here({ month: addMonths(latest, months), day: null, after: null }) }, label);
  const days = new Map(found.map(entry));
  return [
    dagHeader(pageState, dag, "Calendar"),
    toolbar(
      turn("Earlier", -MONTHS),
      turn("Later", MONTHS),
      spacer(),
      h("span.sub", `By logical date, in ${timezone}`),
    ),
    h(
      "div",
      { class: day ? "columns" : "stack" },
      h(
        "div.card",
        found.length
          ? calendar("Runs by day", { first: found[0].day, last, days, chosen: day })
          : empty("No runs", `None is dated from ${first} to ${last}.`),
        legend(new Set(found.flatMap(({ runs }) => Object.keys(runs)))),
      ),
      day && (await runsOfDay(pageState, dag, day, timezone)),
    ),
  ];
}

async function runsOfDay(pageState, dag, day, timezone) {
  const page = await pageState.list(dagPath(dag, "calendar", "runs"), { day, timezone });
  const columns = {
    State: (run) => badge(run.state),
    Run: runLink,
    Time: (run) => clockTime(run.logical_date ?? run.run_after),
  };
  const runs = listing(page, runKey, columns, empty("No runs", "None is dated on this day."));
  return h("section.stack", { "aria-label": `Runs of ${day}` }, h("h2", `Runs of ${day}`), runs);
}
