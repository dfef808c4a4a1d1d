// An asset's partitions: a calendar of those that are times, and a table.

import { here } from "../core/address.js";
import { h } from "../core/dom.js";
import { dateTimeIn, number, words } from "../core/format.js";
import { ago, card, clipped, empty, listing, runLink, spacer, toolbar } from "./blocks.js";
import { calendar, yearsOfMonths } from "./calendar.js";
import { segmentFilter } from "./controls.js";
import { badge, shares } from "./states.js";

// The state of a task that each is drawn as. A day shows the first that any of its keys has.
const LOOKS = { failed: "failed", stale: "up_for_retry", missing: "none", running: "running", present: "success" };
const STATES = Object.keys(LOOKS);

const among = (counts) => STATES.filter((state) => counts[state]);
const counted = (counts, state) => `${number(counts[state])} ${state}`;

export async function partitionsOf(pageState, uri) {
  const { since, until, day, state } = pageState.query;
  const chosen = day ? { since: day, until: `${day}T23:59:59` } : { since, until };
  const [whole, page] = await Promise.all([
    day || state ? pageState.get("partitions", { uri, since, until, limit: 1 }) : null,
    pageState.list("partitions", { uri, state, ...chosen }),
  ]);
  const span = whole ?? page;
  const choices = { "": "All", ...Object.fromEntries(STATES.map((each) => [each, words(each)])) };
  const columns = {
    Key: ({ key }) => h("span.name", key),
    State: (each) => badge(LOOKS[each.state], words(each.state)),
    Updated: (each) => ago(each.updated_at),
    Run: runLink,
    Why: ({ reasons }) => clipped(reasons.join(" ")) || null,
  };
  return [
    span.grain && calendarCard(span, day),
    toolbar(
      segmentFilter("state", "State", choices),
      spacer(),
      day && h("a.button", { href: here({ day: null, after: null }) }, `Only ${day}. Show all`),
    ),
    listing(page, ({ key }) => key, columns, empty("No partitions", "None of these has that state.")),
  ];
}

function calendarCard({ grain, timezone, since, until, earlier, later, counts, days }, chosen) {
  const entry = ([day, own]) => {
    const states = among(own);
    const isOne = states.length === 1 && own[states[0]] === 1;
    const text = isOne ? states[0] : states.map((state) => counted(own, state)).join(", ");
    const bar = states.length > 1 && shares(Object.fromEntries(states.map((state) => [LOOKS[state], own[state]])));
    return [day, { state: LOOKS[states[0]], text, href: here({ day, after: null }), shares: bar }];
  };
  const [first, last] = [since, until].map((moment) => dateTimeIn(timezone, moment).slice(0, 10));
  const draw = grain === "month" ? yearsOfMonths : calendar;
  const move = (span, label) =>
    h("a.button.small", { href: here({ since: null, until: null, day: null, after: null, ...span }) }, label);
  const controls = h(
    "div.actions",
    h("span.sub", timezone),
    earlier && move({ until: earlier }, "Earlier"),
    later && move({ since: later }, "Later"),
  );
  return card(
    "Calendar",
    controls,
    draw("Partitions by day", { first, last, days: new Map(Object.entries(days).map(entry)), chosen }),
    h(
      "div.legend",
      among(counts).map((state) => badge(LOOKS[state], counted(counts, state))),
    ),
  );
}
