// Draining. The registry's preview of a drain is also its progress: it lists whatever is still on the cluster.

import { unlessChanged } from "../data/api.js";
import { adminTaints, DRAIN_TAINT, isDrain } from "../data/clusters.js";
import { namespacedKey } from "../data/names.js";
import { openDialog } from "../ui/dialog.js";
import { h } from "../ui/dom.js";
import { counted, moment, number } from "../ui/format.js";
import { announce, badge, card, dash, longText, notice, objectLink } from "../ui/parts.js";
import { openPreview, sharesView, VOLUMES_STAY } from "../ui/preview.js";
import { Table } from "../ui/table.js";
import { withCurrent } from "./cluster-actions.js";

const ROWS_A_PAGE = 5;
/** One that `blocks` keeps the cluster from being drained. */
const OUTCOMES = {
  Leaves: { tone: "info", title: "Leaves" },
  Tolerates: { tone: "plain", title: "Stays" },
  Stranded: { tone: "bad", title: "Nowhere to go", blocks: true },
  Protected: { tone: "warn", title: "Protected", blocks: true },
  Needed: { tone: "warn", title: "Needed", blocks: true },
};

export const loadDrain = (api, name, options) => api.get(`v1/clusters/${name}/drain-preview`, options);

/** With what the caller may not see. */
function tally({ evictions, unlisted, unlistedLeaving, works, unlistedWorks }) {
  const worksThat = (test) => works.filter(({ outcome }) => test(outcome)).length +
    Object.keys(unlistedWorks).filter(test).reduce((sum, outcome) => sum + unlistedWorks[outcome], 0);
  return {
    placements: evictions.filter((each) => each.leavesAt).length + unlistedLeaving,
    unmet: evictions.filter((each) => each.leavesAt && !each.satisfied).length,
    leaving: worksThat((outcome) => outcome === "Leaves"),
    blocking: worksThat((outcome) => OUTCOMES[outcome].blocks),
    staying: worksThat((outcome) => outcome === "Tolerates"),
    hidden: unlisted + worksThat(() => true) - works.length,
  };
}

export function isUnderWay(drain) {
  const { placements, leaving } = tally(drain);
  return placements + leaving > 0;
}

export function drain(context, name) {
  const { api } = context;
  withCurrent(context, name, ({ document: cluster, etag: ifMatch }) => openPreview({
    title: `Drain ${name}?`,
    verb: "Drain",
    signal: context.signal,
    view: () => h("p", "This adds the taint ", h("code", "drain:NoExecute"), ". Each work is deleted here once its ",
      "replacement is available, or its time for the handover is over."),
    preview: (signal) => loadDrain(api, name, { signal }),
    viewOf: (redraw) => {
      const tables = drainTables(redraw);
      return (preview) => [forecast(preview), tables(preview)];
    },
    harm: (preview) => JSON.stringify([tally(preview), preview.works.map((work) => [namespacedKey(work), work.outcome])]),
    async submit() {
      const taints = [...adminTaints(cluster).filter((taint) => !isDrain(taint)), DRAIN_TAINT];
      await unlessChanged(name, api.call("PATCH", `v1/clusters/${name}`, { body: { taints }, ifMatch }));
      announce(`Draining ${name}`);
    },
  }));
}

export function undrain(context, name) {
  withCurrent(context, name, ({ document: cluster, etag: ifMatch }) => openDialog({
    title: `Put ${name} back in service?`,
    verb: "Undrain",
    signal: context.signal,
    view: () => h("p", "It takes work again. Replicas come back only when their placement is rebalanced."),
    async submit() {
      const taints = adminTaints(cluster).filter((taint) => !isDrain(taint));
      await unlessChanged(name, context.api.call("PATCH", `v1/clusters/${name}`, { body: { taints }, ifMatch }));
      announce(`Undrained ${name}`);
    },
  }));
}

/** Gives a function from a drain and its cluster to the view of how far it has got. */
export function drainProgress(redraw) {
  const tables = drainTables(redraw);
  // The works that leave are under "What runs here" already, with what they wait for.
  return (drain, cluster) => h("section.stack", { key: "drain", "aria-label": "Drain" },
    state(drain, cluster),
    tables({ ...drain, works: drain.works.filter(({ outcome }) => outcome !== "Leaves") }));
}

const status = (tone, title, ...rest) => h(`div.notice.${tone}`, { role: "status" }, h("strong", title), " ", rest);
const toLeave = ({ placements, leaving }) =>
  [placements && counted(placements, "placement"), leaving && counted(leaving, "work")].filter(Boolean).join(" and ");
const obstacles = ({ unmet, blocking }) => [
  unmet > 0 && ` ${counted(unmet, "placement")} will not be met afterwards.`,
  blocking > 0 && ` ${counted(blocking, "work")} cannot leave.`,
];

function forecast(preview) {
  const counts = tally(preview);
  const tone = counts.unmet ? "bad" : counts.blocking ? "warn" : "info";
  return status(tone, `${toLeave(counts) || "Nothing"} would leave.`, obstacles(counts));
}

function state(drain, { health }) {
  const counts = tally(drain);
  if (isUnderWay(drain)) {
    const isStuck = health === "Unreachable" && counts.leaving > 0;
    return status(isStuck || counts.unmet ? "warn" : "info", "Draining.", `Still to leave: ${toLeave(counts)}.`,
      obstacles(counts), isStuck && " Its agent is unreachable, and so cannot remove anything.");
  }
  if (counts.blocking) return status("warn", "Not drained.", obstacles(counts));
  return status("plain", "Drained.", counts.staying
    ? `Works that tolerate the drain and stay: ${number(counts.staying)}.`
    : "No work is left on it.", " Jobs of pools may still run. ",
  h("a", { href: "#/placements" }, "See whether every placement is met"));
}

function drainTables(redraw) {
  const table = (title, columns) => new Table(redraw, { title, keyOf: namespacedKey, pageSize: ROWS_A_PAGE, columns });
  const note = (message) => message && h("div.muted", longText(message));
  const when = (time) => (time ? (Date.parse(time) > Date.now() ? moment(time) : "At once") : "Never");
  const placements = table("Placements on the cluster", [
    { title: "Placement", cell: (each) => objectLink("placements", each.namespace, each.name) },
    {
      title: "Afterwards",
      cell: ({ satisfied, message }) => (satisfied ? badge("good", "Met") : [badge("bad", "Not met"), note(message)]),
    },
    { title: "Change", cell: sharesView },
    { title: "Leaves", cell: ({ leavesAt }) => when(leavesAt) },
  ]);
  const works = table("Works on the cluster", [
    { title: "Work", cell: (each) => objectLink("works", each.namespace, each.name) },
    {
      title: "Outcome",
      cell: ({ outcome, message }) => [badge(OUTCOMES[outcome].tone, OUTCOMES[outcome].title), note(message)],
    },
    { title: "Volumes", cell: ({ volumes }) => (volumes.length ? h("span.text", volumes.join(", ")) : dash()) },
  ]);
  return (drain) => [
    drain.evictions.length > 0 && card("Placements", placements.view(drain.evictions)),
    drain.works.length > 0 && card("Works", works.view(drain.works)),
    drain.works.some(({ volumes }) => volumes.length) && h("p.muted", VOLUMES_STAY),
    tally(drain).hidden > 0 && notice("plain", `Counted, but not listed here: ${number(tally(drain).hidden)}.`),
  ];
}
