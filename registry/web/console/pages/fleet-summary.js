// Health and free capacity, for the fleet and for each region.

import { byRegion, REGION_LABEL, STATUSES, total } from "../data/clusters.js";
import { h } from "../ui/dom.js";
import { amount, counted, number } from "../ui/format.js";
import { badge, bar, notice, roomMeter, tiles } from "../ui/parts.js";
import { openPreview } from "../ui/preview.js";
import { Pager } from "../ui/table.js";
import { regionKey } from "./fleet-search.js";

const REGIONS_A_PAGE = 12;

export const statusBadge = (status) => badge(STATUSES[status].tone, STATUSES[status].title);

/** `narrow` is given the filter that a pressed tile stands for. */
export function fleetTiles(rows, narrow) {
  const { count, unhealthy, statuses, cpu, memory } = total(rows);
  const { Ready = 0, Unmonitored = 0, Unreachable = 0, IdentityConflict = 0 } = statuses;
  const regions = new Set(rows.map((row) => row.region).filter(Boolean));
  return [
    tiles([
      { title: "Clusters", value: number(count), detail: `in ${counted(regions.size, "region")}` },
      {
        title: "Ready",
        value: number(Ready),
        detail: Unmonitored ? `and ${number(Unmonitored)} unmonitored` : `of ${number(count)}`,
        onclick: () => narrow({ status: "Ready" }),
      },
      {
        title: "Unhealthy",
        value: number(unhealthy),
        detail: `${number(Unreachable)} unreachable`,
        tone: unhealthy ? "bad" : "plain",
        onclick: () => narrow({ status: "Unhealthy" }),
      },
      { title: "Free CPU", value: amount("cpu", cpu.free), detail: `of ${amount("cpu", cpu.total)} cores` },
      { title: "Free memory", value: amount("memory", memory.free), detail: `of ${amount("memory", memory.total)}` },
    ]),
    IdentityConflict > 0 && notice("warn", h("div.with-action",
      h("span", h("strong", `${counted(IdentityConflict, "cluster")} may have been cloned or rebuilt. `),
        "No new work goes there, and that room is not counted."),
      h("button", { onclick: () => narrow({ status: "IdentityConflict" }) }, "Show identity conflicts"))),
  ];
}

export function lossButton({ api, signal: leaving }, region) {
  const title = `What if ${region} is lost?`;
  const body = { lose: `${REGION_LABEL}=${region}` };
  const onclick = () => openPreview({
    title,
    signal: leaving,
    preview: async (signal) => (await api.call("POST", "v1/placements:simulate", { body, signal })).document,
    view: (preview) => preview && h("p",
      `This takes the region's ${counted(preview.lostClusters, "cluster")} as gone, and changes nothing. It shows `,
      "whether there is room: in a real outage, only placements with failover move by themselves. Job pools are left out."),
  });
  return h("button.loss", { "aria-label": title, onclick }, "What if this region is lost?");
}

/** `narrow` is given the filter for a pressed region, which is empty when the chosen one is pressed again. */
export function regionCards(context, narrow) {
  const pager = new Pager("Regions", REGIONS_A_PAGE, context.redraw);

  function regionCard({ region, count, statuses, cpu, memory }, chosen) {
    const key = regionKey(region);
    const parts = Object.entries(STATUSES).map(([status, look]) => ({ ...look, value: statuses[status] ?? 0 }));
    const onclick = () => narrow({ region: key === chosen ? "" : key });
    return h("li.card.region", { key },
      h("div.region-name",
        h("button", { "aria-pressed": String(key === chosen), title: region, onclick }, region || "No region"),
        h("span.muted", counted(count, "cluster"))),
      bar(parts, count),
      h("p.legend", parts.filter(({ value }) => value).map(({ tone, title, value }) =>
        h(`span.${tone}`, `${number(value)} ${title.toLowerCase()} `))),
      h("dl",
        h("dt", "Free CPU"), h("dd", roomMeter("cpu", cpu)),
        h("dt", "Memory"), h("dd", roomMeter("memory", memory))),
      region && lossButton(context, region));
  }

  return (rows, chosen) => {
    const [shown, controls] = pager.cut(byRegion(rows));
    return h("section.regions", { key: "regions", "aria-label": "Regions" },
      h("header", h("h2", "Regions"), h("span.muted", "Free capacity is before reservations"), controls),
      h("ul", shown.map((region) => regionCard(region, chosen))));
  };
}
