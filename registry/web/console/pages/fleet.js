// The whole fleet: a search, sums by region, and the clusters.

import { fleetRow, STATUSES } from "../data/clusters.js";
import { LiveList } from "../data/live-list.js";
import { isAdmin } from "../data/roles.js";
import { h } from "../ui/dom.js";
import { ago, counted, words } from "../ui/format.js";
import { card, chips, clusterLink, dash, nothing, pageHeading, roomMeter, whenLoaded } from "../ui/parts.js";
import { Table } from "../ui/table.js";
import { review } from "./cluster-review.js";
import { join } from "./fleet-join.js";
import { FleetSearch } from "./fleet-search.js";
import { fleetTiles, regionCards, statusBadge } from "./fleet-summary.js";

const STATUS_ORDER = Object.keys(STATUSES);
const MOST_UNWRAPPED = 14;

const nameOf = (row) => row.name;
const wrapped = (text) => (text.length > MOST_UNWRAPPED ? h("span.wrapped", text) : text || dash());
const statusCell = ({ status, warnings }) =>
  [statusBadge(status), warnings.map((type) => h("div.warning.warn", words(type)))];

const NAME = { title: "Cluster", cell: (row) => clusterLink(row.name), sortBy: nameOf };
const STATUS = { title: "Status", cell: statusCell, sortBy: (row) => STATUS_ORDER.indexOf(row.status) };
const REGION = { title: "Region", cell: (row) => wrapped(row.region), sortBy: (row) => row.region };
const SET = { title: "Set", cell: (row) => wrapped(row.clusterSet), sortBy: (row) => row.clusterSet };
const COLUMNS = [
  NAME, STATUS, REGION, SET,
  { title: "Version", cell: (row) => wrapped(row.version) },
  { title: "Free CPU", cell: (row) => roomMeter("cpu", row.cpu), sortBy: (row) => row.cpu.free },
  { title: "Free memory", cell: (row) => roomMeter("memory", row.memory), sortBy: (row) => row.memory.free },
  { title: "Taints", cell: (row) => chips(row.taints, 2) },
];

export function fleetPage(context) {
  const { redraw, user } = context;
  const table = new Table(redraw, {
    title: "Clusters", columns: COLUMNS, keyOf: nameOf, empty: "No cluster matches.", address: context,
  });
  const search = new FleetSearch(context, () => {
    select();
    table.rewind();
    redraw();
  });
  const pending = pendingTable(context);
  const regions = regionCards(context, narrowAndShow);
  const page = { title: "Fleet", view };
  let selection, selected;

  function select() {
    const filter = { labelSelector: search.get("labels"), claimSelector: search.get("claims") };
    if (selected === JSON.stringify(filter)) return;
    selected = JSON.stringify(filter);
    selection?.abort();
    selection = new AbortController();
    const signal = AbortSignal.any([context.signal, selection.signal]);
    page.source = clustersFor(context, filter).follow(signal, context.redrawSoon);
  }

  function narrowAndShow(changes) {
    search.narrow(changes);
    scrollTo(0, 0);
    document.querySelector(".found")?.focus();
  }

  function results(rows) {
    if (!rows.length && !search.isApplied) return emptyFleet(user);
    const found = search.filter(rows);
    const waiting = found.filter((row) => row.status === "Pending" && !row.awaitsAgent);
    const overview = [
      waiting.length > 0 && isAdmin(user) && card("Waiting for approval", pending.view(waiting)),
      found.length > 0 && regions(found, search.get("region")),
    ];
    const clusters = card("Clusters", h("div.clusters", table.view(found)),
      h("div.found", { tabindex: -1 }, search.summary(), h("span.muted", counted(found.length, "cluster"))));
    // Whoever searches wants the result, so it then comes before the regions.
    return [fleetTiles(found, narrowAndShow), search.isApplied ? [clusters, overview] : [overview, clusters]];
  }

  function view() {
    const rows = [...(page.source.value?.values() ?? [])];
    const actions = isAdmin(user) && h("button", { onclick: () => join(context) }, "Join a cluster");
    return [
      pageHeading("Fleet", { actions }),
      search.form(rows),
      whenLoaded(page.source, "the fleet", () => results(rows)),
    ];
  }

  select();
  return page;
}

/** Selectors are the registry's to judge. The unfiltered list outlives the page, so coming back costs only a watch. */
function clustersFor({ api, kept }, filter) {
  const list = new LiveList(api, { path: "v1/clusters", kind: "Cluster", keyOf: nameOf, slim: fleetRow, filter });
  if (filter.labelSelector || filter.claimSelector) return list;
  if (!kept.has("fleet")) kept.set("fleet", list);
  return kept.get("fleet");
}

function pendingTable(context) {
  const action = ({ name }) =>
    h("button", { "aria-label": `Review ${name}`, onclick: () => review(context, name) }, "Review");
  const secondary = [REGION, SET, { title: "Joined", cell: (row) => (row.joinedAt ? ago(row.joinedAt) : dash()) }];
  const columns = [NAME, ...secondary, { title: "Action", cell: action, numeric: true }];
  return new Table(context.redraw, { title: "Pending clusters", columns, keyOf: nameOf, pageSize: 5 });
}

function emptyFleet(user) {
  if (!isAdmin(user)) return card("No clusters", nothing("There is none that this token may see."));
  return card("No clusters yet", nothing("“Join a cluster” makes a token, and gives the command that starts an agent."));
}
