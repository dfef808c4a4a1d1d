// What someone sees who is not signed in.

import { ownAddress, withQuery } from "../core/address.js";
import { ApiError } from "../core/api.js";
import { element, h, render } from "../core/dom.js";
import { signIn } from "../core/session.js";
import { input } from "../forms/fields.js";
import { code, notice } from "../parts/blocks.js";
import { button } from "../parts/controls.js";
import { brand } from "../parts/frame.js";

/** What the server has written into the page: where single sign-on begins, and why it failed. */
const fact = (name) => document.querySelector(`meta[name="${name}"]`)?.content;

/** Throws if this page is the end of a single sign-on that failed. The next try leads where that was to. */
export function checkArrival() {
  if (!fact("refusal")) return;
  history.replaceState(null, "", fact("asked-for"));
  throw new ApiError(401, fact("refusal"), { asksForToken: true });
}

/** `error` is the API's refusal. Unless it asks for a token, signing in happens elsewhere. */
export function signInPage(error) {
  const elsewhere = [notice("warning", error.message), button("Try again", () => location.reload())];
  return h("main.sign-in", h("div.card", h("div.brand", brand()), error.asksForToken ? ways(error) : elsewhere));
}

function ways({ linkProblem }) {
  const title = h("h1", "Sign in");
  if (!fact("sign-in")) return [title, tokenForm(linkProblem, { isOnlyWay: true })];
  // The target keeps the pages from taking it for one of their own links.
  const link = (tag, label, query) =>
    h(tag, { href: withQuery(fact("sign-in"), { next: ownAddress(), ...query }), target: "_self" }, label);
  return [
    title,
    fact("refusal") && h("div", { role: "alert" }, notice("error", fact("refusal"))),
    link("a.button.primary", "Sign in with single sign-on"),
    link("a.button", "Use another account", { afresh: 1 }),
    h("details", { open: Boolean(linkProblem) }, h("summary", "Use a token"), tokenForm(linkProblem, {})),
  ];
}

function tokenForm(linkProblem, { isOnlyWay = false }) {
  const problem = element("div", { role: "alert" }, linkProblem && notice("error", linkProblem));
  async function onsubmit(event) {
    event.preventDefault();
    try {
      await signIn(event.target.elements.token.value);
      location.reload();
    } catch (refusal) {
      render(problem, notice("error", refusal.message));
    }
  }
  return h(
    "form",
    { onsubmit },
    h(
      "p.sub",
      "Open the link that ",
      code("runtime serve"),
      " printed, or paste a token. ",
      code("runtime tokens link"),
      " makes a new link.",
    ),
    input("token", "Token", { type: "password", required: true, autofocus: isOnlyWay }),
    problem,
    h("button.button", { class: isOnlyWay && "primary" }, "Sign in"),
  );
}
