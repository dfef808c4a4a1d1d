// What is said of the DAG folder: that it has no DAGs, or a file that does not load.

import { h } from "../core/dom.js";
import { ago, code, empty, notice } from "./blocks.js";
import { mark } from "./states.js";

export const noDags = () =>
  empty("No DAGs yet", [
    "Put a Python file in the DAG folder and it appears here. ",
    code("runtime init"),
    " writes one to start from.",
  ]);

export function loadErrorItem({ file, line, message, at }) {
  const place = line ? `${file}:${line}` : file;
  return h(
    "li.item",
    { key: `file ${file} ${message}` },
    mark("failed"),
    h(
      "div.grow",
      h("div.clip", { title: place }, h("span.name", file.split(/[\\/]/).at(-1)), " does not load"),
      h("div.error-text", message),
      h("div.sub.clip", ago(at), ` · ${place}`),
    ),
  );
}

/** Says that a DAG's file is broken, if `errors`, its load errors, have any. */
export function brokenFileNotice(errors) {
  const [{ file, line, message } = {}] = errors ?? [];
  const place = line ? `${file}:${line}` : file;
  const consequence = " does not load, so the last version that did is the newest. ";
  return file && notice("error", h("span.name", place), consequence, h("span.error-text", message));
}
