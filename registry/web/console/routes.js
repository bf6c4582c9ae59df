// Which page an address shows. Addresses are fragments, so the server needs to know only `/`.

import { clusterPage } from "./pages/cluster.js";
import { eventsPage } from "./pages/events.js";
import { fleetPage } from "./pages/fleet.js";
import { jobPoolPage, jobPoolsPage } from "./pages/job-pools.js";
import { placementPage, placementsPage } from "./pages/placements.js";
import { playgroundPage } from "./pages/playground.js";
import { quotasPage } from "./pages/quotas.js";
import { servicePage, servicesPage } from "./pages/services.js";
import { workPage, worksPage } from "./pages/works.js";
import { h } from "./ui/dom.js";
import { pageHeading } from "./ui/parts.js";

const NAME = "/([a-z0-9][a-z0-9-]*)";
const named = (prefix, parts) => new RegExp(`^${prefix}${NAME.repeat(parts)}$`);

export const SECTIONS = [
  {
    title: "Fleet", path: "/", page: fleetPage, item: named("/clusters", 1), itemPage: clusterPage,
    icon: "M4 4h6v6H4zM14 4h6v6h-6zM4 14h6v6H4zM14 14h6v6h-6z",
  },
  {
    title: "Playground", path: "/playground", page: playgroundPage,
    icon: "M4 7h16M4 17h16M9 4v6M15 14v6",
  },
  {
    title: "Placements", path: "/placements", page: placementsPage, item: named("/placements", 2),
    itemPage: placementPage, icon: "M3 12h6l5-6h7M9 12l5 6h7",
  },
  {
    title: "Works", path: "/works", page: worksPage, item: named("/works", 2), itemPage: workPage,
    icon: "M12 3l8 4.5v9L12 21l-8-4.5v-9zM4 7.5l8 4.5 8-4.5M12 12v9",
  },
  {
    title: "Job pools", path: "/job-pools", page: jobPoolsPage, item: named("/job-pools", 2), itemPage: jobPoolPage,
    icon: "M12 4l9 4-9 4-9-4zM3 12l9 4 9-4M3 16l9 4 9-4",
  },
  {
    title: "Services", path: "/services", page: servicesPage, item: named("/services", 3), itemPage: servicePage,
    icon: "M4 8h15l-4-4M20 16H5l4 4",
  },
  {
    title: "Quotas", path: "/quotas", page: quotasPage,
    icon: "M12 3a9 9 0 109 9h-9zM16 3.5V8h4.5",
  },
  {
    title: "Events", path: "/events", page: eventsPage,
    icon: "M12 3a9 9 0 100 18 9 9 0 000-18zM12 7v5l3 2",
  },
];

export function findRoute(path) {
  for (const section of SECTIONS) {
    if (path === section.path) return { section, page: section.page, args: [] };
    const match = section.item?.exec(path);
    if (match) return { section, page: section.itemPage, args: match.slice(1) };
  }
  return { page: missingPage, args: [] };
}

function missingPage() {
  const title = "No such page";
  return { title, view: () => [pageHeading(title), h("p", h("a", { href: "#/" }, "Go to the fleet"))] };
}
