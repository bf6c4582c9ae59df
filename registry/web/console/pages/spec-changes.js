// How one spec differs from another: two generations of a work, or a placement and what would replace it.

import { differences } from "../data/differences.js";
import { toYaml } from "../data/yaml.js";
import { h } from "../ui/dom.js";
import { counted } from "../ui/format.js";
import { badge, folded, notice } from "../ui/parts.js";

const MOST_FIELDS = 100;

/** Resolves to each part of a work's spec that differs between two generations, those that are removed first. */
export async function generationChanges({ api, signal }, work, from, to) {
  async function read(generation) {
    const get = async (redact) =>
      partsOf((await api.get(`${work.path}/revisions/${generation}`, { query: { redact }, signal })).spec, work.namespace);
    const [shown, real] = await Promise.all([get(true), work.writable && get(false)]);
    return new Map([...shown].map(([title, part]) => [title, { shown: part, real: real ? real.get(title) : part }]));
  }

  const [before, after] = await Promise.all([from, to].map(read));
  return [...new Set([...before.keys(), ...after.keys()])]
    .map((title) => partChange(title, before.get(title) ?? {}, after.get(title) ?? {}))
    .filter(({ fields }) => fields.length)
    .sort((a, b) => b.removed - a.removed);
}

export function partChange(title, before, after) {
  return { title, added: !before.real, removed: !after.real, fields: [...differences(before, after)] };
}

function partsOf({ manifests, ...settings }, ownNamespace) {
  return new Map([...manifests.map((manifest) => {
    const { apiVersion, kind, metadata: { namespace, name } } = manifest;
    // Two groups may have a kind of the same name, but not those that are built in and have no dot.
    const group = apiVersion.includes(".") ? `.${apiVersion.split("/")[0]}` : "";
    return [`${kind}${group} ${namespace && namespace !== ownNamespace ? `${namespace}/` : ""}${name}`, manifest];
  }), ["The work's settings", settings]]);
}

export function changesView(parts) {
  if (!parts.length) return h("p.muted", "No field differs.");
  const removed = parts.filter((part) => part.removed).length;
  return h("div.changes",
    removed > 0 && notice("warn", `This removes ${counted(removed, "object")} from each cluster that takes it.`),
    parts.map(partView));
}

function partView({ title, added, removed, fields }) {
  const state = removed ? badge("bad", "Removed") : added ? badge("good", "Added") : badge("info", "Changed");
  return h("section", { key: title },
    h("h3", h("span.text", title), state),
    added || removed ? folded("Manifest", toYaml(fields[0].after ?? fields[0].before)) : fields.slice(0, MOST_FIELDS).map(fieldView),
    fields.length > MOST_FIELDS && h("p.muted", `and ${counted(fields.length - MOST_FIELDS, "more field")}`));
}

function fieldView({ path, before, after }) {
  const [old, fresh] = withoutSharedEnds(linesOf(before), linesOf(after));
  const block = (selector, sign, lines) => lines.length > 0 && h(selector, lines.map((line) => `${sign} ${line}`).join("\n"));
  return h("div",
    h("code.text", path),
    block("del.bad.code", "-", old),
    block("ins.good.code", "+", fresh),
    !old.length && !fresh.length && h("p.muted", "Changed. A Secret's value is not shown."));
}

function linesOf(value) {
  if (value === undefined) return [];
  return (typeof value === "string" && value.includes("\n") ? value : toYaml(value)).split("\n");
}

/** Of a long text, such as a file in a ConfigMap, only the stretch that changed. */
function withoutSharedEnds(old, fresh) {
  const most = Math.min(old.length, fresh.length);
  let [head, tail] = [0, 0];
  while (head < most && old[head] === fresh[head]) head++;
  while (head + tail < most && old.at(-1 - tail) === fresh.at(-1 - tail)) tail++;
  return [old, fresh].map((lines) => lines.slice(head, lines.length - tail));
}
