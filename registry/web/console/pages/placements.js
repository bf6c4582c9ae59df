// Standing placements: whether each is met, and where its replicas are.

import { h } from "../ui/dom.js";
import { ago, number, words } from "../ui/format.js";
import { badge, card, chips, codeBlock, dash, facts, progress } from "../ui/parts.js";
import { conditionTable } from "../ui/table.js";
import { divisionCard, outcome, placedReplicas } from "./division.js";
import { listPage, objectPage } from "./namespaced.js";

const PLACEMENTS = { title: "Placements", plural: "placements", kind: "Placement" };

function stateBadge({ status }) {
  if (!status.satisfied) return badge("warn", "Not satisfied");
  const degraded = status.conditions.some((each) => each.type === "Degraded" && each.status === "True");
  return degraded ? badge("warn", "Degraded") : badge("good", "Satisfied");
}

function replicas({ spec, status: { decisions } }) {
  if (spec.replicas == null) return dash();
  const copies = spec.division === "Duplicate" ? Math.max(decisions.length, 1) : 1;
  return progress(placedReplicas(decisions), spec.replicas * copies);
}

export function placementsPage(context) {
  return listPage(context, PLACEMENTS, {
    subtitle: "Queries that the registry keeps true as the fleet changes.",
    none: "There are no standing placements.",
    columns: [
      { title: "Status", cell: stateBadge, sortBy: ({ status }) => status.satisfied },
      { title: "Replicas placed", cell: replicas },
      { title: "Clusters", cell: ({ status }) => chips(status.decisions.map((decision) => decision.cluster)) },
      { title: "Created", cell: (placement) => ago(placement.createdAt), sortBy: (placement) => placement.createdAt },
    ],
  });
}

export function placementPage(context) {
  const division = divisionCard(context.redraw);
  const conditions = conditionTable(context.redraw);

  function details({ spec, status }) {
    const rejected = Object.entries(status.rejected).map(([reason, count]) => [words(reason), number(count)]);
    return [
      outcome(status),
      h("div.columns",
        h("div.stack",
          division(status),
          status.conditions.length > 0 && card("Conditions", conditions.view(status.conditions)),
          rejected.length > 0 && card("Clusters not eligible", facts(Object.fromEntries(rejected)))),
        card("Rules", codeBlock(JSON.stringify(spec, null, 2)))),
    ];
  }

  return objectPage(context, PLACEMENTS, { badges: stateBadge, details });
}
