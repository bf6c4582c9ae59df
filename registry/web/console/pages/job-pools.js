// Job pools: how many jobs are done, and where they run.

import { h } from "../ui/dom.js";
import { ago, counted, number, words } from "../ui/format.js";
import { card, clusterLink, dash, facts, longText, meter, notice, tiles } from "../ui/parts.js";
import { Table } from "../ui/table.js";
import { eventsCard } from "./event-list.js";
import { listPage, objectPage, placementLink } from "./namespaced.js";
import { poolActions } from "./pool-actions.js";

const JOB_POOLS = { title: "Job pools", plural: "job-pools", kind: "JobPool", stateOf, hasEvents: true };
const PHASE_TONES = { Succeeded: "good", Failed: "bad", Paused: "warn" };
const COUNT_TONES = { succeeded: "good", failed: "bad", cancelled: "off", running: "info" };
const COUNTS = { pending: "Pending", running: "Running", succeeded: "Succeeded", failed: "Failed" };
// For these, more jobs go out as the pool's own end. Any other reason needs something else to change.
const ORDINARY_WAITS = ["ClustersFull", "ParallelismReached"];

const isBlocked = ({ reason }) => Boolean(reason) && !ORDINARY_WAITS.includes(reason);

function stateOf({ status }) {
  const { phase, running, failed, unreachableClusters } = status;
  if (phase === "Cancelling" && unreachableClusters) return ["warn", phase];
  if (phase !== "Running") return [PHASE_TONES[phase] ?? "plain", phase];
  if (isBlocked(status)) return [running ? "warn" : "bad", words(status.reason)];
  if (unreachableClusters) return ["warn", "Stale"];
  if (failed) return ["warn", "Some failed"];
  return ["info", running ? "Running" : "Starting"];
}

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
    reread: true,
    columns: [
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
      { title: "Details", cell: clusterNotes, sortBy: (each) => !(each.unreachable || each.problem || each.failed), sortsFirst: true },
    ],
  });

  function details(pool) {
    const { spec, status } = pool;
    const silent = status.unreachableClusters;
    return [
      status.reason && notice(isBlocked(status) ? "warn" : "info",
        h("strong", `${words(status.reason)}: `), longText(status.message ?? "")),
      silent > 0 && notice("warn", h("strong", "Stale: "),
        `${counted(silent, "cluster")} with its jobs cannot be reached, so the counts may be old.`),
      tiles(Object.entries(COUNTS).map(([count, title]) =>
        ({ title, value: number(status[count]), tone: count === "failed" && status.failed ? "bad" : "plain" }))),
      h("div.card.progress", progress(pool)),
      h("div.columns",
        h("div.stack",
          card("Jobs by cluster", h("div.reasons", clusters.view(status.clusters))),
          eventsCard(pool.events, pool.eventFilter)),
        card("Pool", facts({
          "Placement": placementLink(pool.namespace, spec.placement),
          "Parallelism": spec.parallelism,
          "Retries allowed": spec.retries ?? 0,
          "Retried": number(status.retried),
          "Cancelled": status.cancelled > 0 && number(status.cancelled),
          "Jobs that failed": status.failedIndexes && longText(jobNumbers(status.failedIndexes)),
          "Created": ago(pool.createdAt),
        }))),
    ];
  }

  const actions = (pool) => poolActions(context, pool);
  return objectPage(context, JOB_POOLS, { actions, details });
}

/** "0,7-9" becomes "#0, #7 to #9", since a bare index reads as a count. */
const jobNumbers = (ranges) => ranges.replace(/\d+/g, "#$&").replaceAll(",", ", ").replaceAll("-", " to ");

function clusterNotes({ unreachable, problem, lastFailure: failure }) {
  const notes = [
    unreachable && "The cluster is unreachable.",
    problem,
    failure && `Last failure: job #${failure.index}, ${failure.message || failure.reason}`,
    failure?.exitCode && `Exit code ${failure.exitCode} (${failure.exitReason ?? "Error"})`,
    failure?.terminationMessage,
  ].filter(Boolean);
  return notes.length ? longText(notes.join("\n")) : dash();
}
