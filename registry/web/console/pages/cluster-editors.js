// Editing the admin's labels and taints. A save never overwrites a change that the user has not seen,
// and shows its preview first if it would disturb what runs.

import { adminTaints, taintText } from "../data/clusters.js";
import { merge } from "../data/merge.js";
import { openDialog, STAY_OPEN } from "../ui/dialog.js";
import { h } from "../ui/dom.js";
import { input, select } from "../ui/forms.js";
import { announce } from "../ui/parts.js";
import { disturbs, harmOf, previewView } from "../ui/preview.js";
import { withCurrent } from "./cluster-actions.js";

const EFFECTS = ["NoSchedule", "PreferNoSchedule", "NoExecute"].map((effect) => [effect, effect]);

const LABELS = {
  noun: "label",
  help: "These are the admin's labels. One with the same key as a label that the member reports overrides it.",
  blank: { key: "", value: "" },
  identify: (entry) => entry.key,
  text: ({ key, value }) => `${key}=${value}`,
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
  text: taintText,
  read: (cluster) => adminTaints(cluster).map(({ key, value = "", effect }) => ({ key, value, effect })),
  patch: (_, after) => ({ taints: after }),
};

export const editLabels = (context, name) => withCurrent(context, name, (read) => edit(context, read, LABELS));
export const editTaints = (context, name) => withCurrent(context, name, (read) => edit(context, read, TAINTS));

function edit({ api, signal }, read, kind) {
  const { name } = read.document;
  const path = `v1/clusters/${name}`;
  const show = previewView(() => dialog.redraw());
  let serial = 0;
  const rowOf = (entry) => ({ id: serial++, entry: { ...entry } });
  let rows = kind.read(read.document).map(rowOf);
  if (!rows.length) rows.push(rowOf(kind.blank));
  // What another admin did meanwhile, and the preview that the user has been shown.
  let overtaken, preview;

  async function submit(values) {
    for (const [index, conflict] of overtaken?.conflicts.entries() ?? []) {
      const chosen = conflict[values[`conflict-${index}`]];
      if (chosen) rows.push(rowOf(chosen));
    }
    overtaken = null;
    const [before, after] = [kind.read(read.document), typedEntries(kind, rows)];
    const request = { body: kind.patch(before, after), ifMatch: read.etag };
    try {
      const seen = preview;
      preview = await api.dryRun("PATCH", path, request);
      if (!disturbs(preview)) preview = null;
      else if (!seen || harmOf(seen) !== harmOf(preview)) return STAY_OPEN;
      await api.call("PATCH", path, request);
    } catch (error) {
      if (error.status !== 412) throw error;
      return rebase(before, after);
    }
    announce(`Saved the ${kind.noun}s of ${name}`);
  }

  async function rebase(before, after) {
    read = await api.call("GET", path);
    const byIdentity = (entries) => new Map(entries.map((entry) => [kind.identify(entry), entry]));
    overtaken = merge(...[before, after, kind.read(read.document)].map(byIdentity));
    for (const { identity } of overtaken.conflicts) overtaken.merged.delete(identity);
    rows = [...overtaken.merged.values()].map(rowOf);
    preview = null;
    return STAY_OPEN;
  }

  function view(redraw) {
    const edited = () => {
      preview = null;
      redraw();
    };
    const add = ({ target: { form } }) => {
      rows.push(rowOf(kind.blank));
      edited();
      form.querySelector(".entry:last-child input").focus();
    };
    const remove = (row) => ({ target: { form } }) => {
      rows = rows.filter((each) => each !== row);
      edited();
      form.querySelector(".add").focus();
    };
    return [
      h("p.muted", kind.help),
      overtaken && overtakenView(kind, overtaken, serial),
      h("div.entries", { oninput: edited },
        rows.map((row, index) => rowView(row, `${kind.noun} ${index + 1}`, remove(row)))),
      h("div", h("button.add", { type: "button", onclick: add }, `Add ${kind.noun}`)),
      preview && h("div.stack", { tabindex: -1, "data-attention": true },
        h("strong", "Nothing is saved yet. This edit would disturb what runs:"), show(preview)),
    ];
  }

  const dialog = openDialog({
    title: `Edit the ${kind.noun}s of ${name}`,
    verb: () => (preview ? "Save anyway" : "Save"),
    dangerous: () => preview,
    view,
    submit,
    signal,
  });
}

/** No side of a conflict is chosen for the user. `key` is new each time, so that no earlier choice carries over. */
function overtakenView({ text }, { conflicts, theirs }, key) {
  const describe = (identity, entry) => (entry ? h("code", text(entry)) : [h("code", identity), " removed"]);
  const option = (index, conflict, side, title) => h("label.check",
    h("input", { type: "radio", name: `conflict-${index}`, value: side, required: true }),
    h("span", `${title}: `, describe(conflict.identity, conflict[side])));
  return h("div.notice.warn.stack", { key: `overtaken ${key}`, role: "alert", tabindex: -1, "data-attention": true },
    h("p", h("strong", "Someone else changed this cluster, so nothing was saved. "), "Check, and save again."),
    theirs.map((change) => h("p", "Their change is kept: ", describe(change.identity, change.theirs))),
    conflicts.map((conflict, index) => h("fieldset",
      h("legend", `You both changed ${conflict.identity}. Which is right?`),
      option(index, conflict, "theirs", "Theirs"),
      option(index, conflict, "mine", "Yours"))));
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
