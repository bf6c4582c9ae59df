// Labelled fields, and dialogs that ask before they act.

import { h, morph } from "./dom.js";
import { notice } from "./parts.js";

export const input = (attributes) =>
  h("input", { autocomplete: "off", autocapitalize: "off", spellcheck: "false", ...attributes });

export const field = (title, attributes) => h("label.field", h("span", title), input(attributes));

/** `options` are pairs of a value and its title. */
export function select(options, { value, ...attributes }) {
  return h("select", attributes, options.map(([each, title]) =>
    h("option", { key: each, value: each, selected: each === value }, title)));
}

export const choice = (title, options, attributes) =>
  h("label.field", h("span", title), select(options, { "aria-label": title, ...attributes }));

/** A submit handler that is given the form's values, and does not run twice at once. */
export function submitting(handle) {
  let busy = false;
  return async (event) => {
    event.preventDefault();
    if (busy) return;
    busy = true;
    try {
      await handle(Object.fromEntries(new FormData(event.target)));
    } finally {
      busy = false;
    }
  };
}

/** Closes when `submit` succeeds or `signal` ends. If `submit` throws, it shows why and keeps what was typed. */
export function openDialog({ title, verb, dangerous, view, submit, signal }) {
  if (document.querySelector("dialog[open]")) return;
  const dialog = h("dialog", { "aria-label": title });
  const close = () => dialog.close();
  let problem;

  const onsubmit = submitting(async () => {
    try {
      await submit();
      close();
    } catch (error) {
      problem = error.message;
      redraw();
    }
  });

  function redraw() {
    morph(dialog, h("form.stack", { onsubmit },
      h("h2", title),
      h("div.stack", view(redraw)),
      problem && notice("bad", problem),
      h("div.actions",
        h("button", { type: "button", onclick: close }, "Cancel"),
        h(dangerous ? "button.danger" : "button.primary", verb))));
  }

  redraw();
  dialog.addEventListener("close", () => dialog.remove());
  signal.addEventListener("abort", close);
  document.body.append(dialog);
  dialog.showModal();
}
