// A work's status on each cluster. A work may be on every cluster, so the registry filters, orders and pages the list.

import { h } from "../ui/dom.js";
import { choice, field } from "../ui/forms.js";
import { badge, card, clusterLink, dash, longText, progress } from "../ui/parts.js";
import { Table } from "../ui/table.js";
import { clusterNotes, clusterState } from "./work-status.js";

const PAGE_SIZE = 10;
const LONGEST_NAME = 63;
const STATES = [
  ["", "Any"], ["Failed", "Failed"], ["Stale", "Stale"], ["HeldBack", "Held back"], ["Updated", "Updated"],
  ["Leaving", "Leaving"], ["Removing", "Removing"], ["Unconfirmed", "Awaiting confirmation"],
];

export const readyReplicas = ({ readyReplicas: ready, replicas, staleSince }) =>
  replicas && !staleSince ? progress(ready, replicas) : dash();

/** `refresh()` makes the page call `load` again. */
export function clustersCard(context, refresh) {
  const { params } = context;
  // Where each page after the first starts.
  const cursors = [];
  const table = new Table(context.redraw, {
    title: "Status by cluster",
    empty: "No cluster matches.",
    keyOf: (each) => each.cluster,
    columns: [
      { title: "Cluster", cell: (each) => clusterLink(each.cluster) },
      { title: "Status", cell: (each) => badge(...clusterState(each)) },
      { title: "Stage", cell: (each) => each.stage ?? dash() },
      { title: "Generation", cell: (each) => each.generation },
      { title: "Replicas ready", cell: readyReplicas },
      { title: "Details", cell: (each) => (clusterNotes(each) ? longText(clusterNotes(each)) : dash()) },
    ],
  });

  const wanted = () => ({
    only: STATES.find(([state]) => state === params.get("only"))?.[0] ?? "",
    stage: (params.get("stage") ?? "").slice(0, LONGEST_NAME),
    nameContains: (params.get("name") ?? "").toLowerCase().slice(0, LONGEST_NAME),
    continue: cursors.at(-1),
  });

  async function load(get) {
    const asked = wanted();
    const query = { ...asked, worstFirst: true, limit: PAGE_SIZE };
    return { ...(await get("clusters", query)), asked: JSON.stringify(asked) };
  }

  function reload() {
    refresh();
    context.redraw();
  }

  function oninput({ target }) {
    context.setParams({ [target.name]: target.value.trim() });
    cursors.length = 0;
    reload();
  }

  function view({ listed, status: { rollout } }) {
    const { only, stage, nameContains } = wanted();
    const stages = rollout.stages.map(({ name }) => [name, name]);
    const isCurrent = listed.asked === JSON.stringify(wanted());
    const turn = (title, possible, move) => h("button", {
      type: "button",
      "aria-disabled": !(possible && isCurrent) && "true",
      onclick: possible && isCurrent && (() => (move(), reload())),
    }, title);
    return card("Status by cluster", [
      h("div.filters", { role: "search", oninput },
        field("Name contains", { name: "name", value: nameContains, maxlength: LONGEST_NAME }),
        choice("Status", STATES, { name: "only", value: only }),
        (stage || stages.length > 0) && choice("Stage", [["", "Any"], ...stages], { name: "stage", value: stage })),
      h(isCurrent ? "div.reasons" : "div.reasons.outdated", table.view(listed.items)),
      (listed.continue || cursors.length > 0) && h("nav.pager.footer", { "aria-label": "Pages of Status by cluster" },
        h("span.muted", `Page ${cursors.length + 1}`),
        turn("Previous", cursors.length > 0, () => cursors.pop()),
        turn("Next", Boolean(listed.continue), () => cursors.push(listed.continue))),
    ], h("span.muted", isCurrent ? "Worst first" : "Loading…"));
  }

  return { load, view };
}
