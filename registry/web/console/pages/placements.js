// Standing placements: whether each is met, and where its replicas are.

import { loadDown } from "../data/clusters.js";
import { toYaml } from "../data/yaml.js";
import { h } from "../ui/dom.js";
import { ago, counted, number, words } from "../ui/format.js";
import { card, chips, codeBlock, dash, facts, longText, notice, progress } from "../ui/parts.js";
import { divisionCard, loadRegions, outcome, placedReplicas } from "./division.js";
import { eventsCard } from "./event-list.js";
import { listPage, objectPage } from "./namespaced.js";

const PLACEMENTS = { title: "Placements", plural: "placements", kind: "Placement", stateOf, hasEvents: true };

const holding = ({ conditions }) => conditions.filter((each) => each.status === "True");

/** `Restricted` says only that the caller sees a part of the placement. */
const isTrouble = ({ type }) => type !== "Restricted";

/** A placement without `failover` stays on a cluster that is down, and has no condition for that. */
const chosenAmong = (names, { decisions }) => decisions.map((each) => each.cluster).filter((name) => names.has(name));

function stateOf({ status, down }) {
  if (!status.satisfied) return ["bad", status.reason === "QuotaExceeded" ? "Over quota" : "Not satisfied"];
  const trouble = holding(status).find(isTrouble);
  if (trouble) return ["warn", words(trouble.type)];
  return down.length ? ["warn", "Cluster down"] : ["good", "Satisfied"];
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
    reread: true,
    async complete(placements, options) {
      const down = await loadDown(context.api, options);
      return placements.map((placement) => ({ ...placement, down: chosenAmong(down, placement.status) }));
    },
    columns: [
      { title: "Replicas placed", cell: replicas },
      { title: "Clusters", cell: ({ status }) => chips(status.decisions.map((decision) => decision.cluster)) },
      { title: "Created", cell: (placement) => ago(placement.createdAt), sortBy: (placement) => placement.createdAt },
    ],
  });
}

export function placementPage(context) {
  const division = divisionCard(context.redraw);

  async function loadMore({ status }, options) {
    const [regions, down] = await Promise.all([
      loadRegions(context.api, status.decisions.map((each) => each.cluster), options.signal),
      loadDown(context.api, options),
    ]);
    return { regions, down: chosenAmong(down, status) };
  }

  function details({ spec, status, down, regions, events, eventFilter }) {
    const rejected = Object.entries(status.rejected).map(([reason, count]) => [words(reason), number(count)]);
    return [
      h("div.stack", holding(status).map((condition) => notice(isTrouble(condition) ? "warn" : "info",
        h("strong", words(condition.type)), " (", ago(condition.lastTransitionTime), "): ", longText(condition.message)))),
      down.length > 0 && notice("warn", h("strong", `${counted(down.length, "chosen cluster")} unreachable or not ready: `),
        longText(down.join(", ")), spec.failover?.afterSeconds == null && ". Without failover, nothing moves by itself."),
      outcome(status, down.length || holding(status).some(isTrouble) ? "plain" : "good"),
      h("div.columns",
        h("div.stack", division(status, regions), eventsCard(events, eventFilter)),
        h("div.stack",
          card("Rules", codeBlock(toYaml(spec))),
          rejected.length > 0 && card("Clusters not eligible", facts(Object.fromEntries(rejected))))),
    ];
  }

  return objectPage(context, PLACEMENTS, { loadMore, details });
}
