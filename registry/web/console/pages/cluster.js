// One cluster: what it says, what admins have said of it, and who it is.

import { isRegistryTaint, roomOf, statusOf, taintText } from "../data/clusters.js";
import { LiveAnswer } from "../data/live-answer.js";
import { isAdmin, isOwner } from "../data/roles.js";
import { h } from "../ui/dom.js";
import { ago, counted } from "../ui/format.js";
import {
  badge, card, dash, facts, folded, longText, nothing, notice, pageHeading, roomMeter, whenLoaded,
} from "../ui/parts.js";
import { conditionTable, pairTable, Table } from "../ui/table.js";
import { approve, revoke } from "./cluster-actions.js";
import { editLabels, editTaints } from "./cluster-editors.js";
import { statusBadge } from "./fleet-summary.js";

const TRAIL_LENGTH = 200;

export function clusterPage(context) {
  const { api, user, redraw, args: [name] } = context;
  const source = new LiveAnswer(api, {
    watched: { kind: "Cluster" },
    concerns: (cluster) => cluster.name === name,
    load: (signal) => load(context, name, signal),
  }).follow(context.signal, context.redrawSoon);

  const labels = pairTable(redraw, "Labels", "No labels.", {
    title: "Set by",
    cell: ([key, value]) => labelAuthor(source.value, key, value),
  });
  const claims = pairTable(redraw, "Claims", "No claims.");
  const annotations = pairTable(redraw, "Annotations");
  const conditions = conditionTable(redraw);
  const taints = taintTable(redraw);
  const changes = changeTable(redraw);

  const offer = (selector, title, action) =>
    isAdmin(user) && h(selector, { key: title, onclick: () => action(context, name) }, title);

  function heading(cluster) {
    return pageHeading(name, {
      parent: { title: "Fleet", href: "#/" },
      badges: cluster && statusBadge(statusOf(cluster)),
      actions: cluster && [
        isAdmissible(cluster) && offer("button.primary", "Approve", approve),
        cluster.membership !== "Revoked" && offer("button", "Revoke", revoke),
      ],
    });
  }

  function details({ cluster, trail }) {
    const annotated = sortedEntries(cluster.annotations);
    return [
      cluster.membership === "Pending" && notice("info", "This cluster gets no work until an admin approves it."),
      h("div.columns",
        h("div.stack",
          card("Labels", labels.view(sortedEntries(cluster.labels)), offer("button", "Edit labels", editLabels)),
          card("Taints", taints.view(cluster.taints), offer("button", "Edit taints", editTaints)),
          card("Claims", claims.view(sortedEntries(cluster.claims))),
          annotated.length > 0 && card("Annotations", annotations.view(annotated)),
          card("Conditions", conditions.view(cluster.conditions)),
          trail && card("Recent changes", changes.view(trail))),
        h("div.stack", card("Identity", identity(cluster)), card("Free capacity", capacity(cluster)))),
    ];
  }

  const view = () => [heading(source.value?.cluster), whenLoaded(source, "this cluster", details)];
  return { title: name, source, view };
}

async function load({ api, user }, name, signal) {
  const [cluster, audit] = await Promise.all([
    api.get(`v1/clusters/${name}`, { signal }),
    isOwner(user) && api.get("v1/audit", { query: { kind: "Cluster", name, limit: TRAIL_LENGTH }, signal }),
  ]);
  if (!audit) return { cluster };
  // Entries from before its first belong to an earlier cluster of the same name.
  const first = audit.items.findIndex(isBeginning);
  return { cluster, trail: first < 0 ? audit.items : audit.items.slice(0, first + 1) };
}

const isBeginning = ({ action, detail }) => action === "join" || (action === "import" && detail === "created");

// A revoked agent's key is gone for good, so only a rejoin token brings it back.
const isAdmissible = ({ membership, source }) =>
  membership === "Pending" || (membership === "Revoked" && source === "Declared");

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
    "Last heard": cluster.lastSeen && ago(cluster.lastSeen),
  });
}

function capacity(cluster) {
  const { allocatable, available } = cluster.resources;
  const resources = Object.keys({ ...allocatable, ...available }).sort();
  if (!resources.length) return nothing("None is reported.");
  return facts(Object.fromEntries(resources.map((each) => [each, roomMeter(each, roomOf(cluster, each))])));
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
