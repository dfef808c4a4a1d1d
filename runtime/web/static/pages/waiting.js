// Tasks that wait without holding a slot: approvals, sensors and triggers.

import { h } from "../core/dom.js";
import { answerButtons } from "../forms/answer.js";
import { decisionButtons, whoMayAnswer } from "../forms/approval.js";
import { replaceSignalForm, signalForm } from "../forms/signal.js";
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
  const { only } = pageState.query;
  return [
    heading(pageState, "Waiting", "Sensors, triggers, signals and approvals. None of them holds a slot."),
    toolbar(segmentFilter("only", "Shown", { "": "All", approvals: "Approvals", signals: "Signals sent" })),
    await (only === "signals" ? signals(pageState) : waits(pageState, only === "approvals")),
  ];
}

async function waits(pageState, only_approvals) {
  const nothing = empty("Nothing is waiting", "Sensors between checks, deferred tasks and approvals are listed here.");
  return listing(await pageState.list("waiting", { only_approvals }), taskKey, COLUMNS, nothing);
}

async function signals(pageState) {
  const nothing = empty("No signals", "Signals and the answers to approvals are listed here.");
  const key = ({ name, dag_id, run_id }) => JSON.stringify([name, dag_id, run_id]);
  return listing(await pageState.list("signals"), key, SIGNAL_COLUMNS, nothing);
}

// An answer stands until its task is cleared.
const isAnswer = ({ name }) => /^(approval|runtime:answer):/.test(name);

const SIGNAL_COLUMNS = {
  Signal: (signal) => h("span.name.wrap", signal.name),
  DAG: (signal) => (signal.dag_id ? dagLink(signal) : "All"),
  Run: (signal) => (signal.run_id ? runLink(signal) : "All"),
  Payload: (signal) => h("code.wrap", JSON.stringify(signal.payload).slice(0, 300)),
  By: (signal) => signal.actor,
  Sent: (signal) => ago(signal.sent_at),
  _Actions: (signal) => !isAnswer(signal) && action("Replace", () => replaceSignalForm(signal), { on: signal }),
};

function awaited(wait) {
  const { subject, signal, awaits, trigger, wake_at } = wait;
  if (subject !== null) return h("div", h("span.name.wrap", subject), whoMayAnswer(wait.question));
  if (trigger?.endsWith(".DurableWaits") && (signal || !wake_at)) {
    return h("span.wrap", awaits[0].toUpperCase() + awaits.slice(1), wake_at && [", until ", at(wake_at)]);
  }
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
    if (wait.receives.length) return answerButtons(wait);
    return Boolean(wait.signal) && action("Send signal", () => signalForm(wait), { on: wait });
  },
};
