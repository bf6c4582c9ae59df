// Works: how far each has got, on the fleet and on each cluster.

import { h } from "../ui/dom.js";
import { ago, counted, number } from "../ui/format.js";
import { badge, card, chips, clusterLink, dash, facts, longText, progress, tiles } from "../ui/parts.js";
import { conditionTable, Table } from "../ui/table.js";
import { listPage, objectPage, placementLink } from "./namespaced.js";

const WORKS = { title: "Works", plural: "works", kind: "Work" };

const find = (conditions, type) => conditions.find((each) => each.type === type) ?? {};
const holds = (conditions, type) => find(conditions, type).status === "True";

/** For a work's status, or one cluster's. */
function stateBadge({ conditions, removing, state, staleSince, summary }) {
  if (removing || find(conditions, "Applied").reason === "Deleted") return badge("plain", "Removing");
  if (find(conditions, "Progressing").reason === "RolloutHalted") return badge("bad", "Halted");
  if (holds(conditions, "Degraded")) return badge("bad", "Degraded");
  if (staleSince || summary?.stale) return badge("warn", "Stale");
  if (state === "HeldBack") return badge("warn", "Held back");
  if (state === "Leaving") return badge("info", "Leaving");
  const applied = find(conditions, "Applied");
  if (applied.reason === "AppliedWorkFailed") return badge("bad", "Not applied");
  if (state === "Failed") return badge("bad", "Failed");
  if (applied.reason === "NoAgent") return badge("warn", "No agent");
  if (find(conditions, "Placed").status === "False") return badge("warn", "Not placed");
  if (holds(conditions, "Progressing")) return badge("info", "Progressing");
  if (holds(conditions, "Available")) return badge("good", "Available");
  return holds(conditions, "Applied") ? badge("info", "Applied") : badge("plain", "Waiting");
}

/** During a move, the cluster that is leaving counts as well as its replacement. */
const clustersOf = ({ clusters, updated, heldBack }) => Math.max(clusters, updated + heldBack);

const readyReplicas = ({ readyReplicas: ready, replicas }) => (replicas ? progress(ready, replicas) : dash());

export function worksPage(context) {
  return listPage(context, WORKS, {
    subtitle: "Manifests delivered to the clusters of a placement.",
    none: "There are no works.",
    listQuery: { clusters: false },
    slim: ({ namespace, name, spec, status }) => ({ namespace, name, placement: spec.placement, status }),
    columns: [
      { title: "Status", cell: (work) => stateBadge(work.status), sortBy: (work) => -work.status.summary.degraded },
      { title: "Clusters available", cell: ({ status: { summary } }) => progress(summary.available, clustersOf(summary)) },
      { title: "Replicas ready", cell: (work) => readyReplicas(work.status.summary) },
      { title: "Placement", cell: (work) => placementLink(work.namespace, work.placement) },
    ],
  });
}

export function workPage(context) {
  const conditions = conditionTable(context.redraw);
  const clusters = new Table(context.redraw, {
    title: "Status by cluster",
    empty: "No cluster has this work.",
    keyOf: (each) => each.cluster,
    columns: [
      { title: "Cluster", cell: (each) => clusterLink(each.cluster), sortBy: (each) => each.cluster },
      { title: "Status", cell: stateBadge, sortBy: (each) => each.state !== "Failed" },
      { title: "Replicas ready", cell: readyReplicas },
      { title: "Details", cell: manifestNotes },
    ],
  });

  async function load(path, signal) {
    const work = await context.api.get(path, { signal });
    for (let next = work.status.clustersContinue; next;) {
      const page = await context.api.get(`${path}/clusters`, { query: { continue: next }, signal });
      work.status.clusters.push(...page.items);
      next = page.continue;
    }
    return work;
  }

  const details = (work) => [
    summaryTiles(work.status.summary),
    h("div.columns",
      h("div.stack",
        card("Status by cluster", clusters.view(work.status.clusters)),
        card("Conditions", conditions.view(work.status.conditions))),
      card("Work", facts({
        "Placement": placementLink(work.namespace, work.spec.placement),
        "Applied with": work.rights === "Admin" ? "The agent's permissions" : "The namespace's ServiceAccount",
        "Generation": work.generation,
        "Created": ago(work.createdAt),
        "Manifests": chips(work.spec.manifests.map(({ kind, metadata }) => `${kind}/${metadata.name}`), 20),
      }))),
  ];

  return objectPage(context, WORKS, { load, badges: (work) => stateBadge(work.status), details });
}

function summaryTiles(summary) {
  const detail = `of ${counted(clustersOf(summary), "cluster")}`;
  return tiles([
    { title: "Updated", value: number(summary.updated), detail },
    { title: "Applied", value: number(summary.applied), detail },
    { title: "Available", value: number(summary.available), detail },
    { title: "Degraded", value: number(summary.degraded), detail, tone: summary.degraded ? "bad" : "plain" },
    { title: "Replicas ready", value: number(summary.readyReplicas), detail: `of ${number(summary.replicas)}` },
  ]);
}

/** What is wrong with each manifest and what was read from it; failing that, what is wrong on the cluster. */
function manifestNotes({ conditions, manifestConditions, message, staleSince }) {
  if (staleSince) return longText(find(conditions, "Available").message);
  const notes = manifestConditions.flatMap(({ identifier: { kind, name }, conditions, feedback }) => {
    const read = feedback.map((each) => `${each.name} = ${each.problem ?? each.value}`);
    return [...troubles(conditions), ...read].map((note) => `${kind}/${name}: ${note}`);
  });
  const text = (notes.length ? notes : troubles(conditions)).join("\n") || message;
  return text ? longText(text) : dash();
}

function troubles(conditions) {
  const wrong = conditions.filter(({ type, status }) => (type === "Degraded") === (status === "True"));
  return [...new Set(wrong.filter(({ status }) => status !== "Unknown").map((each) => each.message || each.reason))];
}
