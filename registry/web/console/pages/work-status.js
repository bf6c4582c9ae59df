// What the console makes of a work's status: one state for the fleet or a cluster, and the reasons behind it.

const PROGRESS = {
  TooManyAssignments: ["bad", "Over its limit"],
  Paused: ["warn", "Paused"],
  AwaitingApproval: ["warn", "Awaiting approval"],
  AwaitingConfirmation: ["warn", "Awaiting confirmation"],
  AwaitingDependencies: ["info", "Awaiting dependencies"],
  Soaking: ["info", "Soaking"],
  RollingBack: ["info", "Rolling back"],
};

export const conditionOf = ({ conditions }, type) => conditions.find((each) => each.type === type) ?? {};

const holds = (status, type) => conditionOf(status, type).status === "True";

/** During a move, the cluster that is leaving counts as well as its replacement. */
export const clustersOf = ({ clusters, updated, heldBack }) => Math.max(clusters, updated + heldBack);

export function workState({ deletedAt, status }) {
  const { summary, rollout } = status;
  const progress = conditionOf(status, "Progressing").reason;
  if (deletedAt) return summary.unconfirmed ? PROGRESS.AwaitingConfirmation : ["plain", "Removing"];
  if (progress === "RolloutHalted") return ["bad", "Halted"];
  if (fault(status)) return fault(status);
  if (summary.failed) return ["bad", "Partly failed"];
  if (summary.stale) return ["warn", "Stale"];
  if (conditionOf(status, "Placed").status === "False") return ["warn", "Not placed"];
  if (rollout.rollback?.automatic && progress !== "RollingBack") return ["warn", "Rolled back"];
  if (rollout.pausedBy) return PROGRESS.Paused;
  return PROGRESS[progress] ?? (holds(status, "Progressing") ? ["info", "Progressing"] : readiness(status));
}

export function clusterState(status) {
  if (status.unconfirmed) return PROGRESS.AwaitingConfirmation;
  if (status.removing) return [status.staleSince ? "warn" : "plain", "Removing"];
  if (fault(status)) return fault(status);
  if (status.state === "Failed") return ["bad", "Failed"];
  if (status.staleSince) return ["warn", "Stale"];
  if (status.state === "HeldBack") return ["plain", "Held back"];
  if (status.state === "Leaving") return ["info", "Leaving"];
  return conditionOf(status, "Applied").reason === "NoAgent" ? ["warn", "No agent"] : readiness(status);
}

function fault(status) {
  if (holds(status, "Degraded")) return ["bad", "Degraded"];
  return conditionOf(status, "Applied").reason === "AppliedWorkFailed" ? ["bad", "Not applied"] : null;
}

function readiness(status) {
  if (holds(status, "Available")) return ["good", "Available"];
  return holds(status, "Applied") ? ["info", "Applied"] : ["plain", "Waiting"];
}

/** What is wrong with each manifest and what was read from it, or else on the cluster; then why it is in its state. */
export function clusterNotes(status) {
  if (status.staleSince) {
    const silence = `The cluster was last heard at ${new Date(status.staleSince).toLocaleString()}.`;
    return [silence, fault(status) ? troubles(status) : status.message].flat().filter(Boolean).join("\n");
  }
  const ofManifests = (read) => status.manifestConditions.flatMap((manifest) =>
    read(manifest).map((note) => `${manifest.identifier.kind}/${manifest.identifier.name}: ${note}`));
  const wrong = ofManifests(troubles);
  const values = ofManifests(({ feedback }) => feedback.map((each) => `${each.name} = ${each.problem ?? each.value}`));
  const causes = wrong.length ? wrong : troubles(status);
  return [...causes, ...values, !(causes.length && fault(status)) && status.message].filter(Boolean).join("\n");
}

/** Degraded comes first, since it has the pod's reason. */
function troubles({ conditions }) {
  const wrong = conditions.filter(({ type, status }) => status === (type === "Degraded" ? "True" : "False"));
  return [...new Set(wrong.toReversed().map((each) => each.message || each.reason))];
}
