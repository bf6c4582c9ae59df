// Health and free capacity, for the fleet and for each region.

import { byRegion, STATUSES, total } from "../data/clusters.js";
import { h } from "../ui/dom.js";
import { amount, counted, number } from "../ui/format.js";
import { badge, bar, roomMeter, tiles } from "../ui/parts.js";
import { Pager } from "../ui/table.js";

const REGIONS_A_PAGE = 12;

export const statusBadge = (status) => badge(STATUSES[status].tone, STATUSES[status].title);

export function fleetTiles(rows) {
  const { count, statuses, cpu, memory } = total(rows);
  const { Ready = 0, Unmonitored = 0, NotReady = 0, Unreachable = 0 } = statuses;
  const regions = new Set(rows.map((row) => row.region).filter(Boolean));
  return tiles([
    { title: "Clusters", value: number(count), detail: `in ${counted(regions.size, "region")}` },
    {
      title: "Ready",
      value: number(Ready),
      detail: Unmonitored ? `and ${number(Unmonitored)} unmonitored` : `of ${number(count)}`,
    },
    {
      title: "Unhealthy",
      value: number(NotReady + Unreachable),
      detail: `${number(Unreachable)} unreachable`,
      tone: NotReady + Unreachable ? "bad" : "plain",
    },
    { title: "Free CPU", value: amount("cpu", cpu.free), detail: `of ${amount("cpu", cpu.total)} cores` },
    { title: "Free memory", value: amount("memory", memory.free), detail: `of ${amount("memory", memory.total)}` },
  ]);
}

/** `choose` is given a region's key, or "" when the chosen one is pressed again. */
export function regionCards(redraw, choose) {
  const pager = new Pager("Regions", REGIONS_A_PAGE, redraw);
  // A label's value has no space, so this cannot be a real region.
  const keyOf = (region) => region || "no region";

  function regionCard({ region, count, statuses, cpu, memory }, chosen) {
    const key = keyOf(region);
    const parts = Object.entries(STATUSES).map(([status, look]) => ({ ...look, value: statuses[status] ?? 0 }));
    const onclick = () => choose(key === chosen ? "" : key);
    return h("li.card.region", { key },
      h("div.region-name",
        h("button", { "aria-pressed": String(key === chosen), onclick }, region || "No region"),
        h("span.muted", counted(count, "cluster"))),
      bar(parts, count),
      h("p.legend", parts.filter(({ value }) => value).map(({ tone, title, value }) =>
        h(`span.${tone}`, `${number(value)} ${title.toLowerCase()} `))),
      h("dl",
        h("dt", "Free CPU"), h("dd", roomMeter("cpu", cpu)),
        h("dt", "Memory"), h("dd", roomMeter("memory", memory))));
  }

  function view(rows, chosen) {
    const [shown, controls] = pager.cut(byRegion(rows));
    return h("section.regions", { key: "regions", "aria-label": "Regions" },
      h("header", h("h2", "Regions"), controls),
      h("ul", shown.map((region) => regionCard(region, chosen))));
  }

  return { keyOf, view };
}
