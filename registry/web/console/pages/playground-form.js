// The playground's fields, and the query that they stand for.

import { REGION_LABEL } from "../data/clusters.js";
import { h } from "../ui/dom.js";
import { choice, field } from "../ui/forms.js";

const DIVISIONS = [["", "By free capacity"], ["Packed", "On fewest clusters"], ["Duplicate", "All on each cluster"]];
const MORE_EXAMPLE = '{"prefer": [{"weight": 50, "labelSelector": "tier=gold"}]}';

export function queryFields(params) {
  const value = (name) => params.get(name) ?? "";
  const text = (title, name, placeholder) => field(title, { name, value: value(name), placeholder, class: "code" });
  const count = (title, name) => field(title, { name, value: value(name), type: "number", min: 0 });
  const group = (title, ...fields) => h("fieldset", h("legend", title), fields);
  return [
    group("Workload",
      h("div.row",
        count("Replicas", "replicas"), text("CPU each", "cpu", "500m"), text("Memory each", "memory", "1Gi")),
      choice("Division", DIVISIONS, { name: "division", value: value("division") })),
    group("Clusters",
      text("Label selector", "labels", "env=prod"),
      text("Claim selector", "claims"),
      text("Tolerated taint keys", "tolerate", "dedicated, maintenance"),
      h("div.row", count("Min clusters", "minClusters"), count("Max clusters", "maxClusters"))),
    group("Spread",
      text("By label", "spreadBy", REGION_LABEL),
      h("div.row", count("Min groups", "minGroups"), count("Max skew", "maxSkew"))),
    h("label.field", h("span", "More rules, as JSON"),
      h("textarea.code", { name: "more", rows: 3, spellcheck: "false", placeholder: MORE_EXAMPLE }, value("more"))),
  ];
}

/** What is not filled in is undefined, which JSON leaves out. The registry judges the rest. */
export function queryOf(params) {
  const text = (name) => params.get(name)?.trim() || undefined;
  const count = (name) => text(name) && wholeNumber(name, text(name));
  const rule = { minGroups: count("minGroups"), maxSkew: count("maxSkew") };
  const spreads = text("spreadBy") || rule.minGroups !== undefined || rule.maxSkew !== undefined;
  const more = moreRules(text("more"));
  return {
    labelSelector: text("labels"),
    claimSelector: text("claims"),
    tolerations: text("tolerate")?.split(/[\s,]+/).filter(Boolean).map((key) => ({ key, operator: "Exists" })),
    replicas: count("replicas"),
    minClusters: count("minClusters"),
    maxClusters: count("maxClusters"),
    division: text("division"),
    spread: spreads ? [{ by: text("spreadBy") ?? REGION_LABEL, ...rule }] : undefined,
    ...more,
    requests: { cpu: text("cpu"), memory: text("memory"), ...more.requests },
  };
}

function wholeNumber(name, text) {
  if (!Number.isInteger(Number(text))) throw new Error(`${name} must be a whole number.`);
  return Number(text);
}

function moreRules(text = "{}") {
  let rules;
  try {
    rules = JSON.parse(text);
  } catch (error) {
    throw new Error(`More rules is not JSON: ${error.message}`);
  }
  if (!text.startsWith("{")) throw new Error(`More rules must be a JSON object, such as ${MORE_EXAMPLE}`);
  return rules;
}
