// What the console makes of clusters: one status each, and sums by region.

import { parseQuantity } from "./quantities.js";

export const REGION_LABEL = "topology.kubernetes.io/region";
export const DRAIN_TAINT = { key: "drain", effect: "NoExecute" };

/** In the order of a health bar. Only those with `hasRoom` take new work. */
export const STATUSES = {
  Ready: { title: "Ready", tone: "good", hasRoom: true },
  Unmonitored: { title: "Unmonitored", tone: "plain", hasRoom: true },
  Pending: { title: "Pending", tone: "info" },
  OutOfService: { title: "Out of service", tone: "off" },
  NotReady: { title: "Not ready", tone: "warn", isUnhealthy: true },
  IdentityConflict: { title: "Identity conflict", tone: "bad", isUnhealthy: true },
  Unreachable: { title: "Unreachable", tone: "bad", isUnhealthy: true },
  Revoked: { title: "Revoked", tone: "off" },
};

const IDENTITY_CONDITIONS = ["IdentityConflict", "IdentityChanged"];

export const isDrain = ({ key, effect }) => key === DRAIN_TAINT.key && effect === DRAIN_TAINT.effect;

/** The API's `health` is only about heartbeats and the API server, so a clone or a drained cluster is Ready there. */
export function statusOf({ membership, health, conditions, taints }) {
  if (membership !== "Member") return membership;
  if (health === "Unreachable") return health;
  if (conditions.some(({ type }) => IDENTITY_CONDITIONS.includes(type))) return "IdentityConflict";
  return health !== "NotReady" && taints.some(isDrain) ? "OutOfService" : health;
}

/** The types of the conditions that its status does not tell. A cluster has conditions only for what is wrong. */
export function warningsOf(cluster) {
  const status = statusOf(cluster);
  const told = status === "IdentityConflict" ? IDENTITY_CONDITIONS : [status];
  return status === "Revoked" ? [] : cluster.conditions.map(({ type }) => type).filter((type) => !told.includes(type));
}

/** Resolves to the names of the members that are unreachable or not ready. */
export async function loadDown(api, { signal, minRevision }) {
  const lists = await Promise.all(["Unreachable", "NotReady"].map((health) =>
    api.everyItem("v1/clusters", { query: { health, membership: "Member", minRevision }, signal })));
  return new Set(lists.flat().map(({ name }) => name));
}

export const isRegistryTaint = (taint) => taint.key.startsWith("cluster-registry/");

export const adminTaints = (cluster) => cluster.taints.filter((taint) => !isRegistryTaint(taint));

export const taintText = ({ key, value, effect }) => `${key}${value ? `=${value}` : ""}:${effect}`;

// A member names its resources, and may call one "constructor".
export const amountIn = (amounts, resource) => (Object.hasOwn(amounts, resource) ? parseQuantity(amounts[resource]) : 0);

export function roomOf(available, allocatable, resource) {
  const free = amountIn(available, resource);
  return { free, total: Math.max(free, amountIn(allocatable, resource)) };
}

/** All that the fleet page needs. Claims can take a megabyte a cluster, and are let go. */
export function fleetRow(cluster) {
  const { available, allocatable } = cluster.resources;
  return {
    name: cluster.name,
    clusterSet: cluster.clusterSet,
    status: statusOf(cluster),
    warnings: warningsOf(cluster),
    awaitsAgent: awaitsAgent(cluster),
    joinedAt: cluster.pendingJoin?.time,
    region: cluster.labels[REGION_LABEL] ?? "",
    version: cluster.kubernetesVersion ?? "",
    taints: adminTaints(cluster).map((taint) => taint.key),
    cpu: roomOf(available, allocatable, "cpu"),
    memory: roomOf(available, allocatable, "memory"),
  };
}

/** An admin has described it ahead of its agent's joining, so there is nothing to approve yet. */
export const awaitsAgent = ({ membership, source }) => membership === "Pending" && source === "Declared";

/** Capacity counts only where work could go: a silent cluster's last report is not room. */
export function total(rows) {
  const empty = () => ({ free: 0, total: 0 });
  const sum = { count: rows.length, unhealthy: 0, statuses: {}, cpu: empty(), memory: empty() };
  for (const row of rows) {
    const { hasRoom, isUnhealthy } = STATUSES[row.status];
    sum.statuses[row.status] = (sum.statuses[row.status] ?? 0) + 1;
    if (isUnhealthy) sum.unhealthy++;
    if (!hasRoom) continue;
    for (const resource of ["cpu", "memory"]) {
      sum[resource].free += row[resource].free;
      sum[resource].total += row[resource].total;
    }
  }
  return sum;
}

/** Those with an unhealthy cluster first, so that trouble is on the first page; then the largest. */
export function byRegion(rows) {
  const troubled = ({ unhealthy }) => unhealthy > 0;
  return [...Map.groupBy(rows, (row) => row.region)]
    .map(([region, members]) => ({ region, ...total(members) }))
    .sort((a, b) => troubled(b) - troubled(a) || b.count - a.count || (a.region < b.region ? -1 : 1));
}
