// Times, durations and numbers as text, in the time zone that the reader chose.

import { preferences } from "./preferences.js";

const UNITS = [
  ["d", 86400],
  ["h", 3600],
  ["m", 60],
  ["s", 1],
];
const numbers = new Intl.NumberFormat("en");

export const isUtc = () => preferences.zone === "utc";
export const zoneName = () => (isUtc() ? "UTC" : Intl.DateTimeFormat().resolvedOptions().timeZone);

/** "2027-01-31 09:30:00" */
export function dateTime(moment) {
  const date = new Date(moment);
  const offset = isUtc() ? 0 : date.getTimezoneOffset() * 60_000;
  return new Date(date - offset).toISOString().slice(0, 19).replace("T", " ");
}

/** The same form, which is also Sweden's, in a named time zone. */
export const dateTimeIn = (timeZone, moment) => new Date(moment).toLocaleString("sv-SE", { timeZone });

export const clockTime = (moment) => dateTime(moment).slice(11, 16);

export const toInput = (moment) => dateTime(moment).replace(" ", "T");
export const fromInput = (text) => (text ? new Date(text + (isUtc() ? "Z" : "")).toISOString() : null);

export function duration(seconds) {
  if (seconds < 0.9995) return `${Math.max(0, Math.round(seconds * 1000))}ms`;
  if (seconds < 9.95) return `${Number(seconds.toFixed(1))}s`;
  const whole = Math.round(seconds);
  const place = UNITS.findIndex(([, size]) => whole >= size);
  const [[name, size], smaller] = UNITS.slice(place);
  const rest = smaller ? Math.floor((whole % size) / smaller[1]) : 0;
  return `${Math.floor(whole / size)}${name}${rest ? ` ${rest}${smaller[0]}` : ""}`;
}

/** How long a run, task or attempt took or has taken so far. Null if it has not started. */
export function secondsOf({ started_at, ended_at }) {
  if (!started_at) return null;
  return Math.max(0, (ended_at ? Date.parse(ended_at) : Date.now()) - Date.parse(started_at)) / 1000;
}

export const took = (work) => (work.started_at ? duration(secondsOf(work)) : "");

export function relative(moment) {
  const seconds = (Date.parse(moment) - Date.now()) / 1000;
  if (seconds > -10 && seconds < 1) return "just now";
  const [name, size] = UNITS.find(([, size]) => Math.abs(seconds) >= size);
  const amount = `${Math.floor(Math.abs(seconds) / size)}${name}`;
  return seconds > 0 ? `in ${amount}` : `${amount} ago`;
}

export const number = (value) => numbers.format(value);
export const plural = (count, noun) => `${number(count)} ${noun}${count === 1 ? "" : "s"}`;
export const sum = (values) => values.reduce((total, value) => total + value, 0);
export const words = (name) => name[0].toUpperCase() + name.slice(1).replaceAll("_", " ");

export const instanceName = (task) => (task.map_index >= 0 ? `${task.task_id} [${task.map_index}]` : task.task_id);
