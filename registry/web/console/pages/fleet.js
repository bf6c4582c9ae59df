// The whole fleet: a search, sums by region, and the clusters. The search is kept in the address.

import { fleetRow, STATUSES } from "../data/clusters.js";
import { LiveList } from "../data/live-list.js";
import { isAdmin } from "../data/roles.js";
import { h } from "../ui/dom.js";
import { counted } from "../ui/format.js";
import { choice, field, submitting } from "../ui/forms.js";
import { card, chips, clusterLink, dash, nothing, pageHeading, roomMeter, whenLoaded } from "../ui/parts.js";
import { Table } from "../ui/table.js";
import { approve } from "./cluster-actions.js";
import { fleetTiles, regionCards, statusBadge } from "./fleet-summary.js";

const STATUS_ORDER = Object.keys(STATUSES);
const STATUS_CHOICES = [["", "Any"], ...Object.entries(STATUSES).map(([status, { title }]) => [status, title])];
const SEARCH_PARAMS = ["labels", "claims", "name", "status", "region"];

const nameOf = (row) => row.name;
const COLUMNS = [
  { title: "Cluster", cell: (row) => clusterLink(row.name), sortBy: nameOf },
  { title: "Status", cell: (row) => statusBadge(row.status), sortBy: (row) => STATUS_ORDER.indexOf(row.status) },
  { title: "Region", cell: (row) => row.region || dash(), sortBy: (row) => row.region },
  { title: "Set", cell: (row) => row.clusterSet, sortBy: (row) => row.clusterSet },
  { title: "Version", cell: (row) => row.version || dash() },
  { title: "Free CPU", cell: (row) => roomMeter("cpu", row.cpu), sortBy: (row) => row.cpu.free },
  { title: "Free memory", cell: (row) => roomMeter("memory", row.memory), sortBy: (row) => row.memory.free },
  { title: "Taints", cell: (row) => chips(row.taints, 2) },
];

export function fleetPage(context) {
  const { params, redraw } = context;
  const table = new Table(redraw, { title: "Clusters", columns: COLUMNS, keyOf: nameOf, empty: "No cluster matches." });
  const pending = pendingTable(context);
  const regions = regionCards(redraw, (region) => narrow({ region }));
  const page = { title: "Fleet", view };
  let selection;

  function select() {
    selection?.abort();
    selection = new AbortController();
    page.source = clustersFor(context).follow(AbortSignal.any([context.signal, selection.signal]), context.redrawSoon);
  }

  function narrow(changes) {
    context.setParams(changes);
    if ("labels" in changes) select();
    table.rewind();
    redraw();
  }

  const onsubmit = submitting(({ labels, claims }) => narrow({ labels: labels.trim(), claims: claims.trim() }));

  function clear(event) {
    const { form } = event.target;
    narrow(Object.fromEntries(SEARCH_PARAMS.map((name) => [name, ""])));
    form.reset();
  }

  function searchForm() {
    const bound = (name) => ({ name, value: params.get(name) ?? "" });
    const atOnce = ({ target }) => narrow({ [target.name]: target.value.trim() });
    return h("form.search", { role: "search", onsubmit },
      field("Label selector", { ...bound("labels"), placeholder: "env=prod,tier in (gold,silver)", class: "code" }),
      field("Claim selector", { ...bound("claims"), placeholder: "platform=aws", class: "code" }),
      field("Name contains", { ...bound("name"), oninput: atOnce }),
      choice("Status", STATUS_CHOICES, { ...bound("status"), onchange: atOnce }),
      h("div.actions", h("button.primary", "Search"), h("button", { type: "button", onclick: clear }, "Clear")));
  }

  function results(clusters) {
    if (!clusters.size && !params.has("labels") && !params.has("claims")) return emptyFleet(context.user);
    const [name, status, region] = ["name", "status", "region"].map((each) => params.get(each));
    const part = name?.toLowerCase() ?? "";
    const found = [...clusters.values()].filter((row) => row.name.includes(part) && (!status || row.status === status));
    const waiting = found.filter((row) => row.status === "Pending");
    const listed = region ? found.filter((row) => regions.keyOf(row.region) === region) : found;
    return [
      fleetTiles(found),
      waiting.length > 0 && isAdmin(context.user) && card("Waiting for approval", pending.view(waiting)),
      found.length > 0 && regions.view(found, region),
      card("Clusters", table.view(listed),
        h("span.muted", counted(listed.length, "cluster"), region && ` in ${region}`)),
    ];
  }

  function view() {
    return [pageHeading("Fleet"), searchForm(), whenLoaded(page.source, "the fleet", results)];
  }

  select();
  return page;
}

/** Selectors are the registry's to judge. The unfiltered list outlives the page, so coming back costs only a watch. */
function clustersFor({ api, params, kept }) {
  const filter = { labelSelector: params.get("labels"), claimSelector: params.get("claims") };
  const list = new LiveList(api, { path: "v1/clusters", kind: "Cluster", keyOf: nameOf, slim: fleetRow, filter });
  if (filter.labelSelector || filter.claimSelector) return list;
  if (!kept.has("fleet")) kept.set("fleet", list);
  return kept.get("fleet");
}

function pendingTable(context) {
  const review = ({ name }) =>
    h("button", { "aria-label": `Review ${name}`, onclick: () => approve(context, name) }, "Review");
  const columns = [COLUMNS[0], ...COLUMNS.slice(2, 4), { title: "Action", cell: review, numeric: true }];
  return new Table(context.redraw, { title: "Pending clusters", columns, keyOf: nameOf, pageSize: 5 });
}

function emptyFleet(user) {
  if (!isAdmin(user)) return card("No clusters", nothing("There is none that this token may see."));
  return card("No clusters yet", nothing(
    "Make a token with ", h("code", "cluster-registry join-tokens create"), " and start an agent with it, or declare ",
    "clusters with ", h("code", "cluster-registry clusters import"), "."));
}
