// Addresses of the lineage page.

import { withQuery } from "../core/address.js";

// Ids may hold dots but no colon, so "dag:task" is never ambiguous.
export const targetOf = ({ dag_id, task_id, uri }) => uri ?? (task_id ? `${dag_id}:${task_id}` : dag_id);

export function lineageAddress(of, question) {
  const run_id = question === "cause" ? of.run_id : null;
  return withQuery("lineage", { target: targetOf(of), question, run_id });
}
