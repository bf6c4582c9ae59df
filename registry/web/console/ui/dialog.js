// Dialogs that ask before they act.

import { h, morph } from "./dom.js";
import { submitting } from "./forms.js";
import { announce, notice } from "./parts.js";

/** What `submit` returns when the dialog has another step to show. */
export const STAY_OPEN = Symbol("stay open");

const current = (option) => (typeof option === "function" ? option() : option);

/**
 * Closes when `submit(values)` succeeds or `signal` ends. If `submit` throws, it shows why and keeps what was typed.
 * `verb` and `dangerous` may be functions. While there is no verb, the dialog can only be closed. `aside()` gives a
 * further button. After a step, the focus goes to the element with `data-attention`, if there is one.
 * Returns `{redraw, signal}`, for content that arrives later; that signal ends with the dialog.
 */
export function openDialog({ title, verb, dangerous, aside, view, submit, signal }) {
  const dialog = h("dialog", { "aria-label": title });
  const shown = new AbortController();
  const whileShown = { signal: shown.signal };
  const close = () => dialog.close();
  let problem;
  let busy = false;

  const onsubmit = submitting(async (values) => {
    if (!current(verb)) return;
    const focused = document.activeElement;
    dialog.querySelector(".submit").focus();
    [busy, problem] = [true, null];
    redraw();
    try {
      if ((await submit(values)) !== STAY_OPEN) return close();
    } catch (error) {
      problem = error.message;
      if (!dialog.open) announce(`${title} Failed: ${problem}`);
    }
    busy = false;
    redraw();
    const attention = !problem && dialog.querySelector("[data-attention]");
    (attention || focused).focus();
    if (attention) attention.scrollIntoView({ block: "start" });
  });

  function redraw() {
    const action = current(verb);
    const look = current(dangerous) ? "danger" : "primary";
    const waiting = { "aria-disabled": busy && "true" };
    morph(dialog, h("form", { onsubmit, "aria-busy": busy && "true" },
      h("h2", title),
      h("div.content.stack", { inert: busy }, view(redraw)),
      problem && notice("bad", problem),
      h("div.actions",
        aside && h("div.aside", { inert: busy }, aside()),
        h("button", { type: "button", onclick: () => busy || close(), ...waiting }, action ? "Cancel" : "Close"),
        action && h(`button.submit.${look}`, waiting, busy ? "Working…" : action))));
  }

  // A request that has been sent cannot be taken back, so nothing may look as if it cancelled one. The key is
  // stopped as well as the event, because a browser lets a page refuse only the first of two cancel events.
  dialog.addEventListener("cancel", (event) => busy && event.preventDefault());
  addEventListener("keydown", (event) => busy && event.key === "Escape" && event.preventDefault(), whileShown);
  dialog.addEventListener("close", () => {
    dialog.remove();
    shown.abort();
  });
  signal.addEventListener("abort", close, whileShown);

  if (signal.aborted || document.querySelector("dialog[open]")) shown.abort();
  else {
    redraw();
    document.body.append(dialog);
    dialog.showModal();
  }
  return { redraw, signal: shown.signal };
}
