// Tasks that wait without holding a slot: approvals, sensors and triggers.

import { h } from "../core/dom.js";
import { decisionButtons, signalForm } from "../forms/approval.js";
import {
  ago,
  at,
  code,
  dagLink,
  empty,
  heading,
  listing,
  runLink,
  taskKey,
  taskLink,
  toolbar,
} from "../parts/blocks.js";
import { action, segmentFilter } from "../parts/controls.js";
import { lineageAddress } from "../parts/lineage-links.js";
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

function awaited(wait) {
  const { subject, signal, awaits, trigger, wake_at } = wait;
  if (subject !== null) return h("span.name.wrap", subject);
  if (signal) return ["The signal ", code(signal)];
  if (wake_at) return [at(wake_at), ", ", ago(wake_at)];
  const text = awaits[0].toUpperCase() + awaits.slice(1);
  if (!trigger?.endsWith(".ExternalTrigger")) return h("span.wrap", text);
  return h("a.wrap", { href: lineageAddress(wait, "cause"), title: "Find the cause" }, text);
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
