// What the console makes of clusters: one status each, and sums by region.

import { parseQuantity } from "./quantities.js";

export const REGION_LABEL = "topology.kubernetes.io/region";

/** In the order of a health bar. */
export const STATUSES = {
  Ready: { title: "Ready", tone: "good" },
  Unmonitored: { title: "Unmonitored", tone: "plain" },
  Pending: { title: "Pending", tone: "info" },
  NotReady: { title: "Not ready", tone: "warn" },
  Unreachable: { title: "Unreachable", tone: "bad" },
  Revoked: { title: "Revoked", tone: "off" },
};

export const statusOf = (cluster) => (cluster.membership === "Member" ? cluster.health : cluster.membership);

export const isRegistryTaint = (taint) => taint.key.startsWith("cluster-registry/");

export const taintText = ({ key, value, effect }) => `${key}${value ? `=${value}` : ""}:${effect}`;

export function roomOf({ resources: { available, allocatable } }, resource) {
  // A member names its resources, and may call one "constructor".
  const read = (amounts) => (Object.hasOwn(amounts, resource) ? parseQuantity(amounts[resource]) : 0);
  const free = read(available);
  return { free, total: Math.max(free, read(allocatable)) };
}

/** All that the fleet page needs. Claims can take a megabyte a cluster, and are let go. */
export function fleetRow(cluster) {
  return {
    name: cluster.name,
    clusterSet: cluster.clusterSet,
    status: statusOf(cluster),
    region: cluster.labels[REGION_LABEL] ?? "",
    version: cluster.kubernetesVersion ?? "",
    taints: cluster.taints.filter((taint) => !isRegistryTaint(taint)).map((taint) => taint.key),
    cpu: roomOf(cluster, "cpu"),
    memory: roomOf(cluster, "memory"),
  };
}

/** Capacity counts only where work could go: a silent cluster's last report is not room. */
export function total(rows) {
  const sum = { count: rows.length, statuses: {}, cpu: { free: 0, total: 0 }, memory: { free: 0, total: 0 } };
  for (const row of rows) {
    sum.statuses[row.status] = (sum.statuses[row.status] ?? 0) + 1;
    if (row.status !== "Ready" && row.status !== "Unmonitored") continue;
    for (const resource of ["cpu", "memory"]) {
      sum[resource].free += row[resource].free;
      sum[resource].total += row[resource].total;
    }
  }
  return sum;
}

/** Those with an unhealthy cluster first, so that trouble is on the first page; then the largest. */
export function byRegion(rows) {
  const troubled = ({ statuses }) => Boolean(statuses.NotReady || statuses.Unreachable);
  return [...Map.groupBy(rows, (row) => row.region)]
    .map(([region, members]) => ({ region, ...total(members) }))
    .sort((a, b) => troubled(b) - troubled(a) || b.count - a.count || (a.region < b.region ? -1 : 1));
}
