// The playground's fields. `playground-query.js` turns them into a query.

import { REGION_LABEL } from "../data/clusters.js";
import { h } from "../ui/dom.js";
import { choice, field } from "../ui/forms.js";
import { MORE_EXAMPLE } from "./playground-query.js";

const DIVISIONS = [["", "By free capacity"], ["Packed", "On fewest clusters"], ["Duplicate", "All on each cluster"]];

export function queryFields(params) {
  const value = (name) => params.get(name) ?? "";
  const text = (title, name, placeholder) => field(title, { name, value: value(name), placeholder, class: "code" });
  // A number field would hide a wrong value from the address, and stop the form with it out of sight.
  const count = (title, name, placeholder) => field(title, { name, value: value(name), placeholder, inputmode: "numeric" });
  const weight = (title, name) => field("Weight", { name, value: value(name), placeholder: "50", "aria-label": title });
  const area = (title, name, placeholder) => h("label.field", h("span", title),
    h("textarea.code", { name, rows: 2, spellcheck: "false", placeholder }, value(name)));

  /** One that is folded says how many of its fields are in use, so no rule applies unseen. */
  function group(title, open, ...fields) {
    const content = h("div.fields", fields);
    const used = [...content.querySelectorAll("[name]")].filter(({ name }) => value(name).trim()).length;
    return h("details", { open: open || used > 0 }, h("summary", title, used > 0 && h("span.chip", `${used} set`)), content);
  }

  return [
    group("Workload", true,
      h("div.row", count("Replicas", "replicas"), text("CPU each", "cpu", "500m"), text("Memory each", "memory", "1Gi")),
      text("Other requests", "requests", "nvidia.com/gpu=1"),
      choice("Division", DIVISIONS, { name: "division", value: value("division") })),
    group("Clusters", true,
      text("Label selector", "labels", "env=prod"),
      text("Claim selector", "claims"),
      text("Tolerated taint keys", "tolerate", "dedicated, maintenance"),
      h("div.row", count("Min clusters", "minClusters"), count("Max clusters", "maxClusters")),
      area("CEL expression", "expression", 'cluster.name.startsWith("edge-")')),
    group("Nodes and room", false,
      text("Node selector", "nodeSelector", "kubernetes.io/arch=arm64"),
      text("Node affinity", "nodeAffinity", "pool in (a, b), !spot"),
      text("Tolerated node taint keys", "nodeTolerate", "dedicated"),
      text("Within the ResourceQuotas of namespace", "namespace", "shop"),
      text("Overhead on each cluster", "overhead", "cpu=2, memory=4Gi"),
      count("Min replicas on a cluster", "minReplicasPerCluster")),
    group("Spread", false,
      text("By label", "spreadBy", REGION_LABEL),
      h("div.row", count("Min groups", "minGroups"), count("Max skew", "maxSkew"))),
    group("Preferences", false,
      h("div.row.weighted", text("Prefer labels", "preferLabels", "tier=gold"), weight("Weight of the labels", "labelsWeight")),
      h("div.row.weighted", text("Prefer a high claim", "preferClaim", "cost"), weight("Weight of the claim", "claimWeight")),
      h("div.row.weighted", text("Prefer a high score", "preferScore", "ops/carbon"), weight("Weight of the score", "scoreWeight")),
      h("p.muted", "From -100 to 100. A negative weight prefers the opposite.")),
    group("Other placements", false,
      text("Only where these are", "affinity", "shop/db"),
      text("Or anywhere with their value of label", "affinityBy", REGION_LABEL),
      text("Never where these are", "antiAffinity", "shop/batch"),
      text("Nor anywhere with their value of label", "antiAffinityBy", REGION_LABEL)),
    group("More", false, area("More rules, as JSON", "more", MORE_EXAMPLE)),
  ];
}
