// The list in a dialog of what an action will touch.

import { h } from "../core/dom.js";
import { number } from "../core/format.js";
import { clippedName } from "../parts/blocks.js";

const LISTED = 100;

/** `describe` gives an item's [name, remark]. `count` may exceed the items that are known. */
export function previewOf(summary, items, describe, count = items.length) {
  const line = (item) => {
    const [name, remark] = describe(item);
    return h("li", h("span.grow", clippedName(name)), remark);
  };
  const rest = count - Math.min(items.length, LISTED);
  const lines = [items.slice(0, LISTED).map(line), rest > 0 && h("li.sub", `and ${number(rest)} more`)];
  return { isEmpty: count === 0, content: [h("p", summary), count > 0 && h("ul", lines)] };
}
