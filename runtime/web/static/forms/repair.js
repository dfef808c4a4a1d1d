// Clear, upgrade, mark and cancel, for a run or one of its tasks. Each first shows what it will touch.

import { dagPath, filter, runPath } from "../core/address.js";
import { get, post } from "../core/api.js";
import { h } from "../core/dom.js";
import { instanceName, plural } from "../core/format.js";
import { brokenFileNotice } from "../parts/loading.js";
import { badge, describeCounts } from "../parts/states.js";
import { moveSummary } from "../parts/versions.js";
import { openForm } from "./dialog.js";
import { checkbox, row, select } from "./fields.js";
import { noteField } from "./note.js";
import { previewOf } from "./preview.js";

const MOVES_SHOWN = 5;

const loadProblem = async ({ dag_id }) => brokenFileNotice(await get("load-errors", { dag_id }));
const nameOf = (target) => (target.task_id ? instanceName(target) : "this run");
const whereOf = (target) => `${target.dag_id} · ${target.run_id}`;

function chosen({ task_id, map_index }) {
  return task_id ? { task_ids: [task_id], map_index: map_index >= 0 ? map_index : null } : {};
}

const reach = (target, downstream) =>
  target.task_id && [checkbox("downstream", "Downstream too", downstream), checkbox("upstream", "Upstream too")];

// What is typed here changes no preview, so the form is not told of it.
export const noteOfEdit = (place) =>
  noteField("note", { rows: 2, hint: `Optional. It goes on ${place}.`, oninput: (event) => event.stopPropagation() });

const noteOf = (target) => noteOfEdit(target.task_id ? "each task instance that changes" : "the run");

export const replacedNotes = ({ notes }) =>
  notes > 0 && h("p", `A note that you give replaces ${plural(notes, "earlier note")}.`);

export function movesOf({ moves = [] }) {
  const more = moves.length > MOVES_SHOWN && h("p", `${plural(moves.length - MOVES_SHOWN, "more run")} will move too.`);
  return [moves.slice(0, MOVES_SHOWN).map(moveSummary), more];
}

export const stateField = (value) =>
  select(
    "state",
    "New state",
    [
      ["success", "Success"],
      ["failed", "Failed"],
    ],
    { value, hint: "A success lets the tasks that it had blocked run." },
  );

async function effect(target, request, outcome) {
  const plan = await request;
  const { count, items, revision } = plan;
  const summary = count ? `${plural(count, "task instance")} will ${outcome}.` : "No task would change.";
  const place = (task) => (whereOf(task) === whereOf(target) ? "" : `${whereOf(task)} · `);
  const describe = (task) => [place(task) + instanceName(task), badge(task.state)];
  const { isEmpty, content } = previewOf(summary, items, describe, count);
  return { isEmpty, revision, content: [content, movesOf(plan), replacedNotes(plan)] };
}

/** With a `step`, the task keeps what it recorded before that one. */
export function clearForm(target, step) {
  const what = { run_id: target.run_id, ...chosen(target), from_step: step?.key };
  const send = (values) => post(dagPath(target, "clear"), { ...what, ...values });
  // Of a whole run or a mapped task that has failed, what succeeded is usually worth keeping.
  const onlyFailed = target.state === "failed" && (!target.task_id || Boolean(target.counts));
  openForm({
    title: `Clear ${nameOf(target)}${step ? ` from ${step.name || step.kind}` : ""}`,
    about: whereOf(target),
    verb: "Clear",
    fields: [
      step && h("p", "What ended before this step is kept. It and all that followed run again."),
      row(reach(target, true), !step && checkbox("only_failed", "Only failed", onlyFailed)),
      !step && checkbox("cascade", "Also the tasks of other DAGs that waited for these"),
      checkbox("keep_version", "Keep the run's own version, if there is a newer one"),
      noteOf(target),
    ],
    async preview(values) {
      const tasks = await effect(target, send({ ...values, dry_run: true }), "run again");
      return { ...tasks, content: [await loadProblem(target), tasks.content] };
    },
    async submit(values, { revision }) {
      const { count } = await send({ ...values, revision });
      filter({ try_number: null, line: null });
      return `Cleared ${plural(count, "task instance")}.`;
    },
  });
}

export function upgradeForm(run) {
  const send = (values) => post(runPath(run, "upgrade"), values);
  openForm({
    title: "Upgrade this run",
    about: whereOf(run),
    verb: "Upgrade",
    async preview() {
      const move = await send({ dry_run: true });
      const isEmpty = move.from_version === move.to_version;
      const summary = isEmpty ? h("p", "The run has the newest version.") : moveSummary(move);
      return { isEmpty, revision: move.revision, content: [await loadProblem(run), summary] };
    },
    submit: async (_, { revision }) => `The run has version ${(await send({ revision })).to_version}.`,
  });
}

export function markForm(target) {
  const send = (values) => post(runPath(target, "mark"), { ...chosen(target), ...values });
  const value = target.state === "success" ? "failed" : "success";
  openForm({
    title: `Mark ${nameOf(target)}`,
    about: whereOf(target),
    verb: "Mark",
    fields: [stateField(value), target.task_id && row(reach(target, false)), noteOf(target)],
    async preview(values) {
      const tasks = await effect(target, send({ ...values, dry_run: true }), `be marked ${values.state}`);
      if (target.task_id || (await get(runPath(target))).state === values.state) return tasks;
      const kept = values.state === "failed" ? " Its finished tasks stay as they are." : "";
      return {
        ...tasks,
        isEmpty: false,
        content: [h("p", `The run will be marked ${values.state}.${kept}`), tasks.content],
      };
    },
    async submit(values, { revision }) {
      const { count } = await send({ ...values, revision });
      return target.task_id ? `Marked ${plural(count, "task instance")}.` : `Marked the run ${values.state}.`;
    },
  });
}

export function cancelForm(run) {
  openForm({
    title: "Cancel this run",
    about: whereOf(run),
    verb: "Cancel the run",
    isDangerous: true,
    async preview() {
      const { revision, state, ended_at, is_stopping } = await get(runPath(run));
      if (ended_at) return previewOf(["The run has ended: ", badge(state)], []);
      const tasks = await post(runPath(run, "cancel"), { dry_run: true });
      const summary = is_stopping
        ? `The run is stopping already. This kills ${plural(tasks.length, "teardown")} under way, which may leave things behind.`
        : `${plural(tasks.length, "unfinished task")} will be cancelled. Teardowns still run.`;
      const describe = (task) => [task.task_id, task.counts ? describeCounts(task.counts) : badge(task.state)];
      return { ...previewOf(summary, tasks, describe), isEmpty: false, revision };
    },
    async submit(_, { revision }) {
      await post(runPath(run, "cancel"), { revision });
      const { ended_at } = await get(runPath(run));
      return ended_at ? "The run is cancelled." : "The run is stopping. It ends when its teardowns have.";
    },
  });
}
