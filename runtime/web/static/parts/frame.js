// What surrounds every page: the menu, the reader's preferences and their name.

import { h } from "../core/dom.js";
import { words, zoneName } from "../core/format.js";
import { prefer, preferences } from "../core/preferences.js";
import { mayInAProject, me, signOut } from "../core/session.js";
import { iconButton, segments } from "./controls.js";
import { icon } from "./icons.js";
import { toast } from "./toast.js";

const MENU = [
  [null, ["overview", "dags", "runs", "history", "logs", "waiting", "schedules", "backfills"]],
  ["Data", ["assets", "lineage"]],
  ["Manage", ["pools", "variables", "connections", "tokens", "audit"]],
];
const NEEDS = { variables: "operator", connections: "operator", tokens: "admin" };
const THEMES = { system: "Auto", light: "Light", dark: "Dark" };
const ZONES = { local: "Local time", utc: "UTC" };

export const brand = () => [h("img", { src: "static/icon.svg", alt: "" }), "runtime"];

export function frame({ section, isLive, redraw }, page) {
  const skip = () => document.querySelector("main").focus();
  const status = h("span.live", { class: !isLive && "lost" }, isLive ? "Live" : "Reconnecting");
  return h(
    "div.frame",
    h("button.button.skip", { onclick: skip }, "Skip to the content"),
    h(
      "aside.sidebar",
      h("div.sidebar-head", h("a.brand", { href: "./" }, brand()), status),
      h(
        "nav.menu",
        { "aria-label": "Main" },
        MENU.map((group) => menuGroup(group, section)),
      ),
      h(
        "div.sidebar-foot",
        preference("theme", "Theme", THEMES, redraw),
        preference("zone", `Times are in ${zoneName()}`, ZONES, redraw),
        account(),
      ),
    ),
    h("main", { tabindex: -1 }, page),
  );
}

function menuGroup([heading, names], section) {
  const allowed = names.filter((name) => !NEEDS[name] || mayInAProject(NEEDS[name]));
  const links = allowed.map((name) => {
    const href = name === "overview" ? "./" : name;
    const label = name === "dags" ? "DAGs" : words(name);
    return h("a", { href, "aria-current": href === section ? "page" : null }, icon(name), label);
  });
  return [heading && h("div.menu-heading", heading), links];
}

function preference(name, label, choices, redraw) {
  return segments(label, choices, preferences[name], (value) => {
    prefer(name, value);
    redraw();
  });
}

function account() {
  const inProjects = Object.entries(me.projects).map(([project, role]) => `${role} in ${project}`);
  const roles = words([me.role, ...inProjects].filter(Boolean).join(", ") || "by group");
  const leave = () => signOut().catch((error) => toast(error.message));
  return h(
    "div.account",
    h("span.avatar", { "aria-hidden": true }, [...me.name][0]),
    h("div.grow", h("div.clip", { title: me.name }, me.name), h("div.sub.clip", { title: roles }, roles)),
    me.uses_tokens && iconButton("leave", "Sign out", leave),
  );
}
