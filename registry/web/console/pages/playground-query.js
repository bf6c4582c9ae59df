// The query that the playground's fields stand for. Only their syntax is checked here; the registry judges the rest.

import { REGION_LABEL } from "../data/clusters.js";
import { words } from "../ui/format.js";

export const MORE_EXAMPLE = '{"kubernetesVersion": ">=1.33"}';

const DEFAULT_WEIGHT = 50;
const OPERATORS = { "in": "In", "=": "In", "==": "In", "notin": "NotIn", "!=": "NotIn", ">": "Gt", "<": "Lt" };

export function queryOf(params) {
  const text = (name) => params.get(name)?.trim() || undefined;
  const count = (name) => wholeNumber(name, text(name));
  const list = (name) => text(name)?.split(/[\s,]+/).filter(Boolean);
  const pairs = (name) => text(name) && Object.fromEntries(pairsIn(name, text(name)));
  const tolerations = (name) => list(name)?.map((key) => ({ key, operator: "Exists" }));
  const spread = filled({ by: text("spreadBy"), minGroups: count("minGroups"), maxSkew: count("maxSkew") });

  function preference(rule, name, weightName) {
    if (!text(name) && text(weightName)) throw new Error(`The ${spoken(weightName)} is set, but nothing to prefer.`);
    return text(name) ? [{ weight: count(weightName) ?? DEFAULT_WEIGHT, [rule]: text(name) }] : [];
  }

  function affinity(name) {
    const by = text(`${name}By`);
    if (by && !text(name)) throw new Error(`The label ${by} is set under Other placements, but no placement.`);
    return list(name)?.map((placement) => filled({ placement, by }));
  }

  const { requests: moreRequests, ...more } = moreRules(text("more"));
  return joined(more, {
    replicas: count("replicas"),
    requests: joined({ cpu: text("cpu"), memory: text("memory") }, pairs("requests"), moreRequests),
    division: text("division"),
    labelSelector: text("labels"),
    claimSelector: text("claims"),
    tolerations: tolerations("tolerate"),
    minClusters: count("minClusters"),
    maxClusters: count("maxClusters"),
    expression: text("expression"),
    nodeSelector: pairs("nodeSelector"),
    nodeAffinity: text("nodeAffinity") && { nodeSelectorTerms: [{ matchExpressions: requirements(text("nodeAffinity")) }] },
    nodeTolerations: tolerations("nodeTolerate"),
    namespace: text("namespace"),
    overhead: pairs("overhead"),
    minReplicasPerCluster: count("minReplicasPerCluster"),
    spread: spread && [{ by: REGION_LABEL, ...spread }],
    prefer: nonEmpty([
      ...preference("labelSelector", "preferLabels", "labelsWeight"),
      ...preference("claim", "preferClaim", "claimWeight"),
      ...preference("score", "preferScore", "scoreWeight"),
    ]),
    affinity: affinity("affinity"),
    antiAffinity: affinity("antiAffinity"),
  }) ?? {};
}

const spoken = (name) => words(name).toLowerCase();

const nonEmpty = (value) => (Object.keys(value).length ? value : undefined);

/** Without the fields that are undefined, or itself undefined if all are. */
export const filled = (object) =>
  nonEmpty(Object.fromEntries(Object.entries(object).filter(([, value]) => value !== undefined)));

/** Neither of two values may win, or the form would show a rule that is not applied. */
export function joined(...objects) {
  const entries = objects.flatMap((object) => Object.entries(filled(object ?? {}) ?? {}));
  refuseRepeats(entries);
  return filled(Object.fromEntries(entries));
}

function refuseRepeats(entries) {
  const repeated = entries.find(([key], index) => entries.findIndex(([other]) => other === key) < index);
  if (repeated) throw new Error(`${repeated[0]} is given twice. Clear one of the two.`);
}

export function wholeNumber(name, text) {
  if (text && !/^[+-]?\d+$/.test(text)) throw new Error(`The ${spoken(name)} must be a whole number, not "${text}".`);
  return text ? Number(text) : undefined;
}

function pairsIn(name, text) {
  const entries = text.split(",").filter((pair) => pair.trim()).map((pair) => {
    const [, key, value] = /^\s*([^\s=:]+)\s*[=:]\s*([^\s=]*)\s*$/.exec(pair) ?? [];
    if (!key) throw new Error(`Write the ${spoken(name)} as name=value, with commas between, not "${pair.trim()}".`);
    return [key, value];
  });
  refuseRepeats(entries);
  return entries;
}

/** A selector in kubectl's syntax, as `matchExpressions`. */
function requirements(selector) {
  return selector.split(/,(?![^(]*\))/).map((term) => term.trim()).filter(Boolean).map((term) => {
    const presence = /^(!?)\s*([\w./-]+)$/.exec(term);
    if (presence) return { key: presence[2], operator: presence[1] ? "DoesNotExist" : "Exists" };
    const [, key, operator, values] =
      /^([\w./-]+)\s+(in|notin)\s*\((.*)\)$/.exec(term) ?? /^([\w./-]+)\s*(==?|!=|<|>)\s*([\w.-]*)$/.exec(term) ?? [];
    if (!key) throw new Error(`Write the node affinity as a selector, such as "pool in (a, b), !spot", not "${term}".`);
    return { key, operator: OPERATORS[operator], values: values.split(",").map((value) => value.trim()) };
  });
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
