// Standing placements: whether each is met, and where its replicas are.

import { toYaml } from "../data/yaml.js";
import { h } from "../ui/dom.js";
import { ago, number, words } from "../ui/format.js";
import { card, chips, codeBlock, dash, facts, longText, notice, progress } from "../ui/parts.js";
import { divisionCard, loadRegions, outcome, placedReplicas } from "./division.js";
import { eventsCard } from "./event-list.js";
import { listPage, objectPage } from "./namespaced.js";

const PLACEMENTS = { title: "Placements", plural: "placements", kind: "Placement", stateOf, hasEvents: true };

const holding = ({ conditions }) => conditions.filter((each) => each.status === "True");

/** `Restricted` says only that the caller sees a part of the placement. */
const isTrouble = ({ type }) => type !== "Restricted";

function stateOf({ status }) {
  if (!status.satisfied) return ["bad", status.reason === "QuotaExceeded" ? "Over quota" : "Not satisfied"];
  const trouble = holding(status).find(isTrouble);
  return trouble ? ["warn", words(trouble.type)] : ["good", "Satisfied"];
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
      { title: "Replicas placed", cell: replicas },
      { title: "Clusters", cell: ({ status }) => chips(status.decisions.map((decision) => decision.cluster)) },
      { title: "Created", cell: (placement) => ago(placement.createdAt), sortBy: (placement) => placement.createdAt },
    ],
  });
}

export function placementPage(context) {
  const division = divisionCard(context.redraw);

  async function loadMore({ status }, { signal }) {
    return { regions: await loadRegions(context.api, status.decisions.map((each) => each.cluster), signal) };
  }

  function details({ spec, status, regions, events, eventFilter }) {
    const rejected = Object.entries(status.rejected).map(([reason, count]) => [words(reason), number(count)]);
    return [
      h("div.stack", holding(status).map((condition) => notice(isTrouble(condition) ? "warn" : "info",
        h("strong", words(condition.type)), " (", ago(condition.lastTransitionTime), "): ", longText(condition.message)))),
      outcome(status, holding(status).some(isTrouble) ? "plain" : "good"),
      h("div.columns",
        h("div.stack", division(status, regions), eventsCard(events, eventFilter)),
        h("div.stack",
          card("Rules", codeBlock(toYaml(spec))),
          rejected.length > 0 && card("Clusters not eligible", facts(Object.fromEntries(rejected))))),
    ];
  }

  return objectPage(context, PLACEMENTS, { loadMore, details });
}
