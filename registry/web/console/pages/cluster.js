// One cluster: what runs there and what room is left, what it says, what admins have said of it, and who it is.

import { awaitsAgent, isDrain, isRegistryTaint, STATUSES, statusOf, taintText } from "../data/clusters.js";
import { LiveAnswer } from "../data/live-answer.js";
import { namespacedKey } from "../data/names.js";
import { isAdmin, isOwner } from "../data/roles.js";
import { h } from "../ui/dom.js";
import { ago, counted, moment, words } from "../ui/format.js";
import {
  badge, card, dash, facts, folded, longText, notice, objectLink, pageHeading, rankOf, whenLoaded,
} from "../ui/parts.js";
import { pairTable, Table } from "../ui/table.js";
import { readmit, remove, revoke } from "./cluster-actions.js";
import { drain, drainProgress, isUnderWay, loadDrain, undrain } from "./cluster-drain.js";
import { editLabels, editTaints } from "./cluster-editors.js";
import { lastHeard, review } from "./cluster-review.js";
import { capacityCard, roomCards } from "./cluster-room.js";
import { eventsCard, recentEvents } from "./event-list.js";
import { rejoin } from "./fleet-join.js";
import { statusBadge } from "./fleet-summary.js";
import { readyReplicas } from "./work-clusters.js";
import { clusterNotes, clusterState } from "./work-status.js";

const TRAIL_LENGTH = 200;
const MOST_WORKS = 500;

export function clusterPage(context) {
  const { api, user, redraw, args: [name] } = context;
  const source = new LiveAnswer(api, {
    watched: { kind: "Cluster" },
    concerns: (cluster) => cluster.name === name,
    load: (signal, minRevision) => load(context, name, { signal, query: { minRevision } }),
    isChanging: ({ draining }) => draining && isUnderWay(draining),
  }).follow(context.signal, context.redrawSoon);

  const labels = pairTable(redraw, "Labels", "No labels.", {
    title: "Set by",
    cell: ([key, value]) => labelAuthor(source.value, key, value),
  });
  const claims = pairTable(redraw, "Claims", "No claims.");
  const annotations = pairTable(redraw, "Annotations");
  const [taints, changes, running] = [taintTable(redraw), changeTable(redraw), workTable(redraw)];
  const [roomView, drainView] = [roomCards(redraw), drainProgress(redraw)];

  const offer = (selector, title, action) =>
    isAdmin(user) && h(selector, { key: title, onclick: () => action(context, name) }, title);

  function actions(cluster) {
    const { membership, source: origin, health } = cluster;
    const [isMember, isRevoked] = [membership === "Member", membership === "Revoked"];
    const isDeclared = origin === "Declared";
    return [
      membership === "Pending" && !isDeclared && offer("button.primary", "Review", review),
      // A revoked agent's key is gone for good, so only a new token brings it back.
      isRevoked && isDeclared && offer("button", "Readmit", readmit),
      (isRevoked || isDeclared || health === "Unreachable") && offer("button", "Connect an agent", rejoin),
      isMember && (cluster.taints.some(isDrain) ? offer("button", "Undrain", undrain) : offer("button", "Drain", drain)),
      !isRevoked && offer("button", "Revoke", revoke),
      offer("button", "Remove", remove),
    ];
  }

  function heading(cluster) {
    return pageHeading(name, {
      parent: { title: "Fleet", href: context.hrefBackTo("/") },
      badges: cluster && statusBadge(statusOf(cluster)),
      actions: cluster && actions(cluster),
    });
  }

  function details({ cluster, room, works, events, draining, trail }) {
    const annotated = sortedEntries(cluster.annotations);
    return [
      membershipNotice(cluster),
      cluster.conditions.length > 0 && conditionsNotice(cluster),
      draining && drainView(draining, cluster),
      h("div.columns",
        h("div.stack",
          card("What runs here", running.view(works.items),
            works.continue && h("span.warning.warn", `Only the first ${counted(works.items.length, "work")}`)),
          roomView(room),
          card("Labels", labels.view(sortedEntries(cluster.labels)), offer("button", "Edit labels", editLabels)),
          card("Taints", taints.view(cluster.taints), offer("button", "Edit taints", editTaints)),
          card("Claims", claims.view(sortedEntries(cluster.claims))),
          annotated.length > 0 && card("Annotations", annotations.view(annotated)),
          trail && card("Recent changes", changes.view(trail))),
        h("div.stack",
          capacityCard(room, STATUSES[statusOf(cluster)].hasRoom),
          card("Identity", identity(cluster)),
          eventsCard(events, { cluster: name }))),
    ];
  }

  const view = () => [heading(source.value?.cluster), whenLoaded(source, "this cluster", details)];
  return { title: name, source, view };
}

