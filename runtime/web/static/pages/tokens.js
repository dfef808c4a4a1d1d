// Tokens, unused sign-in links and browser sessions. An admin of a project sees those of the project.

import { h } from "../core/dom.js";
import { words } from "../core/format.js";
import { createTokenForm, revokeTokenForm } from "../forms/token.js";
import { ago, code, empty, heading, listing, tag } from "../parts/blocks.js";
import { button } from "../parts/controls.js";

export async function tokensPage(pageState) {
  const page = { items: await pageState.get("tokens") };
  const create = button("Create token", createTokenForm, { kind: "primary", symbol: "plus" });
  const nothing = empty("No tokens", ["A program sends one as ", code("Authorization: Bearer TOKEN"), "."]);
  return [
    heading(pageState, "Tokens", "What opens the API and the pages", create),
    listing(page, (token) => JSON.stringify([token.name, token.kind, token.created_at]), COLUMNS, nothing),
  ];
}

function reach({ role, projects }) {
  const label = ([project, held]) => tag(held === role ? project : `${project}: ${held}`);
  const named = Object.entries(projects).map(label);
  return named.length ? h("div.line-up", named) : role && h("span.sub", "All");
}

const COLUMNS = {
  Name: (token) => h("span.name", token.name),
  Role: (token) => token.role && words(token.role),
  Projects: reach,
  Kind: (token) => words(token.kind),
  Created: (token) => ago(token.created_at),
  Expires: (token) => ago(token.expires_at),
  _Actions: (token) =>
    h(
      "div.actions",
      button("Revoke", () => revokeTokenForm(token), { kind: "small", name: `Revoke ${token.name}` }),
    ),
};
