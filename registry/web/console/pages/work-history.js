// A work's generations, to compare and to go back to.

import { openDialog } from "../ui/dialog.js";
import { h } from "../ui/dom.js";
import { ago, words } from "../ui/format.js";
import { choice } from "../ui/forms.js";
import { badge, card, dash, loading, whenLoaded } from "../ui/parts.js";
import { Table } from "../ui/table.js";
import { actionButton } from "./namespaced.js";
import { changesView, generationChanges } from "./spec-changes.js";
import { canRollBackTo, rollBack } from "./work-actions.js";

const OUTCOME_TONES = { RollingOut: "info", Complete: "good", Failed: "bad", RolledBack: "warn" };

export function historyCard(context) {
  const table = new Table(context.redraw, {
    title: "Generations",
    keyOf: (each) => each.generation,
    columns: [
      {
        title: "Generation",
        cell: ({ generation, restores, outcome }) => [
          generation, restores && h("span.muted", ` restores ${restores}`),
          h("div", badge(OUTCOME_TONES[outcome] ?? "plain", words(outcome))),
        ],
      },
      {
        title: "Action",
        cell: ({ work, ...revision }) => (canRollBackTo(work, revision)
          ? actionButton("button", `Roll back to ${revision.generation}`, () => rollBack(context, work, revision))
          : dash()),
      },
      { title: "Written", cell: ({ time, author }) => [ago(time), h("div.muted", author)] },
    ],
  });

  return (work) => {
    const comparable = work.revisions.filter((each) => each.hasSpec);
    return card("Generations", table.view(work.revisions.map((each) => ({ ...each, work }))),
      comparable.length > 1 && h("button", { onclick: () => compare(context, work, comparable) }, "Compare"));
  };
}

function compare(context, work, revisions) {
  const options = revisions.map(({ generation, outcome }) => [`${generation}`, `${generation}: ${words(outcome).toLowerCase()}`]);
  const chosen = { to: options[0][0], from: options[1][0] };
  let changes = {};

  function load() {
    changes = loading(generationChanges(context, work, chosen.from, chosen.to), dialog.redraw);
    dialog.redraw();
  }

  function oninput({ target }) {
    chosen[target.name] = target.value;
    load();
  }

  const dialog = openDialog({
    title: `Compare generations of ${work.name}`,
    signal: context.signal,
    view: () => [
      h("div.row", { oninput },
        choice("From", options, { name: "from", value: chosen.from }), choice("To", options, { name: "to", value: chosen.to })),
      whenLoaded(changes, "the changes", changesView),
      !work.writable && h("p.muted", "Changes to Secrets' values show only to those who may change the work."),
    ],
  });
  load();
}
