// The partitions of a DAG that have an input but no run, and what each waits for.

import { dagPath } from "../core/address.js";
import { h } from "../core/dom.js";
import { at, empty, listing } from "../parts/blocks.js";
import { dagHeader } from "../parts/headers.js";

const COLUMNS = {
  Partition: (pending) => pending.key && h("span.name", pending.key),
  Date: (pending) => at(pending.date),
  Why: (pending) => h("span.wrap", pending.why),
};

export async function pendingKeysPage(pageState) {
  const [dag, page] = await Promise.all([
    pageState.get(dagPath(pageState.ids)),
    pageState.list(dagPath(pageState.ids, "pending-keys")),
  ]);
  const nothing = empty("No partition is pending", "Every event so far has had its run.");
  return [dagHeader(pageState, dag, "Pending"), listing(page, (pending) => pending.key ?? "", COLUMNS, nothing)];
}
