// Labelled fields and forms.

import { h } from "./dom.js";

export const input = (attributes) =>
  h("input", { autocomplete: "off", autocapitalize: "off", spellcheck: "false", ...attributes });

export const field = (title, attributes) => h("label.field", h("span", title), input(attributes));

export const checkbox = (title, attributes) =>
  h("label.check", h("input", { type: "checkbox", ...attributes }), h("span", title));

/** `options` are pairs of a value and its title. A link may set a value that is not among them, which is shown too. */
export function select(options, { value, ...attributes }) {
  const unlisted = value && !options.some(([each]) => each === value) ? [[value, value]] : [];
  return h("select", attributes, [...options, ...unlisted].map(([each, title]) =>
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
