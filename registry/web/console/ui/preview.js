// What a change would move and delete, as the registry previews it, and a dialog that shows that before it acts.

import { namespacedKey } from "../data/names.js";
import { openDialog, STAY_OPEN } from "./dialog.js";
import { h } from "./dom.js";
import { counted, number } from "./format.js";
import { badge, card, dash, loading, notice, objectLink, whenLoaded } from "./parts.js";
import { Table } from "./table.js";

const ROWS_A_PAGE = 5;
const MOST_SHARES = 4;

export const VOLUMES_STAY =
  "Volumes stay where they are, with their data. An agent of 0.1.0 deletes them with the work.";

const FATES = {
  removals: { tone: "bad", title: "Deleted", sentence: "would be deleted" },
  protected: { tone: "warn", title: "Awaits confirmation", sentence: "would be deleted once that is confirmed" },
  orphaned: { tone: "plain", title: "Left unmanaged", sentence: "would be left in place, unmanaged" },
};

const countOf = (preview, list) => (preview[list]?.length ?? 0) + (preview.unlisted?.[list] ?? 0);

const unmetIn = ({ placements, unlisted }) =>
  placements.filter((placement) => !placement.satisfied).length + (unlisted?.unsatisfied ?? 0);

/** Whether anything that runs would be removed or moved, or a placement left unmet. */
export const disturbs = (preview) =>
  Object.keys(FATES).some((list) => countOf(preview, list)) || unmetIn(preview) > 0 ||
  preview.placements.some((placement) => shareChanges(placement).some(({ before, after }) => after < before));

/**
 * Equal for two previews that take the same works from the same clusters, take jobs from the same pools, and leave as
 * many placements unmet.
 */
export const harmOf = (preview) => JSON.stringify([
  unmetIn(preview),
  Object.keys(FATES).map((list) => [countOf(preview, list), preview[list]]),
  preview.pools?.map(namespacedKey),
]);

/** Gives a function from a preview to its view. The console may have added the `pools` that would lose jobs. */
export function previewView(redraw) {
  const placements = new Table(redraw, {
    title: "Placements that would change",
    keyOf: namespacedKey,
    pageSize: ROWS_A_PAGE,
    columns: [
      { title: "Placement", cell: ({ namespace, name }) => objectLink("placements", namespace, name) },
      { title: "Afterwards", cell: ({ satisfied }) => (satisfied ? badge("good", "Met") : badge("bad", "Not met")) },
      { title: "Change", cell: sharesView },
    ],
  });
  const works = new Table(redraw, {
    title: "Works that would leave a cluster",
    keyOf: ({ namespace, work, cluster }) => `${namespace}/${work}/${cluster}`,
    pageSize: ROWS_A_PAGE,
    columns: [
      { title: "Work", cell: ({ namespace, work }) => objectLink("works", namespace, work) },
      { title: "Cluster", cell: ({ cluster }) => h("span.text", cluster) },
      { title: "Its objects", cell: ({ fate }) => badge(fate.tone, fate.title) },
      { title: "Volumes", cell: ({ volumes }) => (volumes ? h("span.text", volumes.join(", ")) : dash()) },
    ],
  });
  const pools = new Table(redraw, {
    title: "Pools that would lose jobs",
    keyOf: namespacedKey,
    pageSize: ROWS_A_PAGE,
    columns: [
      { title: "Pool", cell: ({ namespace, name }) => objectLink("job-pools", namespace, name) },
      { title: "Its jobs there", cell: ({ runAgain }) => (runAgain ? badge("warn", "Run again") : badge("bad", "Fail")) },
      { title: "Jobs", cell: ({ started }) => number(started), numeric: true },
    ],
  });

  return (preview) => {
    const leaving = Object.entries(FATES).flatMap(([list, fate]) => (preview[list] ?? []).map((entry) =>
      ({ ...entry, fate, volumes: preview.volumes?.[`${entry.namespace}/${entry.work}`] })));
    return h("div.stack", { key: "preview" },
      verdict(preview),
      preview.placements.length > 0 && card("Placements", placements.view(preview.placements)),
      leaving.length > 0 && card("Works", works.view(leaving)),
      preview.pools?.length > 0 && card("Job pools", pools.view(preview.pools)),
      leaving.some(({ volumes }) => volumes) && h("p.muted", VOLUMES_STAY),
      preview.unlisted && h("p.muted", "The counts include what is not listed: you may not see it, or it is too much."));
  };
}

