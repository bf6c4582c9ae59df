// Keeping a query: as a standing placement, or as a document for `cluster-registry sync`.

import { nullIfMissing, unlessChanged } from "../data/api.js";
import { namespacedKey, requireName } from "../data/names.js";
import { toYaml } from "../data/yaml.js";
import { openDialog, STAY_OPEN } from "../ui/dialog.js";
import { h } from "../ui/dom.js";
import { checkbox, field } from "../ui/forms.js";
import { announce, copyable, longText, notice } from "../ui/parts.js";
import { disturbs, harmOf, previewView } from "../ui/preview.js";
import { filled, joined, wholeNumber } from "./playground-query.js";
import { changesView, partChange } from "./spec-changes.js";

const QUERY_ONLY = ["current", "key", "explain"];

export function saveAsYaml(context, query) {
  let text, name;
  const form = placementForm(context, query, () => (text = null));

  function download() {
    const href = URL.createObjectURL(new Blob([text], { type: "application/yaml" }));
    h("a", { href, download: `${name}.yaml` }).click();
    URL.revokeObjectURL(href);
  }

  openDialog({
    title: "Save as YAML",
    verb: () => (text ? "Download" : "Show YAML"),
    signal: context.signal,
    view: (redraw) => [
      form.view(redraw),
      text && h("div.stack", { tabindex: -1, "data-attention": true },
        copyable(`${name}.yaml`, text),
        h("p.muted", "Apply it with ", h("code", `cluster-registry sync -f ${name}.yaml`), ".")),
    ],
    submit(values) {
      if (text) return download();
      const { spec, ...metadata } = form.read(values);
      name = metadata.name;
      text = `${toYaml({ apiVersion: "cluster-registry/v1", kind: "Placement", metadata, spec })}\n`;
      return STAY_OPEN;
    },
  });
}

export function saveAsPlacement(context, query) {
  const { api, signal } = context;
  const show = previewView(() => dialog.redraw());
  const form = placementForm(context, query, () => (plan = null));
  // What the user has been shown of the write. It is made only if it would still do the same.
  let plan;

  async function planFor(path, spec) {
    const existing = await api.call("GET", path, { signal }).catch(nullIfMissing);
    const write = { body: spec, ifMatch: existing?.etag, query: { createOnly: !existing } };
    const [preview, exposed] =
      await Promise.all([api.dryRun("PUT", path, { ...write, signal }), exposedPools(api, spec, signal)]);
    return { existing, write, preview, exposed };
  }

  async function submit(values) {
    const { namespace, name, spec } = form.read(values);
    const path = `v1/namespaces/${namespace}/placements/${name}`;
    const seen = plan;
    plan = await planFor(path, spec);
    plan.changed = Boolean(seen) && (seen.write.ifMatch !== plan.write.ifMatch || harmOf(seen.preview) !== harmOf(plan.preview));
    if (!seen || plan.changed) return STAY_OPEN;
    await unlessChanged(name, api.call("PUT", path, plan.write));
    announce(`Saved ${namespace}/${name}`);
    location.hash = `/placements/${namespace}/${name}`;
  }

  function planView({ existing, write, preview, exposed, changed }) {
    const side = (spec) => ({ real: spec, shown: spec });
    const change = existing && partChange("Its rules", side(existing.document.spec), side(write.body));
    return h("div.stack", { tabindex: -1, "data-attention": true },
      changed && notice("warn", "The placement or the fleet has changed meanwhile. Nothing was saved: look again."),
      existing && notice("warn", "A placement of this name exists. Saving replaces all of its rules."),
      show(preview),
      exposed.length > 0 && notice("warn", h("strong", "If room is short, it stops jobs of these preemptible pools: "),
        longText(exposed.join(", ")), ". They run again later."),
      existing && changesView(change.fields.length ? [change] : []));
  }

  const dialog = openDialog({
    title: "Save as a standing placement",
    verb: () => (plan ? (plan.existing ? "Replace" : "Create") : "Preview"),
    dangerous: () => plan && (plan.existing || disturbs(plan.preview)),
    signal,
    view: (redraw) => [form.view(redraw), plan && planView(plan)],
    submit,
  });
}

/** Resolves to the names of the pools whose room the placement may take. A preview counts on it without saying so. */
async function exposedPools(api, { requests, priority = 0 }, signal) {
  const pools = requests ? await api.everyItem("v1/job-pools", { query: { brief: true }, signal }) : [];
  const busy = pools.filter(({ status }) => status.running + status.starting > 0);
  const placements = busy.length ? await api.everyItem("v1/placements", { signal }) : [];
  const lower = new Set(placements.filter(({ spec }) => spec.preemptible && (spec.priority ?? 0) < priority).map(namespacedKey));
  return busy.filter(({ namespace, spec }) => lower.has(namespacedKey({ namespace, name: spec.placement }))).map(namespacedKey);
}

/** The name, and the fields that only a standing placement has. `onEdit` is called when one changes. */
function placementForm({ user }, query, onEdit) {
  const namespace = query.namespace ?? user.namespaces?.[0] ?? "default";
  const count = (title, name, placeholder) => field(title, { name, placeholder, inputmode: "numeric" });

  const view = (redraw) => h("div.fields", { oninput: () => (onEdit(), redraw()) },
    h("div.row",
      field("Namespace", { name: "namespace", value: namespace, required: true }),
      field("Name", { name: "name", required: true, autofocus: true })),
    h("details",
      h("summary", "Failover and priority"),
      h("div.fields",
        h("div.row",
          count("Fail over after an outage of (s)", "afterSeconds", "Never"),
          count("Move unschedulable replicas after (s)", "unschedulableSeconds", "Never")),
        count("Priority", "priority", "0"),
        checkbox("A higher priority may take its room", { name: "preemptible" }),
        checkbox("It is an add-on, which a drain leaves in place", { name: "addon" }))));

  function read(values) {
    const number = (name) => wholeNumber(name, values[name].trim());
    const [namespace, name] = [values.namespace.trim(), values.name.trim()];
    [namespace, name].forEach(requireName);
    const unsaved = QUERY_ONLY.find((rule) => rule in query);
    if (unsaved) throw new Error(`A standing placement has no "${unsaved}". Take it out of More rules.`);
    const spec = joined(query, {
      failover: filled({ afterSeconds: number("afterSeconds"), unschedulableSeconds: number("unschedulableSeconds") }),
      priority: number("priority"),
      preemptible: values.preemptible && true,
      addon: values.addon && true,
    });
    return { name, namespace, spec: spec ?? {} };
  }

  return { view, read };
}
