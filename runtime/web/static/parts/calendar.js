// Months of days, each day coloured by what happened on it. Arrow keys move between the days.

import { h } from "../core/dom.js";

const WEEKDAYS = ["Monday", "Tuesday", "Wednesday", "Thursday", "Friday", "Saturday", "Sunday"];
const MOVES = { ArrowLeft: -1, ArrowRight: 1, ArrowUp: -7, ArrowDown: 7 };
const DAY = 86_400_000;
const monthNames = new Intl.DateTimeFormat("en", { month: "long", year: "numeric", timeZone: "UTC" });
const shortMonthNames = new Intl.DateTimeFormat("en", { month: "short", timeZone: "UTC" });

/** Days are "2027-01-31", and have no time zone. */
export const addDays = (day, count) => new Date(Date.parse(day) + count * DAY).toISOString().slice(0, 10);

/** The first day of the month that is so many months from the day's. */
export function addMonths(day, count) {
  const date = new Date(`${day.slice(0, 8)}01`);
  date.setUTCMonth(date.getUTCMonth() + count);
  return date.toISOString().slice(0, 10);
}

/**
 * Every month from the day `first` to the day `last`. `days` maps a day to { state, text, href, shares }:
 * the state that colours it, what it says in words, where it leads, and optionally a bar below its number.
 */
export function calendar(label, { first, last, days, chosen }) {
  const months = [];
  for (let month = addMonths(first, 0); month <= last; month = addMonths(month, 1)) months.push(month);
  const stop = days.has(chosen) ? chosen : [...days.keys()].sort().at(-1);
  const cell = (day) => dayCell(day, days.get(day), { isChosen: day === chosen, isStop: day === stop });
  return h(
    "div.calendar",
    { role: "group", "aria-label": label, onkeydown: move },
    months.map((month) => monthTable(month, cell)),
  );
}

/** The same with a row for each year, for `days` of which a month has at most one. */
export function yearsOfMonths(label, { first, last, days, chosen }) {
  const byMonth = new Map([...days.keys()].map((day) => [addMonths(day, 0), day]));
  const cell = (month) => {
    const day = byMonth.get(month) ?? month;
    const name = shortMonthNames.format(new Date(month));
    return h("td", dayCell(day, days.get(day), { isChosen: day === chosen, isStop: true, label: name }));
  };
  const rows = [];
  for (let year = `${first.slice(0, 4)}-01-01`; year <= last; year = addMonths(year, 12)) {
    const months = Array.from({ length: 12 }, (_, place) => cell(addMonths(year, place)));
    rows.push(h("tr", { key: year }, h("th", { scope: "row" }, year.slice(0, 4)), months));
  }
  return h("div.calendar.years", { role: "group", "aria-label": label }, h("table", h("tbody", rows)));
}

function monthTable(month, cell) {
  const weeks = [];
  const end = addMonths(month, 1);
  for (
    let monday = addDays(month, -((new Date(month).getUTCDay() + 6) % 7));
    monday < end;
    monday = addDays(monday, 7)
  ) {
    const week = WEEKDAYS.map((_, place) => addDays(monday, place));
    weeks.push(week.map((day) => h("td", day >= month && day < end && cell(day))));
  }
  const heads = WEEKDAYS.map((name) => h("th", { scope: "col", "aria-label": name }, name[0]));
  const rows = weeks.map((week) => h("tr", week));
  const caption = h("caption", monthNames.format(new Date(month)));
  return h("table", { key: month }, caption, h("thead", h("tr", heads)), h("tbody", rows));
}

function dayCell(day, entry, { isChosen, isStop, label = Number(day.slice(8)) }) {
  if (!entry) return h("span.day", label);
  const text = `${day}: ${entry.text}`;
  const names = { title: text, "aria-label": text, "aria-current": isChosen ? "date" : null };
  const props = { href: entry.href, tabindex: isStop ? 0 : -1, "data-day": day, "data-state": entry.state };
  return h("a.day", { ...props, ...names }, label, entry.shares && h("span.progress", entry.shares));
}

/** Goes to the nearest day in the key's direction that has something. */
function move(event) {
  const step = MOVES[event.key];
  const from = event.target.dataset.day;
  if (!step || !from || event.altKey || event.metaKey) return;
  event.preventDefault();
  const links = [...event.currentTarget.querySelectorAll("a.day")];
  const wanted = addDays(from, step);
  const next =
    step > 0 ? links.find((link) => link.dataset.day >= wanted) : links.findLast((link) => link.dataset.day <= wanted);
  if (!next) return;
  for (const link of links) link.tabIndex = link === next ? 0 : -1;
  next.focus();
}
