// What someone sees who is not signed in.

import { element, h, render } from "../core/dom.js";
import { signIn } from "../core/session.js";
import { input } from "../forms/fields.js";
import { code, notice } from "../parts/blocks.js";
import { button } from "../parts/controls.js";
import { brand } from "../parts/frame.js";

/** `error` is the API's refusal. Unless it asks for a token, signing in happens elsewhere. */
export function signInPage(error) {
  const elsewhere = [notice("warning", error.message), button("Try again", () => location.reload())];
  return h(
    "main.sign-in",
    h("div.card", h("div.brand", brand()), error.asksForToken ? tokenForm(error.linkProblem) : elsewhere),
  );
}

function tokenForm(linkProblem) {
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
    h("h1", "Sign in"),
    h(
      "p.sub",
      "Open the link that ",
      code("runtime serve"),
      " printed, or paste a token. ",
      code("runtime tokens link"),
      " makes a new link.",
    ),
    input("token", "Token", { type: "password", required: true, autofocus: true }),
    problem,
    h("button.button.primary", "Sign in"),
  );
}
