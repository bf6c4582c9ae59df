// A work's rollout: which clusters fail and why, what it waits for, and its stages.

import { h } from "../ui/dom.js";
import { counted, number, words } from "../ui/format.js";
import { badge, bar, card, clusterLink, longText, notice } from "../ui/parts.js";
import { clusterNotes, conditionOf } from "./work-status.js";

const MOST_FAILURES = 3;
const STAGE_TONES = {
  AwaitingApproval: "warn", RollingOut: "info", Paused: "warn", Soaking: "info", Complete: "good", Failed: "bad",
};
const WAITS = {
  TooManyAssignments: "bad", AwaitingConfirmation: "warn", AwaitingDependencies: "info", HandingOver: "info", Removing: "info",
};

/** A rollout notes its own failures. Those that came after it are only in the clusters' statuses. */
export async function loadFailures({ status }, get) {
  if (status.rollout.failures.length) return status.rollout.failures;
  if (!status.summary.degraded && conditionOf(status, "Applied").reason !== "AppliedWorkFailed") return [];
  const { items } = await get("clusters", { only: "Failed", limit: MOST_FAILURES });
  return items.map((each) => ({ ...each, message: clusterNotes(each) }));
}

export function rolloutNotices({ failures, status }) {
  const { rollout: { rollback, pausedBy }, summary, strayClusters } = status;
  const [progress, placed] = ["Progressing", "Placed"].map((type) => conditionOf(status, type));
  const failed = Math.max(summary.failed, summary.degraded, failures.length);
  const isHalted = progress.reason === "RolloutHalted";
  const titled = (tone, title, text) => notice(tone, h("strong", `${title}: `), longText(text));
  return h("div.stack",
    (failed > 0 || isHalted) && notice("bad",
      h("strong", `${counted(failed, "cluster")} failed${isHalted ? ", and the rollout has halted" : ""}`),
      failureList(failures, failed),
      isHalted && h("p.muted", "It goes on if they recover. Otherwise roll back, or apply another change.")),
    rollback && notice(rollback.automatic ? "warn" : "info",
      h("strong", `Rolled back${rollback.automatic ? " automatically" : ""} from generation ${rollback.fromGeneration} ` +
        `to the spec of ${rollback.toGeneration}`),
      failureList(rollback.failures, rollback.failures.length)),
    placed.status === "False" && titled("warn", "Not placed", placed.message),
    summary.stale > 0 && titled("warn", "Stale",
      `${counted(summary.stale, "cluster")} cannot be reached. What runs there is unknown, and is not counted as available.`),
    pausedBy && titled("warn", "Paused", `${pausedBy} paused the rollout. No more clusters get a turn until it is resumed.`),
    WAITS[progress.reason] && titled(WAITS[progress.reason], words(progress.reason), progress.message),
    strayClusters.length > 0 && titled("warn", "Left from before a restore", strayClusters.join(", ")));
}

function failureList(failures, total) {
  const shown = failures.slice(0, MOST_FAILURES);
  return shown.length > 0 && h("ul.failures",
    shown.map(({ cluster, stage, message }) =>
      h("li", { key: cluster }, clusterLink(cluster), stage && h("span.muted", ` (${stage})`),
        // A rollout's note starts with the cluster's name.
        longText(message.startsWith(`${cluster} `) ? message.slice(cluster.length) : `: ${message}`))),
    total > shown.length && h("li.muted", `and ${number(total - shown.length)} more`));
}

export function stagesCard({ generation, status: { rollout } }) {
  return rollout.stages.length > 0 && card("Stages", h("ol.stages", rollout.stages.map(stageView)),
    h("span.muted", `Generation ${generation}${rollout.stage ? "" : ", when its rollout ended"}`));

  function stageView(stage) {
    const { name, state, clusters, updated, available, failed } = stage;
    const parts = { good: available, bad: failed, info: updated - available - failed };
    const tone = STAGE_TONES[state] ?? "plain";
    return h(`li.${tone}`, { key: name, "aria-current": name === rollout.stage && "step" },
      h("div.headline", h("strong.text", name), badge(tone, words(state))),
      bar(Object.entries(parts).map(([each, value]) => ({ tone: each, value })), clusters),
      h("span", clusters ? `${number(available)} of ${number(clusters)} available` : "No clusters",
        failed > 0 && `, ${number(failed)} failed`),
      h("span.muted.text", gates(stage)));
  }
}

function gates({ approval, approvedBy, soakSeconds, soakSecondsLeft }) {
  const span = (seconds) => (seconds < 120 ? `${seconds} s` : `${number(Math.round(seconds / 60))} min`);
  return [
    approvedBy ? `Approved by ${approvedBy}` : approval && "Needs approval",
    soakSecondsLeft == null ? soakSeconds > 0 && `Soaks for ${span(soakSeconds)}` : `${span(soakSecondsLeft)} of soak left`,
  ].filter(Boolean).join("\n");
}
