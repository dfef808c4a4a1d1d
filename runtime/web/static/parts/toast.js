// A short message that goes away by itself.

import { element } from "../core/dom.js";

const SHOWN_FOR = 4000;

export function toast(message) {
  const note = element("div.toast", message);
  document.getElementById("toasts").append(note);
  setTimeout(() => note.remove(), SHOWN_FOR);
}
