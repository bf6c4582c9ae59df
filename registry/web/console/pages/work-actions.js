// Steering a rollout. Each action applies only to the generation that the page showed when its button was pressed.

import { openDialog } from "../ui/dialog.js";
import { h } from "../ui/dom.js";
import { counted } from "../ui/format.js";
import { announce, card, notice } from "../ui/parts.js";
import { disturbs, openPreview, previewView, VOLUMES_STAY } from "../ui/preview.js";
import { Table } from "../ui/table.js";
import { actionButton, callVerb } from "./namespaced.js";
import { changesView, generationChanges } from "./spec-changes.js";

const lastRolledOut = ({ revisions }) => revisions.slice(1).find((each) => each.rolledOut);

const presentStage = ({ status: { rollout } }) => rollout.stages.find((each) => each.name === rollout.stage);

/** Going back to the spec that the work has already would change nothing. */
export function canRollBackTo(work, revision) {
  const origin = ({ restores, generation }) => restores ?? generation;
  return work.writable && !work.deletedAt && revision?.hasSpec && origin(revision) !== origin(work.revisions[0]);
}

export function workActions(context, work) {
  const { rollout, summary } = work.status;
  const offer = (selector, title, action) => actionButton(selector, title, () => action(context, work));
  return [
    summary.unconfirmed > 0 && offer("button.danger", "Confirm removals", confirmRemovals),
    presentStage(work)?.state === "AwaitingApproval" && offer("button.primary", "Promote", promote),
    !work.deletedAt && (rollout.pausedBy ? offer("button", "Resume", resume) : offer("button", "Pause", pause)),
    canRollBackTo(work, lastRolledOut(work)) && offer("button", "Roll back", rollBack),
  ];
}

async function pause(context, work) {
  // Stopping is safe whatever has been applied since.
  await callVerb(context, { ...work, etag: null }, "pause");
  announce(`Paused ${work.name}`);
}

async function resume(context, work) {
  const changes = work.status.rollout.outcome === "Complete" ? null : await comingChanges(context, work);
  openDialog({
    title: `Resume ${work.name}?`,
    verb: "Resume",
    signal: context.signal,
    view: () => [h("p", `Clusters take turns again, with generation ${work.generation}.`), changes?.()],
    async submit() {
      await callVerb(context, work, "resume");
      announce(`Resumed ${work.name}`);
    },
  });
}

async function promote(context, work) {
  const { generation, status: { summary, rollout } } = work;
  const stage = presentStage(work);
  const changes = await comingChanges(context, work);
  const failed = Math.max(summary.failed, summary.degraded);
  openDialog({
    title: `Promote ${work.name} to ${stage.name}?`,
    verb: "Promote",
    signal: context.signal,
    view: () => [
      h("p", `Generation ${generation} goes to the ${counted(stage.clusters, "cluster")} of this stage.`),
      failed > 0 && notice("warn", `It has failed on ${counted(failed, "cluster")} so far.`),
      rollout.pausedBy && notice("warn", "The rollout is paused, so the stage starts only when it is resumed."),
      changes(),
    ],
    async submit() {
      await callVerb(context, work, "promote", { body: { generation, stage: stage.name } });
      announce(`Promoted ${work.name} to ${stage.name}`);
    },
  });
}

/** Resolves to a view of what the present generation changes on the clusters whose turn is next. */
async function comingChanges(context, work) {
  const from = presentStage(work)?.generation ?? lastRolledOut(work)?.generation;
  if (!work.revisions.some((each) => each.generation === from && each.hasSpec)) {
    return () => h("p.muted", "There is no earlier spec to compare it with.");
  }
  const parts = await generationChanges(context, work, from, work.generation);
  return () => [h("h3", `Changes since generation ${from}`), changesView(parts)];
}

export async function rollBack(context, work, { generation, rolledOut } = lastRolledOut(work)) {
  const parts = await generationChanges(context, work, work.generation, generation);
  const body = { generation };
  openPreview({
    title: `Roll ${work.name} back to generation ${generation}?`,
    verb: "Roll back",
    signal: context.signal,
    view: () => [
      h("p", "Its spec comes back as a new generation, which needs no approval or soak, and ends any pause."),
      !rolledOut && notice("warn", `Generation ${generation} was never rolled out in full.`),
    ],
    viewOf(redraw) {
      const moves = previewView(redraw);
      return (preview) =>
        [disturbs(preview) && moves(preview), h("h3", `Changes from generation ${work.generation}`), changesView(parts)];
    },
    preview: () => callVerb(context, work, "rollback", { body, query: { dryRun: true } }),
    async submit() {
      await callVerb(context, work, "rollback", { body });
      announce(`Rolling ${work.name} back to generation ${generation}`);
    },
  });
}

function confirmRemovals(context, work) {
  let clusters;

  async function preview(signal) {
    const query = { only: "Unconfirmed" };
    clusters = (await context.api.everyItem(`${work.path}/clusters`, { query, signal })).map((each) => each.cluster);
    if (!clusters.length) throw new Error("No removal awaits confirmation now.");
    return clusters;
  }

  function viewOf(redraw) {
    const columns = [{ title: "Cluster", cell: (name) => h("span.text", name) }];
    const table = new Table(redraw, { title: "Clusters that would delete it", keyOf: String, pageSize: 5, columns });
    return (names) => [
      notice("warn", `${counted(names.length, "cluster")} would delete its objects. `,
        work.deletedAt ? "The work was deleted, so its volumes go too, with their data." : VOLUMES_STAY),
      card("Clusters that would delete it", table.view(names)),
    ];
  }

  openPreview({
    title: `Let the protected work ${work.name} be removed?`,
    verb: "Confirm removals",
    signal: context.signal,
    preview,
    viewOf,
    harm: String,
    async submit() {
      await callVerb(context, work, "confirm-removals", { body: { clusters } });
      announce(`Removing ${work.name} from ${counted(clusters.length, "cluster")}`);
    },
  });
}
