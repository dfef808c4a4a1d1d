// Stored schedules, with the next run of each, or why it makes none.

import { h } from "../core/dom.js";
import { addButton, editButtons } from "../forms/manage.js";
import { SCHEDULE } from "../forms/schedule.js";
import { at, clipped, code, dagLink, empty, heading, keyLink, listing, runLink, toolbar } from "../parts/blocks.js";
import { searchFilter } from "../parts/controls.js";

export async function schedulesPage(pageState) {
  const { key } = pageState.query;
  const page = await pageState.list("schedules", { key });
  const advice = key ? "None has this key." : "A stored schedule triggers a DAG with its own conf and key.";
  return [
    heading(pageState, "Schedules", "Stored beside those that DAGs declare", addButton(SCHEDULE)),
    toolbar(searchFilter("key", "Exact key")),
    listing(page, (schedule) => schedule.schedule_id, COLUMNS, empty("No stored schedules", advice)),
  ];
}

const COLUMNS = {
  Schedule: (schedule) => h("span.name", schedule.schedule_id),
  DAG: dagLink,
  When: (schedule) => [code(schedule.cron), " ", h("span.sub", schedule.timezone)],
  Key: keyLink,
  "Next run": (schedule) => at(schedule.next_run_after),
  "Last run": ({ dag_id, last_run_id }) => runLink({ dag_id, run_id: last_run_id }),
  "Why no run": (schedule) => clipped(schedule.why),
  _Actions: (schedule) => editButtons(SCHEDULE, schedule),
};