async function load({ api, user }, name, options) {
  const get = (path, query) => api.get(path, { ...options, query: { ...options.query, ...query } });
  const [cluster, room, works, events, audit] = await Promise.all([
    get(`v1/clusters/${name}`),
    get(`v1/clusters/${name}/room`),
    get(`v1/clusters/${name}/works`, { limit: MOST_WORKS }),
    recentEvents(api, { cluster: name, ...options.query }, options.signal),
    isOwner(user) && get("v1/audit", { kind: "Cluster", name, limit: TRAIL_LENGTH }),
  ]);
  const isDrained = cluster.membership === "Member" && cluster.taints.some(isDrain);
  const draining = isDrained && (await loadDrain(api, name, options));
  return { cluster, room, works, events, draining, trail: audit ? ownEntries(audit.items) : undefined };
}

/** Entries from before its first belong to an earlier cluster of the same name. */
function ownEntries(entries) {
  const first = entries.findIndex(isBeginning);
  return first < 0 ? entries : entries.slice(0, first + 1);
}

function membershipNotice(cluster) {
  if (awaitsAgent(cluster)) return notice("info", "An admin has described this cluster, and no agent has joined yet.");
  if (cluster.membership === "Pending") return notice("info", "This cluster gets no work until an admin approves it.");
  return cluster.membership === "Revoked" && notice("plain", "This cluster is revoked. What it last reported is shown.");
}

function conditionsNotice(cluster) {
  const { tone, isUnhealthy } = STATUSES[statusOf(cluster)];
  return h(`section.notice.conditions.${isUnhealthy ? tone : "warn"}`, { "aria-label": "Conditions" },
    cluster.conditions.map(({ type, message, lastTransitionTime }) =>
      h("div", { key: type },
        h("strong", words(type)), h("span.muted", " since ", moment(lastTransitionTime)), ": ", longText(message))));
}

const isBeginning = ({ action, detail }) => action === "join" || (action === "import" && detail === "created");

const sortedEntries = (map) => Object.entries(map).sort(([a], [b]) => (a < b ? -1 : 1));

function labelAuthor({ cluster, trail = [] }, key, value) {
  if (Object.hasOwn(cluster.reportedLabels, key)) return badge("plain", "Member");
  const entry = trail.find((each) =>
    each.detail.split(", ").includes(`label ${key}=${value}`) || isBeginning(each) || each.action === "rejoin");
  // The trail does not say which labels a rejoin token brought.
  const known = entry && entry.action !== "rejoin";
  return [badge("info", "Admin"), known && h("span.muted", " via ", actorName(entry.actor))];
}

function actorName(actor) {
  const name = actor.replace(/^token:(.*):[0-9a-f]+$/, "$1").replace(/^join-token:.*/, "a join token");
  return h("span.text", { title: actor }, name);
}

function identity(cluster) {
  const code = (text) => text && h("code", text);
  return facts({
    "Id": code(cluster.id),
    "Cluster set": cluster.clusterSet,
    "Source": cluster.source === "Agent" ? "Its own agent" : "Declared by an admin",
    "Key thumbprint": code(cluster.keyThumbprint),
    "API server": code(cluster.endpoint?.server),
    "Kubernetes": cluster.kubernetesVersion,
    "Served APIs": cluster.apis.length > 0 && folded(counted(cluster.apis.length, "API"), cluster.apis.join("\n")),
    "Added": ago(cluster.createdAt),
    "Last heard": lastHeard(cluster),
  });
}

function workTable(redraw) {
  return new Table(redraw, {
    title: "What runs here",
    empty: "No work that you may see is on this cluster.",
    keyOf: namespacedKey,
    pageSize: 10,
    columns: [
      { title: "Work", cell: ({ namespace, name }) => objectLink("works", namespace, name) },
      {
        title: "Status",
        cell: ({ status }) => [badge(...clusterState(status)), h("div.muted", longText(clusterNotes(status)))],
        sortBy: ({ status }) => rankOf(clusterState(status)),
        sortsFirst: true,
      },
      { title: "Replicas ready", cell: ({ status }) => readyReplicas(status) },
    ],
  });
}

function taintTable(redraw) {
  const author = (taint) => (isRegistryTaint(taint) ? badge("plain", "Registry") : badge("info", "Admin"));
  return new Table(redraw, {
    title: "Taints",
    empty: "No taints.",
    keyOf: taintText,
    columns: [
      { title: "Taint", cell: (taint) => h("code", taintText(taint)) },
      { title: "Set by", cell: author },
      { title: "Added", cell: (taint) => (taint.timeAdded ? ago(taint.timeAdded) : dash()) },
    ],
  });
}

function changeTable(redraw) {
  return new Table(redraw, {
    title: "Recent changes",
    empty: "The audit trail has nothing on this cluster.",
    keyOf: (entry) => entry.revision,
    pageSize: 10,
    columns: [
      { title: "When", cell: (entry) => ago(entry.time) },
      { title: "Who", cell: (entry) => actorName(entry.actor) },
      { title: "What", cell: (entry) => [entry.action, h("div.muted", longText(entry.detail))] },
    ],
  });
}
