// A cluster's room: in all, by node pool, and by the placement that holds it.

import { amountIn, roomOf, taintText } from "../data/clusters.js";
import { h } from "../ui/dom.js";
import { amount, number } from "../ui/format.js";
import { card, chips, dash, facts, nothing, objectLink, roomMeter } from "../ui/parts.js";
import { Table } from "../ui/table.js";

const ROWS_A_PAGE = 10;
const MOST_LABELS = 4;

const amounts = (map) => Object.keys(map).sort().filter((resource) => amountIn(map, resource))
  .map((resource) => h("div.text", `${amount(resource, amountIn(map, resource))} `, h("span.muted", resource)));
const amountsOrDash = (map) => (amounts(map).length ? amounts(map) : dash());

const holderName = ({ placement }) =>
  placement ? objectLink("placements", ...placement.split("/")) : "Other namespaces";

const nodesOf = ({ labels, taints, name }) => [
  name && h("div.text", name),
  chips(Object.entries(labels).map(([key, value]) => `${key}=${value}`), MOST_LABELS),
  taints.map((taint) => h("div.warning.warn.text", `Taint ${taintText(taint)}`)),
];

/** `isUsable` is false where no new work can go, whatever is free. */
export function capacityCard(room, isUsable) {
  const resources = Object.keys({ ...room.allocatable, ...room.free }).sort();
  const more = (title, map, resource) =>
    amountIn(map, resource) > 0 && h("div.muted", `${amount(resource, amountIn(map, resource))} ${title}`);
  const line = (resource) => [
    roomMeter(resource, roomOf(room.free, room.allocatable, resource)),
    more("reserved", room.reserved, resource),
    more("more from an autoscaler", room.elastic, resource),
  ];
  const lines = Object.fromEntries(resources.map((each) => [each, line(each)]));
  return card("Free capacity", resources.length ? facts(lines) : nothing("None is reported."),
    !isUsable && h("span.warning.warn", "Not open to new work"));
}

/** Gives a function from a cluster's room to its cards. */
export function roomCards(redraw) {
  const table = (title, columns, more) =>
    new Table(redraw, { title, columns, keyOf: (row) => row.index, pageSize: ROWS_A_PAGE, ...more });
  const numbered = (rows) => rows.map((row, index) => ({ ...row, index }));
  const holders = table("Reservations", [
    { title: "Placement", cell: holderName },
    { title: "Its pods request", cell: (holder) => amountsOrDash(holder.running) },
    { title: "Reserved beyond that", cell: (holder) => amountsOrDash(holder.reserved) },
  ], { empty: "No placement holds room here." });
  const pools = table("Node pools", [
    { title: "Labels and taints", cell: nodesOf },
    { title: "Nodes", cell: ({ nodes }) => (nodes == null ? dash() : number(nodes)), numeric: true },
    { title: "Free", cell: freeIn },
  ]);
  const elastic = table("Elastic pools", [
    { title: "Labels and taints", cell: nodesOf },
    { title: "Can add", cell: ({ maxNodes }) => number(maxNodes), numeric: true },
    { title: "Each node has", cell: ({ allocatable }) => amountsOrDash(allocatable) },
  ]);

  return (room) => [
    card("Reservations", holders.view(numbered(room.holders))),
    room.pools.some(({ nodes }) => nodes != null) &&
      card("Node pools", h("div.pools", pools.view(numbered(room.pools)))),
    room.elasticPools.length > 0 && card("Elastic pools", h("div.pools", elastic.view(numbered(room.elasticPools)))),
  ];
}

function freeIn({ free, allocatable }) {
  const isShown = (resource) => !/^(pods|ephemeral-storage|hugepages-.*)$/.test(resource);
  return Object.keys({ ...allocatable, ...free }).sort().filter(isShown).map((resource) => {
    const room = roomOf(free, allocatable, resource);
    return room.total > 0 && h("div.resource", roomMeter(resource, room), h("span.muted.wrapped", resource));
  });
}
