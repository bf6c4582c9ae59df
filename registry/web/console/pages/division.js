// A placement's answer, for the playground and for standing placements alike.

import { REGION_LABEL } from "../data/clusters.js";
import { h } from "../ui/dom.js";
import { counted, number, words } from "../ui/format.js";
import { choice, field } from "../ui/forms.js";
import { badge, card, chips, clusterLink, dash, longText, meter, notice } from "../ui/parts.js";
import { Table } from "../ui/table.js";

const CHOSEN = "Chosen";
const MOST_REGIONS = 12;
const PERCENT = new Intl.NumberFormat("en", { style: "percent", maximumSignificantDigits: 2 });

export const placedReplicas = (decisions) => decisions.reduce((sum, { replicas = 0 }) => sum + replicas, 0);

/** Resolves to the region of each member, or of each in `clusters`. A query is far less to read than the cluster list. */
export async function loadRegions(api, clusters, signal) {
  const body = { clusters, tolerations: [{ operator: "Exists" }], include: ["labels"] };
  const { decisions } = (await api.call("POST", "v1/placements:query", { body, signal })).document;
  return new Map(decisions.map(({ cluster, labels }) => [cluster, labels[REGION_LABEL]]));
}

/** `tone` is that of an answer that is satisfied. */
export function outcome({ satisfied, reason, message, decisions, warnings = [] }, tone = "good") {
  const replicas = placedReplicas(decisions);
  const clusters = counted(decisions.length, "cluster");
  const summary = replicas ? `${counted(replicas, "replica")} on ${clusters}` : `${clusters} chosen`;
  return h("div.stack",
    satisfied
      ? h(`div.notice.${tone}`, { role: "status" }, h("strong", summary), message && `: ${message}`)
      : notice("warn", h("strong", `Not satisfied${reason ? ` (${words(reason).toLowerCase()})` : ""}: `), message),
    warnings.map((warning) => notice("warn", longText(warning))));
}

/** One table of the chosen clusters, best-ranked first, and then of the others if the answer is explained. */
export function divisionCard(redraw, { explained } = {}) {
  const wanted = { text: "", result: "" };
  let answer, largest, placed, chosen, rows;
  const share = (replicas) => meter([{ tone: "info", value: replicas }], largest, PERCENT.format(replicas / placed));
  const table = new Table(redraw, {
    title: "Division",
    empty: "No cluster matches.",
    keyOf: (row) => row.cluster,
    pageSize: 10,
    columns: [
      { title: "Cluster", cell: (row) => clusterLink(row.cluster) },
      { title: "Region", cell: ({ region }) => (region ? h("span.text", region) : dash()) },
      { title: "Replicas", cell: ({ replicas }) => (replicas ? number(replicas) : dash()), numeric: true },
      {
        title: explained ? "Share, or why not" : "Share",
        cell({ result, replicas, message }) {
          if (result !== CHOSEN) return [h("span.chip", result), h("div.muted", longText(message))];
          return replicas ? share(replicas) : badge("info", CHOSEN);
        },
      },
    ],
  });

  function oninput({ target }) {
    wanted[target.name] = target.value.trim();
    table.rewind();
    redraw();
  }

  function read({ decisions, explanation = [] }, regions) {
    const row = (each, result) => ({ ...each, result, region: regions.get(each.cluster) ?? "" });
    placed = placedReplicas(decisions);
    largest = decisions.reduce((most, { replicas = 0 }) => Math.max(most, replicas), 0);
    chosen = decisions.map((each) => row(each, CHOSEN));
    rows = [...chosen, ...explanation.filter((each) => !each.selected).map((each) => row(each, words(each.reason)))];
  }

  return (latest, regions) => {
    // Every key that is typed redraws the page, and there may be a row for each of 10,000 clusters.
    if (latest !== answer) read((answer = latest), regions);
    const text = wanted.text.toLowerCase();
    const found = rows.filter(({ cluster, region }) => cluster.includes(text) || region.toLowerCase().includes(text));
    const groups = Map.groupBy(found, (each) => each.result);
    if (wanted.result && !groups.has(wanted.result)) groups.set(wanted.result, []);
    const results = [...groups].map(([result, { length }]) => [result, `${result} (${number(length)})`]);
    return rows.length > 0 && card("Division", h(explained ? "div.division.reasons" : "div.division",
      regionShares(chosen),
      h("div.filters", { role: "search", oninput },
        field("Cluster or region contains", { name: "text", value: wanted.text }),
        explained && choice("Result", [["", "Any"], ...results], { name: "result", value: wanted.result })),
      table.view(groups.get(wanted.result) ?? found)),
    h("span.muted", "Best-ranked first"));
  };
}

function regionShares(chosen) {
  const shares = [...Map.groupBy(chosen, (row) => row.region)]
    .map(([region, rows]) => ({ region, replicas: placedReplicas(rows), clusters: rows.length }))
    .sort((a, b) => b.replicas - a.replicas || b.clusters - a.clusters);
  const text = ({ region, replicas, clusters }) =>
    `${region || "No region"}: ${replicas ? counted(replicas, "replica") : counted(clusters, "cluster")}`;
  return shares.some(({ region }) => region) && chips(shares.map(text), MOST_REGIONS);
}
