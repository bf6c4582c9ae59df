// What the pages of placements, works, job pools and services share: a searchable live list, and a live object.

import { LiveAnswer } from "../data/live-answer.js";
import { LiveList } from "../data/live-list.js";
import { h } from "../ui/dom.js";
import { field } from "../ui/forms.js";
import { nothing, pageHeading, whenLoaded } from "../ui/parts.js";
import { Table } from "../ui/table.js";

const namespacedKey = ({ namespace, name }) => `${namespace}/${name}`;

/** `resource` is `{title, plural, kind, keyOf?}`, where `plural` is its name in the API's paths and in ours. */
export function listPage(context, resource, { subtitle, none, columns, listQuery, slim }) {
  const { title, plural, kind, keyOf = namespacedKey } = resource;
  const source = new LiveList(context.api, { path: `v1/${plural}`, kind, keyOf, listQuery, slim })
    .follow(context.signal, context.redrawSoon);
  const link = (item) => h("a", { href: `#/${plural}/${keyOf(item)}` }, namespacedKey(item));
  const table = new Table(context.redraw, {
    title,
    keyOf,
    empty: "Nothing matches.",
    columns: [{ title: "Name", cell: link, sortBy: namespacedKey }, ...columns],
  });

  function oninput({ target }) {
    context.setParams({ name: target.value.trim() });
    table.rewind();
    context.redraw();
  }

  function list(items) {
    if (!items.size) return h("div.card", nothing(none));
    const value = context.params.get("name") ?? "";
    return h("div.card",
      h("div.filters", { role: "search" }, field("Namespace or name contains", { value, oninput })),
      table.view([...items.values()].filter((item) => namespacedKey(item).includes(value.toLowerCase()))));
  }

  const view = () => [pageHeading(title, { subtitle }), whenLoaded(source, title.toLowerCase(), list)];
  return { title, source, view };
}

export function objectPage(context, resource, { path, load, badges, details }) {
  const [namespace, name] = context.args.slice(-2);
  const title = namespacedKey({ namespace, name });
  path ??= `v1/namespaces/${namespace}/${resource.plural}/${name}`;
  const source = new LiveAnswer(context.api, {
    watched: { kind: resource.kind, namespace },
    concerns: (object) => object.name === name,
    load: (signal) => (load ? load(path, signal) : context.api.get(path, { signal })),
  }).follow(context.signal, context.redrawSoon);

  const parent = { title: resource.title, href: `#/${resource.plural}` };
  const view = () => [
    pageHeading(title, { parent, badges: source.value && badges(source.value) }),
    whenLoaded(source, title, details),
  ];
  return { title, source, view };
}

export const placementLink = (namespace, name) => h("a", { href: `#/placements/${namespace}/${name}` }, name);
