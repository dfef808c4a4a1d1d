// The project that a pool, a variable or a connection belongs to, and who may manage it.

import { h } from "../core/dom.js";
import { mayEverywhere, mayInAProject, me } from "../core/session.js";
import { tag } from "../parts/blocks.js";
import { input, select } from "./fields.js";

const operated = () => Object.keys(me.projects).filter((name) => me.projects[name] !== "viewer");

export const mayManage = ({ project }) =>
  project ? mayEverywhere("operator") || operated().includes(project) : mayEverywhere("admin");

export const mayManageAny = () => mayInAProject("operator");

export const ownerTag = ({ project }) => (project ? tag(project) : h("span.faint", "Shared"));

/** Only an admin may leave it empty, for what is shared. */
export function ownerField(value) {
  const hint = "Only this project's tasks get it.";
  if (mayEverywhere("admin"))
    return input("project", "Project", { value: value ?? "", hint, placeholder: "Shared by all projects" });
  if (mayEverywhere("operator")) return input("project", "Project", { value: value ?? "", hint, required: true });
  const choices = operated().map((name) => [name, name]);
  return select("project", "Project", choices, { value: value ?? operated()[0], hint });
}

export const chosenOwner = (values) => values.project.trim() || null;
