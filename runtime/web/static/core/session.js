// Who is signed in, and what their role lets them do.

import { get, post, remove } from "./api.js";

const ROLES = ["viewer", "operator", "admin"];

export let me = null;

export const may = (role) => ROLES.indexOf(me?.role) >= ROLES.indexOf(role);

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
