// Job pools: how many jobs are done, and where they run.

import { h } from "../ui/dom.js";
import { ago, number, words } from "../ui/format.js";
import { badge, card, clusterLink, dash, facts, longText, meter, notice, tiles } from "../ui/parts.js";
import { Table } from "../ui/table.js";
import { listPage, objectPage, placementLink } from "./namespaced.js";

const JOB_POOLS = { title: "Job pools", plural: "job-pools", kind: "JobPool" };
const PHASE_TONES = { Running: "info", Succeeded: "good", Failed: "bad", Paused: "warn" };
const COUNT_TONES = { succeeded: "good", failed: "bad", cancelled: "off", running: "info" };
const COUNTS = { pending: "Pending", running: "Running", succeeded: "Succeeded", failed: "Failed" };

const phaseBadge = ({ status: { phase } }) => badge(PHASE_TONES[phase] ?? "plain", phase);

const ended = ({ succeeded, failed, cancelled }) => succeeded + failed + cancelled;

function progress({ spec, status }) {
  const parts = Object.entries(COUNT_TONES).map(([count, tone]) => ({ tone, value: status[count] }));
  return meter(parts, spec.count, `${number(ended(status))} of ${number(spec.count)} ended`);
}

function countColumn(count, countsOf) {
  const sortBy = (row) => countsOf(row)[count];
  return { title: COUNTS[count], cell: (row) => number(sortBy(row)), sortBy, numeric: true };
}

export function jobPoolsPage(context) {
  return listPage(context, JOB_POOLS, {
    subtitle: "Run-once jobs, each sent to a cluster that has room for it.",
    none: "There are no job pools.",
    listQuery: { brief: true },
    columns: [
      { title: "Status", cell: phaseBadge, sortBy: (pool) => pool.status.phase },
      { title: "Progress", cell: progress },
      ...["running", "failed"].map((count) => countColumn(count, (pool) => pool.status)),
      { title: "Placement", cell: (pool) => placementLink(pool.namespace, pool.spec.placement) },
    ],
  });
}

export function jobPoolPage(context) {
  const clusters = new Table(context.redraw, {
    title: "Jobs by cluster",
    empty: "No job has been sent to a cluster.",
    keyOf: (each) => each.cluster,
    columns: [
      { title: "Cluster", cell: (each) => clusterLink(each.cluster), sortBy: (each) => each.cluster },
      ...Object.keys(COUNTS).map((count) => countColumn(count, (each) => each)),
      { title: "Details", cell: clusterNotes },
    ],
  });

  function details(pool) {
    const { spec, status } = pool;
    return [
      status.reason && notice(status.reason === "JobsNotStarting" ? "warn" : "info",
        h("strong", `${words(status.reason)}: `), longText(status.message ?? "")),
      tiles(Object.entries(COUNTS).map(([count, title]) =>
        ({ title, value: number(status[count]), tone: count === "failed" && status.failed ? "bad" : "plain" }))),
      h("div.card.progress", progress(pool)),
      h("div.columns",
        card("Jobs by cluster", clusters.view(status.clusters)),
        card("Pool", facts({
          "Placement": placementLink(pool.namespace, spec.placement),
          "Parallelism": spec.parallelism,
          "Retries allowed": spec.retries ?? 0,
          "Retried": number(status.retried),
          "Cancelled": status.cancelled > 0 && number(status.cancelled),
          "Failed indexes": status.failedIndexes && longText(status.failedIndexes),
          "Created": ago(pool.createdAt),
        }))),
    ];
  }

  return objectPage(context, JOB_POOLS, { badges: phaseBadge, details });
}

function clusterNotes({ problem, lastFailure: failure }) {
  const notes = [
    problem,
    failure && `Last failure: job ${failure.index}, ${failure.message || failure.reason}`,
    failure?.exitCode && `Exit code ${failure.exitCode} (${failure.exitReason ?? "Error"})`,
    failure?.terminationMessage,
  ];
  return problem || failure ? longText(notes.filter(Boolean).join("\n")) : dash();
}
