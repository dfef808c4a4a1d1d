// Which task groups are open. The reader's choices live in the address, so a shared one shows the same.

import { currentQuery, go, here } from "./address.js";

const listed = (text) => new Set(text?.split(",")); // An id has no comma.

/** A function that tells whether a group is open. One that holds the selected task is, unless the reader closed it. */
export function folding(query, isOpenByDefault) {
  const [open, closed] = [listed(query.open), listed(query.closed)];
  const others = query.groups ? query.groups === "open" : isOpenByDefault;
  return (id, holdsSelection) => !closed.has(id) && (open.has(id) || holdsSelection || others);
}

export function fold(ids, isOpen) {
  const query = currentQuery();
  const [open, closed] = [listed(query.open), listed(query.closed)];
  for (const id of ids) {
    (isOpen ? open : closed).add(id);
    (isOpen ? closed : open).delete(id);
  }
  go(here({ open: [...open].join(), closed: [...closed].join() }), { replace: true });
}

export const foldAll = (isOpen) =>
  go(here({ groups: isOpen ? "open" : "closed", open: null, closed: null }), { replace: true });
