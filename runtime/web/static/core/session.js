// Who is signed in, and what their role lets them do.

import { get, post, remove } from "./api.js";

export const ROLES = ["viewer", "operator", "admin"];

export let me = null;

/** For `may`: on any DAG or in any project. */
export const SOMEWHERE = Symbol("somewhere");

let dagRoles = new Map();
let pageIds = {};

const covers = (held, role) => ROLES.indexOf(held) >= ROLES.indexOf(role);

export const mayEverywhere = (role) => covers(me?.role, role);
export const mayInAProject = (role) => [me.role, ...Object.values(me.projects)].some((held) => covers(held, role));

/** `on` has a `dag_id`. By default it is the DAG of the page, and with none the role must hold everywhere. */
export function may(role, on = pageIds) {
  if (on === SOMEWHERE) return mayInAProject(role) || [...dagRoles.values()].some((held) => covers(held, role));
  return mayEverywhere(role) || covers(dagRoles.get(on.dag_id), role);
}

export function enterPage(ids) {
  pageIds = ids;
}

/** Reads their roles on DAGs again if the change may have altered one. It tells whether it did. */
export async function learnRoles({ everything }) {
  const isByDag = !mayEverywhere("admin") && (me.groups.length > 0 || Object.keys(me.projects).length > 0);
  if (!isByDag || !everything) return false;
  dagRoles = new Map(Object.entries(await get("me/dags")));
  return true;
}

export async function signIn(token) {
  me = await post("session", { token });
}

/** Uses the secret of a sign-in link if the address has one, and otherwise the cookie. */
export async function resume() {
  const token = new URLSearchParams(location.hash.slice(1)).get("token");
  if (token) {
    const link = location.href;
    history.replaceState(null, "", location.pathname + location.search);
    try {
      return await signIn(token);
    } catch (refusal) {
      if (refusal.isPassing) {
        history.replaceState(null, "", link); // The next try needs the secret.
        throw refusal;
      }
      // A link works once, and this browser may be the one that used it.
      me = await get("me").catch((error) => {
        throw Object.assign(error, { linkProblem: refusal.message });
      });
      return;
    }
  }
  me = await get("me");
}

export async function signOut() {
  await remove("session");
  location.reload();
}
