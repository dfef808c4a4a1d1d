// Clear and mark many runs: those ticked in a list, or a DAG's by state and logical date.

import { dagPath } from "../core/address.js";
import { post } from "../core/api.js";
import { h } from "../core/dom.js";
import { fromInput, plural } from "../core/format.js";
import { badge, RUN_STATES, stateName } from "../parts/states.js";
import { openForm } from "./dialog.js";
import { checkbox, momentInput, row, select } from "./fields.js";
import { previewOf } from "./preview.js";
import { movesOf, noteOfEdit, replacedNotes, stateField } from "./repair.js";

const REFUSALS_SHOWN = 20;

/** `done` is called once they are changed. */
export const tickedRuns = (runs, done) => ({
  about: `${plural(runs.length, "run")} of the list`,
  path: (verb) => verb,
  chosen: (values) => ({ ...values, runs: runs.map((run) => [run.dag_id, run.run_id]) }),
  done,
});

export const runsOfDag = (dag, state) => ({
  about: dag.dag_id,
  fields: [
    select(
      "run_state",
      "Runs in the state",
      [["", "Any state"], ...RUN_STATES.map((each) => [each, stateName(each)])],
      { value: state || "failed" },
    ),
    row(momentInput("since", "Logical date from"), momentInput("until", "Logical date to")),
  ],
  path: (verb) => dagPath(dag, verb),
  chosen({ run_state, since, until, ...values }) {
    if (!(run_state || since || until)) throw new Error("Choose a state or a date.");
    return { ...values, run_state: run_state || null, since: fromInput(since), until: fromInput(until) };
  },
});

export function clearManyForm(choice) {
  const fields = [
    checkbox("only_failed", "Only failed tasks", true),
    checkbox("keep_version", "Keep each run's own version, if there is a newer one"),
  ];
  open(choice, "Clear", fields, () => "cleared");
}

export const markManyForm = (choice) => open(choice, "Mark", stateField("success"), ({ state }) => `marked ${state}`);

function open(choice, verb, fields, outcome) {
  const send = async (values) => post(choice.path(verb.toLowerCase()), choice.chosen(values));
  openForm({
    title: `${verb} runs`,
    about: choice.about,
    verb,
    fields: [choice.fields, fields, noteOfEdit("each run")],
    preview: async (values) => effect(await send({ ...values, dry_run: true }), outcome(values)),
    async submit(values, { revision }) {
      const { run_count, refused_count } = await send({ ...values, revision });
      choice.done?.();
      const rest = refused_count ? ` ${plural(refused_count, "run")} left out.` : "";
      return `${plural(run_count, "run")} ${outcome(values)}.${rest}`;
    },
  });
}

function effect(plan, outcome) {
  const { count, runs, run_count, refused, refused_count, revision } = plan;
  const summary = run_count
    ? `${plural(run_count, "run")} will be ${outcome}, with ${plural(count, "task instance")}.`
    : "No run would change.";
  const describe = (run) => [`${run.dag_id} · ${run.run_id}`, badge(run.state)];
  const { isEmpty, content } = previewOf(summary, runs, describe, run_count);
  const reasons = refused.slice(0, REFUSALS_SHOWN).map((each) => h("li", h("span.error-text", each.reason)));
  const leftOut = refused_count > 0 && [
    h("p", `${plural(refused_count, "run")} cannot, and will be left out.`),
    h("ul", reasons),
  ];
  return { isEmpty, revision, content: [leftOut, content, movesOf(plan), replacedNotes(plan)] };
}
