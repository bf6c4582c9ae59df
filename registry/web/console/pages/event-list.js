// Events as a timeline, for the page of events and for the page of each object that has some.

import { h } from "../ui/dom.js";
import { ago, number, words } from "../ui/format.js";
import { card, longText, nothing } from "../ui/parts.js";

export const EVENT_KINDS = {
  Cluster: { title: "Cluster", plural: "clusters" },
  Placement: { title: "Placement", plural: "placements" },
  Work: { title: "Work", plural: "works" },
  JobPool: { title: "Job pool", plural: "job-pools" },
};

const RECENT = 8;
const REASONS = {
  bad: ["Unreachable", "IdentityConflict", "NowhereToGo", "RolloutHalted", "Degraded", "JobsFailed", "Failed"],
  warn: [
    "NotReady", "Revoked", "IdentityChanged", "Unsatisfied", "Preempted", "FailoverPending", "FailoverPaused",
    "AwaitingApproval", "RolloutPaused", "RolledBack", "Paused", "Waiting", "JobsNotStarting", "JobsRetried",
  ],
  good: ["Ready", "IdentityResolved", "Satisfied", "RolloutFinished", "Recovered", "Succeeded"],
};

const toneOf = (reason) => Object.keys(REASONS).find((tone) => REASONS[tone].includes(reason)) ?? "plain";

/** `filter` holds the filters of `GET /v1/events`. Load these with the object, so that they need no watch. */
export async function recentEvents(api, filter, signal) {
  return (await api.get("v1/events", { query: { ...filter, limit: RECENT }, signal })).items;
}

export function eventsCard(events, filter) {
  return card("Events", events.length ? timeline(events, filter) : nothing("No event is recorded."),
    h("a", { href: `#/events?${new URLSearchParams(filter)}` }, "All events"));
}

/** The object that `filter` names is not named again in each event. */
export function timeline(events, filter = {}) {
  return h("ol.timeline", events.map((event) => {
    const { kind, namespace, name, reason, message, count } = event;
    const key = namespace ? `${namespace}/${name}` : name;
    const isOwn = kind === "Cluster" ? name === filter.cluster : name === filter.name;
    return h(`li.${toneOf(reason)}`, { key: `${kind} ${key} ${reason} ${event.cluster} ${event.revision}` },
      h("div.headline",
        h("strong", words(reason)),
        !isOwn && h("span", h("span.muted", `${EVENT_KINDS[kind].title} `),
          h("a", { href: `#/${EVENT_KINDS[kind].plural}/${key}` }, key)),
        h("span.muted.when", count > 1 && `${number(count)} times, last `, ago(event.time))),
      h("div.muted", longText(message)));
  }));
}
