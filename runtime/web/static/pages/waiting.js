// Tasks that wait without holding a slot: approvals, sensors and triggers.

import { h } from "../core/dom.js";
import { decisionButtons, signalForm } from "../forms/approval.js";
import { ago, code, dagLink, empty, heading, listing, runLink, taskKey, taskLink, toolbar } from "../parts/blocks.js";
import { action, segmentFilter } from "../parts/controls.js";
import { badge } from "../parts/states.js";

export async function waitingPage(pageState) {
  const page = await pageState.list("waiting", { only_approvals: pageState.query.only === "approvals" });
  const nothing = empty("Nothing is waiting", "Sensors between checks, deferred tasks and approvals are listed here.");
  return [
    heading(pageState, "Waiting", "Sensors, triggers and approvals. None of them holds a slot."),
    toolbar(segmentFilter("only", "Tasks shown", { "": "All", approvals: "Approvals" })),
    listing(page, taskKey, COLUMNS, nothing),
  ];
}

function awaited({ subject, signal, trigger, wake_at }) {
  if (subject !== null) return h("span.name.wrap", subject);
  if (signal) return ["The signal ", code(signal)];
  if (!trigger) return "Its next check";
  return [trigger.split(".").at(-1), wake_at && [", ", ago(wake_at)]];
}

const COLUMNS = {
  State: (wait) => badge(wait.state),
  Task: taskLink,
  DAG: dagLink,
  Run: runLink,
  "Waits for": awaited,
  Since: (wait) => ago(wait.since),
  _Actions(wait) {
    if (wait.subject !== null) return decisionButtons(wait);
    return Boolean(wait.signal) && action("Send signal", () => signalForm(wait));
  },
};
