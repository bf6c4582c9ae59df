// What the pages of placements, works, job pools and services share: a searchable live list, and a live object.

import { unlessChanged } from "../data/api.js";
import { LiveAnswer } from "../data/live-answer.js";
import { LiveList } from "../data/live-list.js";
import { namespacedKey } from "../data/names.js";
import { h } from "../ui/dom.js";
import { number } from "../ui/format.js";
import { choice, field } from "../ui/forms.js";
import { announce, badge, nothing, pageHeading, rankOf, whenLoaded } from "../ui/parts.js";
import { Table } from "../ui/table.js";
import { recentEvents } from "./event-list.js";

const REREAD_REST_MS = 1000;
const ATTENTION = "Needs attention";

/**
 * `resource` is `{title, plural, kind, stateOf(item), keyOf?}`, where `plural` is its name in the API's paths and in
 * ours. With `reread`, the whole list is read again and again, because watch events lack what its states depend on.
 * Each reading then goes through `complete(items, {signal, minRevision})`, if there is one.
 */
export function listPage(context, resource, { subtitle, none, columns, listQuery, slim, reread, complete }) {
  const { title, plural, kind, stateOf, keyOf = namespacedKey } = resource;
  const { api } = context;
  const path = `v1/${plural}`;

  async function load(signal, minRevision) {
    const items = await api.everyItem(path, { query: { ...listQuery, minRevision }, signal });
    return complete ? complete(items, { signal, minRevision }) : items;
  }

  const source = reread
    ? new LiveAnswer(api, { watched: { kind }, restMs: REREAD_REST_MS, load })
    : new LiveList(api, { path, kind, keyOf, listQuery, slim });
  source.follow(context.signal, context.redrawSoon);
  const link = (item) => h("a.wrapped", { href: `#/${plural}/${keyOf(item)}` }, namespacedKey(item));
  const severity = (item) => rankOf(stateOf(item));
  const table = new Table(context.redraw, {
    title,
    keyOf,
    address: context,
    empty: "Nothing matches.",
    columns: [
      { title: "Name", cell: link, sortBy: namespacedKey },
      { title: "Status", cell: (item) => badge(...stateOf(item)), sortBy: severity, sortsFirst: true },
      ...columns,
    ],
  });

  function oninput({ target }) {
    context.setParams({ [target.name]: target.value.trim() });
    table.rewind();
    context.redraw();
  }

  function list(value) {
    const items = [...value.values()];
    if (!items.length) return h("div.card", nothing(none));
    const [name, status] = ["name", "status"].map((each) => context.params.get(each) ?? "");
    const named = items.filter((item) => namespacedKey(item).includes(name.toLowerCase()));
    const groups = new Map([
      [ATTENTION, named.filter((item) => ["bad", "warn"].includes(stateOf(item)[0]))],
      ...Map.groupBy(named, (item) => stateOf(item)[1]),
    ]);
    if (status && !groups.has(status)) groups.set(status, []);
    const options = [...groups].map(([each, { length }]) => [each, `${each} (${number(length)})`]);
    return h("div.card",
      h("div.filters", { role: "search", oninput },
        field("Namespace or name contains", { name: "name", value: name }),
        choice("Status", [["", "Any"], ...options], { name: "status", value: status })),
      table.view(groups.get(status) ?? named));
  }

  const view = () => [pageHeading(title, { subtitle }), whenLoaded(source, title.toLowerCase(), list)];
  return { title, source, view };
}

/**
 * The value is the API's object with its `path` and `etag`, its `events` and `eventFilter` if the resource `hasEvents`,
 * and whatever `loadMore(object, {signal, minRevision})` resolves to.
 */
export function objectPage(context, resource, { path, query, loadMore, actions, details }) {
  const { api } = context;
  const [namespace, name] = context.args.slice(-2);
  const title = namespacedKey({ namespace, name });
  const eventFilter = { kind: resource.kind, namespace, name };
  path ??= `v1/namespaces/${namespace}/${resource.plural}/${name}`;

  async function load(signal, minRevision) {
    const { document, etag } = await api.call("GET", path, { query: { ...query, minRevision }, signal });
    const object = { ...document, path, etag, eventFilter };
    const [events, more] = await Promise.all([
      resource.hasEvents && recentEvents(api, { ...eventFilter, minRevision }, signal),
      loadMore?.(object, { signal, minRevision }),
    ]);
    return { ...object, ...more, events };
  }

  const source = new LiveAnswer(api, {
    watched: { kind: resource.kind, namespace },
    concerns: (object) => object.name === name,
    load,
  }).follow(context.signal, context.redrawSoon);

  function view() {
    const { value } = source;
    return [
      pageHeading(title, {
        parent: { title: resource.title, href: context.hrefBackTo(`/${resource.plural}`) },
        badges: value && badge(...resource.stateOf(value)),
        actions: value?.writable && actions(value),
      }),
      whenLoaded(source, title, details),
    ];
  }

  return { title, source, view };
}

/** Calls a verb of the object, unless that has been edited since the page read it. */
export async function callVerb({ api }, { name, path, etag }, verb, { body, query } = {}) {
  return (await unlessChanged(name, api.call("POST", `${path}:${verb}`, { body, query, ifMatch: etag }))).document;
}

/** A button whose action is not inside a dialog, which would show its failure. */
export function actionButton(selector, title, action) {
  const onclick = () => Promise.resolve().then(action).catch((error) => announce(`${title} failed: ${error.message}`));
  return h(selector, { type: "button", onclick }, title);
}

export const placementLink = (namespace, name) => h("a.wrapped", { href: `#/placements/${namespace}/${name}` }, name);