function verdict(preview) {
  const [changed, unmet] = [countOf(preview, "placements"), unmetIn(preview)];
  const fates = Object.entries(FATES).map(([list, { sentence }]) => [countOf(preview, list), sentence]);
  const jobs = (preview.pools ?? []).reduce((sum, { started }) => sum + started, 0);
  const sentences = [
    unmet > 0 && `${counted(unmet, "placement")} would not be met.`,
    changed > unmet && `${counted(changed - unmet, "placement")} would change and be met.`,
    ...fates.map(([count, fate]) =>
      count > 0 && `${number(count)} ${count > 1 ? "copies of works" : "copy of a work"} ${fate}.`),
    jobs > 0 && `${counted(jobs, "started job")} would be given up.`,
  ].filter(Boolean);
  const tone = unmet ? "bad" : jobs || fates.some(([count]) => count) ? "warn" : "good";
  return h(`div.notice.${tone}`, { role: "status" }, sentences.join(" ") || "No placement or work would change.");
}

/** The clusters whose share differs. One that is chosen without replicas counts as 1. */
function shareChanges({ before, after }) {
  const [old, fresh] = [before, after].map((decisions) =>
    new Map(decisions.map(({ cluster, replicas }) => [cluster, replicas ?? 1])));
  return [...new Set([...old.keys(), ...fresh.keys()])]
    .map((cluster) => ({ cluster, before: old.get(cluster) ?? 0, after: fresh.get(cluster) ?? 0 }))
    .filter((change) => change.before !== change.after);
}

export function sharesView(placement) {
  const changes = shareChanges(placement);
  const hasReplicas = [...placement.before, ...placement.after].some(({ replicas }) => replicas != null);
  const text = ({ cluster, before, after }) =>
    hasReplicas ? `${cluster}: ${number(before)} → ${number(after)}` : `${after ? "gains" : "loses"} ${cluster}`;
  return [
    !changes.length && h("span.muted", "Stays where it is"),
    changes.slice(0, MOST_SHARES).map((change) => h("div.text", text(change))),
    changes.length > MOST_SHARES && h("div.muted", `and ${number(changes.length - MOST_SHARES)} more`),
  ];
}

/**
 * Shows what `preview(signal)` resolves to, under `view(preview)`, and only then offers `verb`. With no verb it only
 * shows. The fleet moves on while the user reads, so the preview is fetched again before `submit`, and shown if it
 * differs. What `isUrgent` waits for no preview. `viewOf` and `harm` are for a preview of another shape.
 */
export function openPreview(options) {
  const { title, verb, isUrgent, view, preview, submit, signal, viewOf = previewView, harm = harmOf } = options;
  let seen = {};
  const show = viewOf(() => dialog.redraw());
  const dialog = openDialog({
    title,
    signal,
    dangerous: true,
    verb: () => (seen.value || isUrgent) && verb,
    view: () => [
      view?.(seen.value),
      seen.changed && notice("warn", "The fleet has changed, and so has the preview. Nothing was done: look again."),
      whenLoaded(seen, "the preview", show),
    ],
    async submit(values) {
      if (isUrgent) return submit(values);
      const before = harm(seen.value);
      seen.value = await preview(dialog.signal);
      seen.changed = harm(seen.value) !== before;
      return seen.changed ? STAY_OPEN : submit(values);
    },
  });
  seen = loading(preview(dialog.signal), dialog.redraw);
}
