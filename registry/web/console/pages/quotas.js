// Namespace quotas: how much each namespace has reserved of what it may.

import { LiveAnswer } from "../data/live-answer.js";
import { parseQuantity } from "../data/quantities.js";
import { h } from "../ui/dom.js";
import { amount } from "../ui/format.js";
import { field } from "../ui/forms.js";
import { badge, chips, meter, nothing, pageHeading, whenLoaded } from "../ui/parts.js";
import { Table } from "../ui/table.js";

const REST_MS = 2000;
const NEARLY_FULL = 0.9;

function stateOf({ used, hard }) {
  if (used > hard) return ["bad", "Over"];
  if (used === hard) return ["warn", "Full"];
  return used >= NEARLY_FULL * hard ? ["warn", "Nearly full"] : ["info", "Below limit"];
}

const rowsOf = ({ namespace, spec, status }) => Object.entries(spec.hard).map(([key, hard]) => ({
  namespace,
  resource: key.replace(/^requests\./, ""),
  clusterSets: spec.clusterSets,
  hard: parseQuantity(`${hard}`),
  used: parseQuantity(status.used[key] ?? "0"),
}));

const shareLeft = ({ used, hard }) => (used === hard ? 0 : 1 - used / hard);

function usage(row) {
  const { resource, used, hard } = row;
  return meter([{ tone: stateOf(row)[0], value: used }], Math.max(used, hard),
    amount(resource, used), h("span.muted", ` of ${amount(resource, hard)}`));
}

export function quotasPage(context) {
  const load = async (signal, minRevision) =>
    (await context.api.everyItem("v1/quotas", { query: { minRevision }, signal })).flatMap(rowsOf);
  // What is used changes with placements and pools. An edit of a quota is not in the watch, and is found by polling.
  const source = new LiveAnswer(context.api, { watched: { kind: "Placement,JobPool" }, restMs: REST_MS, load })
    .follow(context.signal, context.redrawSoon);
  const placements = ({ namespace }) => h("a.wrapped", { href: `#/placements?name=${namespace}/` }, namespace);
  const table = new Table(context.redraw, {
    title: "Quotas",
    empty: "Nothing matches.",
    keyOf: ({ namespace, resource }) => `${namespace} ${resource}`,
    address: context,
    columns: [
      { title: "Namespace", cell: placements, sortBy: (row) => row.namespace },
      { title: "Resource", cell: (row) => h("span.text", row.resource), sortBy: (row) => row.resource },
      { title: "Status", cell: (row) => badge(...stateOf(row)), sortBy: shareLeft, sortsFirst: true },
      { title: "Reserved", cell: usage },
      { title: "Counted in", cell: (row) => (row.clusterSets ? chips(row.clusterSets) : "Every set") },
    ],
  });

  function oninput({ target }) {
    context.setParams({ name: target.value.trim() });
    table.rewind();
    context.redraw();
  }

  function list(rows) {
    if (!rows.length) return h("div.card", nothing("No namespace has a quota."));
    const value = context.params.get("name") ?? "";
    return h("div.card",
      h("div.filters", { role: "search" }, field("Namespace contains", { value, oninput })),
      table.view(rows.filter((row) => row.namespace.includes(value.toLowerCase()))));
  }

  const subtitle = "How much of the fleet each namespace's placements and job pools may reserve.";
  return { title: "Quotas", source, view: () => [pageHeading("Quotas", { subtitle }), whenLoaded(source, "quotas", list)] };
}
