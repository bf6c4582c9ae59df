// Editing the admin's labels and taints. A save never overwrites a change that the user has not seen.

import { isRegistryTaint } from "../data/clusters.js";
import { openDialog } from "../ui/dialog.js";
import { h } from "../ui/dom.js";
import { input, select } from "../ui/forms.js";
import { announce } from "../ui/parts.js";
import { withCurrent } from "./cluster-actions.js";

const OVERTAKEN = "Someone else changed this cluster. Your edits are now shown on top of theirs: check and save again.";
const EFFECTS = ["NoSchedule", "PreferNoSchedule", "NoExecute"].map((effect) => [effect, effect]);

const LABELS = {
  noun: "label",
  help: "These are the admin's labels. One with the same key as a label that the member reports overrides it.",
  blank: { key: "", value: "" },
  identify: (entry) => entry.key,
  read: (cluster) => Object.entries(cluster.labels)
    .filter(([key]) => !Object.hasOwn(cluster.reportedLabels, key))
    .map(([key, value]) => ({ key, value })),
  patch: (before, after) => ({
    labels: Object.fromEntries([
      ...before.map(({ key }) => [key, null]),
      ...after.map(({ key, value }) => [key, value]),
    ]),
  }),
};

const TAINTS = {
  noun: "taint",
  help: "NoSchedule keeps new work away. NoExecute also moves the work that is there, unless it tolerates the taint.",
  blank: { key: "", value: "", effect: "NoSchedule" },
  identify: (entry) => `${entry.key}:${entry.effect}`,
  read: (cluster) => cluster.taints
    .filter((taint) => !isRegistryTaint(taint))
    .map(({ key, value = "", effect }) => ({ key, value, effect })),
  patch: (_, after) => ({ taints: after }),
};

export const editLabels = (context, name) => withCurrent(context, name, (read) => edit(context, read, LABELS));
export const editTaints = (context, name) => withCurrent(context, name, (read) => edit(context, read, TAINTS));

function edit({ api, signal }, read, kind) {
  const { name } = read.document;
  const path = `v1/clusters/${name}`;
  let serial = 0;
  const rowOf = (entry) => ({ id: serial++, entry: { ...entry } });
  let rows = kind.read(read.document).map(rowOf);
  if (!rows.length) rows.push(rowOf(kind.blank));

  async function submit() {
    const before = kind.read(read.document);
    const after = typedEntries(kind, rows);
    try {
      await api.call("PATCH", path, { body: kind.patch(before, after), ifMatch: read.etag });
    } catch (error) {
      if (error.status !== 412) throw error;
      read = await api.call("GET", path);
      rows = rebased(kind, before, after, kind.read(read.document)).map(rowOf);
      throw new Error(OVERTAKEN);
    }
    announce(`Saved the ${kind.noun}s of ${name}`);
  }

  function view(redraw) {
    const add = ({ target: { form } }) => {
      rows.push(rowOf(kind.blank));
      redraw();
      form.querySelector(".entry:last-child input").focus();
    };
    const remove = (row) => ({ target: { form } }) => {
      rows = rows.filter((each) => each !== row);
      redraw();
      form.querySelector(".add").focus();
    };
    return [
      h("p.muted", kind.help),
      h("div.entries", rows.map((row, index) => rowView(row, `${kind.noun} ${index + 1}`, remove(row)))),
      h("div", h("button.add", { type: "button", onclick: add }, `Add ${kind.noun}`)),
    ];
  }

  openDialog({ title: `Edit the ${kind.noun}s of ${name}`, verb: "Save", view, submit, signal });
}

function rowView({ id, entry }, title, remove) {
  const bound = (part, name) => ({
    "aria-label": `${name} of ${title}`,
    value: entry[part],
    oninput: (event) => (entry[part] = event.target.value.trim()),
  });
  return h("div.entry", { key: id },
    input({ ...bound("key", "Key"), placeholder: "key", class: "code" }),
    input({ ...bound("value", "Value"), placeholder: "value", class: "code" }),
    entry.effect && select(EFFECTS, bound("effect", "Effect")),
    h("button", { type: "button", "aria-label": `Remove ${title}`, onclick: remove }, "Remove"));
}

function typedEntries({ noun, identify }, rows) {
  const entries = rows.map((row) => row.entry).filter(({ key, value }) => key || value);
  for (const [identity, same] of Map.groupBy(entries, identify)) {
    if (!same[0].key) throw new Error(`The ${noun} with the value ${same[0].value} needs a key.`);
    if (same.length > 1) throw new Error(`The ${noun} ${identity} is given twice.`);
  }
  return entries;
}

/** Their entries, with what the user added, changed and removed done again. */
function rebased({ identify }, before, mine, theirs) {
  const byIdentity = (entries) => new Map(entries.map((entry) => [identify(entry), entry]));
  const [old, edited, result] = [before, mine, theirs].map(byIdentity);
  for (const identity of old.keys()) if (!edited.has(identity)) result.delete(identity);
  for (const [identity, entry] of edited) if (old.get(identity)?.value !== entry.value) result.set(identity, entry);
  return [...result.values()];
}
