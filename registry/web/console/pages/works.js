// Works: how far each has got. A work's page starts with what is wrong, and then shows its rollout.

import { h } from "../ui/dom.js";
import { ago, counted, number } from "../ui/format.js";
import { card, chips, dash, facts, longText, progress, tiles } from "../ui/parts.js";
import { conditionTable } from "../ui/table.js";
import { eventsCard } from "./event-list.js";
import { listPage, objectPage, placementLink } from "./namespaced.js";
import { workActions } from "./work-actions.js";
import { clustersCard, readyReplicas } from "./work-clusters.js";
import { historyCard } from "./work-history.js";
import { loadFailures, rolloutNotices, stagesCard } from "./work-rollout.js";
import { clustersOf, workState } from "./work-status.js";

const WORKS = { title: "Works", plural: "works", kind: "Work", stateOf: workState, hasEvents: true };

export function worksPage(context) {
  return listPage(context, WORKS, {
    subtitle: "Manifests delivered to the clusters of a placement.",
    none: "There are no works.",
    listQuery: { clusters: false },
    slim: ({ spec, ...work }) => ({ ...work, placement: spec.placement }),
    columns: [
      { title: "Clusters available", cell: ({ status: { summary } }) => progress(summary.available, clustersOf(summary)) },
      { title: "Replicas ready", cell: (work) => readyReplicas(work.status.summary) },
      { title: "Stage", cell: ({ status: { rollout } }) => (rollout.stage ? h("span.text", rollout.stage) : dash()) },
      { title: "Placement", cell: (work) => placementLink(work.namespace, work.placement) },
    ],
  });
}

export function workPage(context) {
  const conditions = conditionTable(context.redraw);
  const clusters = clustersCard(context, () => page.source.refresh());
  const history = historyCard(context);

  async function loadMore(work, { signal, minRevision }) {
    const get = (part, query) => context.api.get(`${work.path}/${part}`, { query: { ...query, minRevision }, signal });
    const [listed, failures, revisions] = await Promise.all([clusters.load(get), loadFailures(work, get), get("revisions")]);
    return { listed, failures, revisions: revisions.items };
  }

  const details = (work) => [
    rolloutNotices(work),
    stagesCard(work),
    summaryTiles(work.status.summary),
    clusters.view(work),
    h("div.columns",
      h("div.stack", history(work), card("Conditions", conditions.view(work.status.conditions))),
      h("div.stack", eventsCard(work.events, work.eventFilter), factsCard(work))),
  ];

  const actions = (work) => workActions(context, work);
  const page = objectPage(context, WORKS, { query: { clusters: false }, loadMore, actions, details });
  return page;
}

function summaryTiles(summary) {
  const all = `of ${counted(clustersOf(summary), "cluster")}`;
  const count = (title, value, detail, tone) => ({ title, value: number(value), detail, tone });
  const ifAny = (title, value, ...rest) => (value ? [count(title, value, ...rest)] : []);
  return tiles([
    count("Updated", summary.updated, all),
    count("Available", summary.available, "of those updated"),
    ...ifAny("Failed", summary.failed, "in this rollout", "bad"),
    ...ifAny("Degraded", summary.degraded, "of those updated", "bad"),
    ...ifAny("Held back", summary.heldBack, "not yet updated"),
    ...ifAny("Stale", summary.stale, "unreachable"),
    ...(summary.replicas ? [count("Replicas ready", summary.readyReplicas, `of ${number(summary.replicas)}`)] : []),
  ]);
}

function factsCard({ namespace, spec, rights, generation, createdAt }) {
  return card("Work", facts({
    "Placement": placementLink(namespace, spec.placement),
    "Applied with": rights === "Admin" ? "The agent's permissions" : "The namespace's ServiceAccount",
    "Generation": generation,
    "Created": ago(createdAt),
    "Removals": spec.protect && "Wait for confirmation",
    "Depends on": spec.dependsOn?.length > 0 && longText(spec.dependsOn.join(", ")),
    "Manifests": chips(spec.manifests.map(({ kind, metadata }) => `${kind}/${metadata.name}`), 20),
  }));
}
