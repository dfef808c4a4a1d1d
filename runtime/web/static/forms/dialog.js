// A form in a modal dialog. It is outside the page, so no live update reaches what is typed.

import { element, h, render } from "../core/dom.js";
import { notice } from "../parts/blocks.js";
import { toast } from "../parts/toast.js";
import { markFields, setValues, valuesOf } from "./fields.js";

const TYPING_PAUSE = 200;
const RETRY = 2000;

/**
 * `submit(values, { revision, edited })` does the work and may return a message to show. `edited`
 * has only the values that differ from those that the form began with.
 *
 * `preview(values)` gives { content, isEmpty, revision }, and the form can be sent only while the
 * preview is of its present values. If the server answers that the revision has changed, the form
 * shows the new preview. A form without one has `reload()`, which gives the form as it now is.
 */
export function openForm(form, earlier) {
  const { title, about, fields, verb, isDangerous, preview, reload, submit } = form;
  const dialog = element("dialog", { "aria-label": title, onclose: () => dialog.remove() });
  const state = { outlook: null, problem: null, warning: earlier?.warning, isReady: !preview, isBusy: false };
  let edits = 0;

  function close() {
    dialog.close();
    dialog.remove(); // Its event may come after the next dialog has opened.
  }

  function draw(changes) {
    const { outlook, problem, warning, isReady, isBusy } = Object.assign(state, changes);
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
        h(
          "div.dialog-problem",
          { role: "alert" },
          problem ? notice("error", problem) : warning && notice("warning", warning),
        ),
        h("footer", h("button.button", { type: "button", onclick: close }, "Close"), h("button.button", send, verb)),
      ),
    );
  }

  const explain = (error) => (markFields(dialog, error.fields) ? "Correct the marked fields." : error.message);

  async function look(edit) {
    if (edit !== edits || !dialog.open) return;
    try {
      const { content, isEmpty, revision } = await preview(valuesOf(dialog));
      if (edit !== edits) return;
      markFields(dialog);
      draw({ outlook: content, problem: null, isReady: !isEmpty, revision });
    } catch (error) {
      if (edit === edits) draw({ outlook: null, problem: explain(error) });
      if (error.isPassing) setTimeout(look, RETRY, edit);
    }
  }

  function oninput() {
    if (!preview) return;
    draw({ isReady: false, warning: null });
    setTimeout(look, TYPING_PAUSE, ++edits);
  }

  async function showChange(warning, edited) {
    if (preview) {
      draw({ isBusy: false, isReady: false, outlook: null, warning });
      return look(++edits);
    }
    const next = await reload();
    close();
    openForm(next, { warning, initial, edited: next.startsAfresh ? {} : edited });
  }

  async function send() {
    const values = valuesOf(dialog);
    const edited = differing(values, initial);
    try {
      const message = await submit(values, { revision: state.revision, edited });
      close();
      if (message) toast(message);
    } catch (error) {
      if (!error.isChanged || !(preview || reload)) throw error;
      await showChange(error.message, edited);
    }
    dispatchEvent(new Event("acted"));
  }

  function onsubmit(event) {
    event.preventDefault();
    if (state.isBusy || !state.isReady) return;
    markFields(dialog);
    draw({ isBusy: true, problem: null });
    send().catch((error) => draw({ isBusy: false, problem: explain(error) }));
  }

  document.body.append(dialog);
  draw();
  dialog.showModal();
  const initial = valuesOf(dialog);
  if (earlier && !form.startsAfresh) carryOver(dialog, earlier, initial);
  if (preview) look(edits);
}

const differing = (values, others) =>
  Object.fromEntries(Object.entries(values).filter(([name, value]) => value !== others[name]));

/** Keeps what was typed into the form's earlier self, and points out what someone else has changed. */
function carryOver(dialog, { initial, edited }, stored) {
  const remark = ([name, value]) => [
    name,
    name in edited ? `Someone changed this to: ${value}` : "Someone changed this.",
  ];
  setValues(dialog, edited);
  markFields(dialog, Object.fromEntries(Object.entries(differing(stored, initial)).map(remark)), { isWrong: false });
}
