// A form in a modal dialog. It is outside the page, so no live update reaches what is typed.

import { element, h, render } from "../core/dom.js";
import { notice } from "../parts/blocks.js";
import { toast } from "../parts/toast.js";

const TYPING_PAUSE = 200;
const RETRY = 2000;

/**
 * `submit(values)` does the work and may return a message to show. `preview(values)` gives
 * { content, isEmpty }, and the form can be sent only while the preview is of its present values.
 */
export function openForm({ title, about, fields, verb, isDangerous, preview, submit }) {
  const dialog = element("dialog", { "aria-label": title, onclose: () => dialog.remove() });
  const state = { outlook: null, problem: null, isReady: !preview, isBusy: false };
  let edits = 0;

  function draw(changes) {
    const { outlook, problem, isReady, isBusy } = Object.assign(state, changes);
    const send = { class: isDangerous ? "danger" : "primary", disabled: !isReady, "aria-disabled": isBusy };
    render(
      dialog,
      h(
        "form",
        { onsubmit, oninput },
        h("header", h("h2", title), about && h("p.sub", about)),
        h(
          "div.dialog-body",
          fields,
          preview &&
            h("div.preview", { "aria-live": "polite" }, outlook ?? h("p.sub", problem ? "No preview." : "Looking…")),
        ),
        h("div.dialog-problem", { role: "alert" }, problem && notice("error", problem)),
        h(
          "footer",
          h("button.button", { type: "button", onclick: () => dialog.close() }, "Close"),
          h("button.button", send, verb),
        ),
      ),
    );
  }

  async function look(edit) {
    if (edit !== edits || !dialog.open) return;
    try {
      const { content, isEmpty } = await preview(valuesOf(dialog));
      if (edit === edits) draw({ outlook: content, problem: null, isReady: !isEmpty });
    } catch (error) {
      if (edit === edits) draw({ outlook: null, problem: error.message });
      if (error.isPassing) setTimeout(look, RETRY, edit);
    }
  }

  function oninput() {
    if (!preview) return;
    draw({ isReady: false });
    setTimeout(look, TYPING_PAUSE, ++edits);
  }

  async function onsubmit(event) {
    event.preventDefault();
    if (state.isBusy || !state.isReady) return;
    draw({ isBusy: true, problem: null });
    try {
      const message = await submit(valuesOf(dialog));
      dialog.close();
      if (message) toast(message);
      dispatchEvent(new Event("acted"));
    } catch (error) {
      draw({ isBusy: false, problem: error.message });
    }
  }

  document.body.append(dialog);
  draw();
  dialog.showModal();
  if (preview) look(edits);
}

function valuesOf(dialog) {
  const inputs = [...dialog.querySelectorAll("[name]")];
  const read = (input) => (input.type === "checkbox" ? input.checked : input.value);
  return Object.fromEntries(inputs.map((input) => [input.name, read(input)]));
}
