// The small pieces that pages are made of. A tone is good, warn, bad, info, plain or off, and never speaks alone.

import { h } from "./dom.js";
import { amount, number } from "./format.js";

const SHORT_TEXT = 200;
const ANNOUNCEMENT_MS = 5000;
const WORST_FIRST = ["bad", "warn", "info", "plain", "good"];

export function pageHeading(title, { parent, subtitle, badges, actions } = {}) {
  return h("div.page-heading",
    h("div",
      parent && h("a.parent", { href: parent.href }, parent.title),
      h("div.title", h("h1", { tabindex: -1 }, title), badges),
      subtitle && h("p.muted", subtitle)),
    actions && h("div.actions", actions));
}

export function card(title, content, action) {
  return h("section.card", { key: title, "aria-label": title }, h("header", h("h2", title), action), content);
}

export const badge = (tone, text) => h(`span.badge.${tone}`, text);

/** A state is a pair of a tone and a title, as `badge` takes them. The worst has the lowest rank. */
export const rankOf = ([tone]) => WORST_FIRST.indexOf(tone);

export const notice = (tone, ...content) =>
  h(`div.notice.${tone}`, { role: tone === "bad" || tone === "warn" ? "alert" : null }, content);

export const nothing = (...content) => h("p.nothing", content);

export const dash = () => h("span.muted", "—");

export const clusterLink = (name) => h("a.wrapped", { href: `#/clusters/${name}` }, name);

export const objectLink = (plural, namespace, name) =>
  h("a.wrapped", { href: `#/${plural}/${namespace}/${name}` }, `${namespace}/${name}`);

/** Name and value pairs. One with no value is left out. */
export function facts(pairs) {
  const known = Object.entries(pairs).filter(([, value]) => value || value === 0);
  return h("dl.facts", known.map(([name, value]) => h("div", { key: name }, h("dt", name), h("dd", value))));
}

/** A tile with `onclick` can be pressed. */
export function tiles(list) {
  return h("dl.tiles", list.map(({ title, value, detail, tone = "plain", onclick }) =>
    h(`div.card.${tone}`,
      h("dt", onclick ? h("button", { onclick }, title) : title),
      h("dd", h("strong", value), h("span.muted", detail)))));
}

/** `parts` are `{tone, value}`. It repeats what the text beside it says, so screen readers skip it. */
export function bar(parts, whole) {
  return h("span.bar", { "aria-hidden": "true" }, parts.filter(({ value }) => value > 0).map(({ tone, value }) =>
    h(`span.${tone}`, { style: { width: `${(100 * value) / whole}%` } })));
}

export const meter = (parts, whole, ...text) => h("span.meter", bar(parts, whole), h("span", text));

export function progress(done, whole, tone = "good") {
  return meter([{ tone, value: done }], Math.max(done, whole), `${number(done)} of ${number(whole)}`);
}

export function roomMeter(resource, { free, total }) {
  if (!total) return dash();
  return meter([{ tone: free < total / 10 ? "warn" : "info", value: free }], total,
    amount(resource, free), h("span.muted", ` of ${amount(resource, total)}`));
}

export function chips(items, limit = 3) {
  if (!items.length) return dash();
  return h("span.chips", items.slice(0, limit).map((item) => h("span.chip", { title: item }, item)),
    items.length > limit && h("span.muted", `+${number(items.length - limit)}`));
}

export const codeBlock = (text) => h("pre", { tabindex: 0 }, text);

/** Text to be pasted elsewhere. It is also selected, since a page on plain HTTP is given no clipboard. */
export function copyable(title, text) {
  async function onclick({ target }) {
    getSelection().selectAllChildren(target.closest("section").querySelector("pre"));
    try {
      await navigator.clipboard.writeText(text);
      target.textContent = "Copied";
    } catch {
      target.textContent = "Selected: copy it now";
    }
  }
  return h("section.copyable", { "aria-label": title },
    h("header", h("h3", title), h("button", { type: "button", "aria-label": `Copy: ${title}`, onclick }, "Copy")),
    codeBlock(text));
}

export const folded = (summary, text) => h("details", h("summary", summary), codeBlock(text));

/** Text that may be of any length. */
export function longText(text) {
  if (text.length <= SHORT_TEXT) return h("span.text", text);
  return folded(h("span.text", `${text.slice(0, SHORT_TEXT / 2)}…`), text);
}

/** `view(value)` once there is a value; until then, what is being waited for or what went wrong. */
export function whenLoaded(source, what, view) {
  if (source.value !== undefined) return h("div.stack", { key: "loaded" }, view(source.value));
  if (source.error) return notice("bad", `Cannot show ${what}: ${source.error.message}`);
  return h("p.nothing", { "aria-busy": "true" }, `Loading ${what}…`);
}

/** A source for `whenLoaded` that has only this one answer. */
export function loading(answer, redraw) {
  const source = {};
  answer.then((value) => (source.value = value), (error) => (source.error = error)).then(redraw);
  return source;
}

export function announce(text) {
  const toast = h("p", text);
  document.getElementById("announcements").replaceChildren(toast);
  setTimeout(() => toast.remove(), ANNOUNCEMENT_MS);
}
