// Starts the pages: signs in, shows the page that the address names, and keeps it up to date.

import { followLinks, go, match } from "./core/address.js";
import { ApiError } from "./core/api.js";
import { h, render } from "./core/dom.js";
import { watchChanges } from "./core/live.js";
import { PageState } from "./core/page-state.js";
import { settleScroll } from "./core/scroll.js";
import { enterPage, learnRoles, resume } from "./core/session.js";
import { checkArrival, signInPage } from "./pages/sign-in.js";
import { empty, notice } from "./parts/blocks.js";
import { button } from "./parts/controls.js";
import { frame } from "./parts/frame.js";
import { ROUTES } from "./routes.js";

const TICK = 10_000;
const root = document.getElementById("app");
const shown = { section: null, content: null, problem: null, isLive: true };
let pageState = null;
let pathname = null;

function paint() {
  const { section, content, problem, isLive } = shown;
  const stale = problem && content && notice("warning", `${problem.message} This may be out of date.`);
  const page = h("div.page", { key: pathname }, stale, content ?? failure(problem));
  render(root, frame({ section, isLive, redraw: () => pageState.redraw() }, page));
  document.title = [pageState.title, "runtime"].filter(Boolean).join(" · ");
}

function failure(error) {
  const title = error.status === 404 ? "Not found" : "This page cannot be shown";
  const retry = error.isPassing && button("Try again", () => pageState.refresh());
  return empty(title, error.message, retry || h("a.button", { href: "./" }, "Go to the overview"));
}

function show(content, error = null) {
  if (error?.status === 401) return askToSignIn(error);
  if (error && !(error instanceof ApiError)) console.error(error);
  const isFirst = !shown.content && !shown.problem;
  Object.assign(shown, { content: error?.isPassing ? shown.content : content, problem: error });
  paint();
  if (content) settleScroll(pageState.query);
  if (isFirst && document.activeElement === document.body) root.querySelector("main").focus({ preventScroll: true });
}

function askToSignIn(error) {
  pageState?.close();
  for (const dialog of document.querySelectorAll("dialog")) dialog.close();
  document.title = "Sign in · runtime";
  render(root, signInPage(error));
}

async function notFound() {
  throw new ApiError(404, "No page has this address.");
}

function route() {
  if (location.hash.startsWith("#token=")) return location.reload();
  if (location.pathname === pathname) return pageState.redraw();
  const [pattern, section, page] = ROUTES.find(([pattern]) => match(pattern)) ?? [];
  pageState?.close();
  for (const dialog of document.querySelectorAll("dialog")) dialog.close();
  pathname = location.pathname;
  Object.assign(shown, { section, content: null, problem: null });
  pageState = new PageState(page ?? notFound, page ? match(pattern) : {}, show);
  enterPage(pageState.ids);
  pageState.redraw();
}

// Without the stream, each failed attempt to open it refreshes the page instead.
function onChange(change) {
  const wasLive = shown.isLive;
  shown.isLive = change !== null;
  pageState.notice(change && wasLive ? change : { everything: true });
  // If this fails, so does the page's own request, which says why.
  if (change)
    learnRoles(change).then(
      (isNew) => isNew && pageState.redraw(),
      () => {},
    );
}

function onKey(event) {
  if (event.key !== "/" || event.target.closest("input, textarea, select, dialog")) return;
  event.preventDefault();
  const search = root.querySelector("input[type=search]");
  if (search) search.focus();
  else go("dags");
}

async function start() {
  try {
    checkArrival();
    await resume();
    await learnRoles({ everything: true });
  } catch (error) {
    addEventListener("hashchange", () => location.reload());
    return askToSignIn(error);
  }
  followLinks();
  addEventListener("popstate", route);
  addEventListener("keydown", onKey);
  addEventListener("acted", () => pageState.refresh());
  route();
  watchChanges(onChange);
  // Times such as "3m ago" move on by themselves, and a failed fetch is tried again.
  setInterval(() => document.hidden || pageState.redraw(), TICK);
}

start();
