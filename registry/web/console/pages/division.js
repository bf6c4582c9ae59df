// A placement's answer, for the playground and for standing placements alike.

import { h } from "../ui/dom.js";
import { counted, number, words } from "../ui/format.js";
import { card, clusterLink, dash, meter, notice } from "../ui/parts.js";
import { Table } from "../ui/table.js";

export const placedReplicas = (decisions) => decisions.reduce((sum, { replicas = 0 }) => sum + replicas, 0);

export function outcome({ satisfied, reason, message, decisions }) {
  if (!satisfied) return notice("warn", h("strong", `Not satisfied (${words(reason).toLowerCase()}): `), message);
  const replicas = placedReplicas(decisions);
  const clusters = counted(decisions.length, "cluster");
  const summary = replicas ? `${counted(replicas, "replica")} on ${clusters}` : `${clusters} chosen`;
  return h("div.notice.good", { role: "status" }, h("strong", summary), message && `: ${message}`);
}

export function divisionCard(redraw) {
  const percent = new Intl.NumberFormat("en", { style: "percent", maximumSignificantDigits: 2 });
  let largest, placed;
  const table = new Table(redraw, {
    title: "Chosen clusters",
    keyOf: (decision) => decision.cluster,
    pageSize: 10,
    columns: [
      { title: "Cluster", cell: (decision) => clusterLink(decision.cluster) },
      { title: "Replicas", cell: ({ replicas }) => (replicas ? number(replicas) : dash()), numeric: true },
      {
        title: "Share",
        cell: ({ replicas }) =>
          replicas ? meter([{ tone: "info", value: replicas }], largest, percent.format(replicas / placed)) : dash(),
      },
    ],
  });

  return ({ decisions }) => {
    placed = placedReplicas(decisions);
    largest = decisions.reduce((most, { replicas = 0 }) => Math.max(most, replicas), 0);
    return decisions.length > 0 &&
      card("Division", h("div.division", table.view(decisions)), h("span.muted", "Best-ranked first"));
  };
}
