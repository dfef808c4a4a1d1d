// The forms that create and revoke a token.

import { path } from "../core/address.js";
import { post, remove } from "../core/api.js";
import { words } from "../core/format.js";
import { me, ROLES } from "../core/session.js";
import { openForm } from "./dialog.js";
import { input, row, select } from "./fields.js";

export function createTokenForm() {
  const own = Object.keys(me.projects).filter((project) => me.projects[project] === "admin");
  const projects = me.role === "admin" ? { placeholder: "All projects" } : { required: true, value: own.join(", ") };
  const roles = ROLES.map((role) => [role, words(role)]);
  openForm({
    title: "Create a token",
    verb: "Create",
    fields: [
      input("name", "Name", { required: true, pattern: ".*\\S.*", hint: "It is audited as token:NAME." }),
      row(
        select("role", "Role", roles),
        input("days", "Expires in days", { type: "number", min: 0, step: "any", placeholder: "Never" }),
      ),
      input("projects", "Projects", { ...projects, hint: "It has the role in these alone. Put commas between them." }),
    ],
    async submit({ name, role, days, projects }) {
      const names = projects.split(/[\s,]+/).filter(Boolean);
      showSecret(await post("tokens", { name: name.trim(), role, projects: names, days: days ? Number(days) : null }));
    },
  });
}

function showSecret({ name, token }) {
  openForm({
    title: `The token ${name}`,
    about: "Copy it now. It cannot be shown again.",
    verb: "Done",
    fields: [input("token", "Token", { value: token, readonly: true, onfocus: ({ target }) => target.select() })],
    submit() {},
  });
}

export function revokeTokenForm({ name }) {
  openForm({
    title: `Revoke ${name}`,
    about: "Every token, link and browser session of this name ends at once.",
    verb: "Revoke",
    isDangerous: true,
    submit: () => remove(path("tokens", name)).then(() => `Revoked ${name}.`),
  });
}
