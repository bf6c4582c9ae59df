// Approving or rejecting a cluster that has joined, with what there is to judge it by.

import { nullIfMissing, unlessChanged } from "../data/api.js";
import { amountIn } from "../data/clusters.js";
import { openDialog } from "../ui/dialog.js";
import { h } from "../ui/dom.js";
import { ago, amount, moment, words } from "../ui/format.js";
import { checkbox } from "../ui/forms.js";
import { announce, badge, chips, facts, loading, longText, notice, whenLoaded } from "../ui/parts.js";
import { previewView } from "../ui/preview.js";
import { withCurrent } from "./cluster-actions.js";

export const review = (context, name) => withCurrent(context, name, (read) => openReview(context, read));

function openReview({ api, signal, hrefBackTo }, { document: cluster, etag: ifMatch }) {
  const { name, pendingJoin } = cluster;
  if (cluster.membership !== "Pending") return announce(`${name} is no longer waiting for approval`);
  const path = `v1/clusters/${name}`;
  let preview = {};
  const show = previewView(() => dialog.redraw());
  let rejecting = false;

  async function approve() {
    await unlessChanged(name, api.call("POST", `${path}:approve`, { ifMatch }));
    announce(`Approved ${name}`);
  }

  async function reject({ endToken }) {
    // The token goes first, so that the agent has no moment in which to join again.
    if (endToken) await api.call("DELETE", `v1/join-tokens/${pendingJoin.tokenId}`).catch(nullIfMissing);
    await unlessChanged(name, api.call("DELETE", path, { ifMatch }));
    announce(`Rejected ${name}`);
    if (location.hash.startsWith("#/clusters/")) location.assign(hrefBackTo("/"));
  }

  const consequences = () => (rejecting
    ? h("div", { key: "reject" },
      h("p", "The registry forgets it, and its agent stops."),
      pendingJoin &&
        checkbox("Also revoke its join token, so that nothing more joins with it", { name: "endToken", checked: true }))
    : h("div.stack", { key: "approve" },
      h("p", "Once it is approved, placements may choose it, and it gets their works and Secrets."),
      cluster.health === "Ready"
        ? whenLoaded(preview, "the preview", show)
        : notice("info", "It is not ready, so placements will choose it only later.")));

  function toggle() {
    rejecting = !rejecting;
    dialog.redraw();
    document.querySelector("dialog .content > :last-child").scrollIntoView({ block: "nearest" });
  }

  const dialog = openDialog({
    title: `Review ${name}`,
    signal,
    verb: () => (rejecting ? "Reject" : "Approve"),
    dangerous: () => rejecting,
    aside: () => h("button", { type: "button", onclick: toggle }, rejecting ? "Back" : "Reject…"),
    view: () => [evidence(cluster), consequences()],
    submit: (values) => (rejecting ? reject(values) : approve()),
  });
  preview = loading(api.dryRun("POST", `${path}:approve`, { signal: dialog.signal }), dialog.redraw);
}

/** An agent's last heartbeat. Beside Unreachable, "a moment ago" would mislead, so the time is then spelt out. */
export const lastHeard = ({ health, lastSeen }) =>
  lastSeen && (health === "Unreachable" ? ["Silent since ", moment(lastSeen)] : ago(lastSeen));

function evidence(cluster) {
  const { pendingJoin: join, labels, reportedLabels, resources: { allocatable } } = cluster;
  const isReported = (key) => Object.hasOwn(reportedLabels, key);
  const pairs = (keys) => keys.length > 0 && chips(keys.map((key) => `${key}=${labels[key]}`), Infinity);
  const size = (resource) => amount(resource, amountIn(allocatable, resource));
  const isSilent = cluster.health === "Unreachable";
  return facts({
    "Joined": join ? moment(join.time) : moment(cluster.createdAt),
    "Join token": join &&
      [h("code", join.tokenId), join.tokenCreatedBy && h("span.text", `, made by ${join.tokenCreatedBy}`)],
    "Agent": [isSilent ? badge("bad", "Unreachable") : badge("good", "Alive"), " ", lastHeard(cluster)],
    "Identity": [
      h("div", "Id ", h("code", cluster.id)),
      h("div", "Key ", h("code", cluster.keyThumbprint)),
      h("div.muted", "The cluster's own agent logged both when it joined. Compare them."),
    ],
    "Cluster set": cluster.clusterSet,
    "Labels it gets": pairs(Object.keys(labels).filter((key) => !isReported(key))) || "None",
    "Labels it claims": pairs(Object.keys(labels).filter(isReported)),
    "It reports": cluster.kubernetesVersion &&
      h("span.text", `Kubernetes ${cluster.kubernetesVersion}, ${size("cpu")} cores, ${size("memory")}`),
    "Problems": cluster.conditions.length > 0 && cluster.conditions.map(({ type, message }) =>
      h("div", `${words(type)}: `, longText(message))),
  });
}
