// Multi-cluster services: who exports what, and where the exports disagree.

import { loadDown } from "../data/clusters.js";
import { h } from "../ui/dom.js";
import { ago, words } from "../ui/format.js";
import { badge, card, chips, clusterLink, dash, facts, longText, notice, progress } from "../ui/parts.js";
import { Table } from "../ui/table.js";
import { listPage, objectPage } from "./namespaced.js";

const SERVICES = {
  title: "Services",
  plural: "services",
  kind: "MultiClusterService",
  stateOf,
  keyOf: ({ clusterSet, namespace, name }) => `${clusterSet}/${namespace}/${name}`,
};
const ADDRESSING = { Pods: "Pods", NodeInternalIP: "Nodes, internal", NodeExternalIP: "Nodes, external" };

/** An export stays in use for a while after its cluster has gone down. */
const marked = ({ exports }, down) => exports.map((each) => ({ ...each, isDown: down.has(each.cluster) }));

const isServing = ({ expired, allPortsLeftOut, readyEndpoints }) => !expired && !allPortsLeftOut && readyEndpoints > 0;

function stateOf({ conflicts, exports }) {
  if (exports.every((each) => each.expired)) return ["bad", "Exporters silent"];
  if (!exports.some(isServing)) return ["bad", "No ready endpoint"];
  if (conflicts.length) return ["warn", "Conflict"];
  if (exports.some((each) => each.expired)) return ["warn", "Exporter silent"];
  return exports.some((each) => each.isDown) ? ["warn", "Cluster down"] : ["good", "Serving"];
}

const portText = ({ name, port, protocol }) => `${name ? `${name}:` : ""}${port}/${protocol}`;

const ports = (service, limit) => chips(service.ports.map(portText), limit);

function exporterBadge({ expired, isDown, leftOutPorts, allPortsLeftOut, readyEndpoints }) {
  if (expired) return badge("bad", "Silent, left out");
  if (allPortsLeftOut) return badge("bad", "Left out");
  if (isDown) return badge("warn", "Down, still in use");
  if (readyEndpoints === 0) return badge("warn", "No ready endpoint");
  return leftOutPorts ? badge("warn", "Partly left out") : badge("good", "In use");
}

const endpoints = (exporter) => (exporter.endpoints ? progress(exporter.readyEndpoints, exporter.endpoints) : dash());

export function servicesPage(context) {
  return listPage(context, SERVICES, {
    subtitle: "Services that members export to the rest of their cluster set.",
    none: "No member exports a service.",
    reread: true,
    async complete(services, options) {
      const down = await loadDown(context.api, options);
      return services.map((service) => ({ ...service, exports: marked(service, down) }));
    },
    columns: [
      { title: "Set", cell: (service) => service.clusterSet, sortBy: (service) => service.clusterSet },
      { title: "Type", cell: (service) => service.type },
      { title: "Ports", cell: ports },
      { title: "Exported by", cell: (service) => chips(service.exports.map((each) => each.cluster)) },
    ],
  });
}

export function servicePage(context) {
  const [clusterSet, namespace, name] = context.args;
  const exporters = new Table(context.redraw, {
    title: "Exporters",
    keyOf: (each) => each.cluster,
    columns: [
      { title: "Cluster", cell: (each) => clusterLink(each.cluster) },
      { title: "Status", cell: exporterBadge },
      { title: "Ports left out", cell: (each) => (each.leftOutPorts ? chips(each.leftOutPorts.map(portText)) : dash()) },
      { title: "Ready endpoints", cell: endpoints },
      { title: "Addresses", cell: (each) => ADDRESSING[each.addressing] },
      { title: "Exported", cell: (each) => ago(each.since) },
    ],
  });

  const details = (service) => [
    h("div.stack", service.conflicts.map(({ reason, message }) =>
      notice("warn", h("strong", `${words(reason)}: `), longText(message)))),
    h("div.columns",
      card("Exporters", exporters.view(service.exports), h("span.muted", "Oldest first; it wins a conflict")),
      card("Service", facts({
        "DNS name": longText(`${name}.${namespace}.svc.clusterset.local`),
        "Cluster set": clusterSet,
        "Type": service.type,
        "Ports": ports(service, 100),
        "IP families": service.ipFamilies.join(", "),
        "Session affinity": service.sessionAffinity,
        "Internal traffic": service.internalTrafficPolicy,
        "Distribution": service.trafficDistribution,
      }))),
  ];

  const path = `v1/clustersets/${clusterSet}/namespaces/${namespace}/services/${name}`;
  const loadMore = async (service, options) => ({ exports: marked(service, await loadDown(context.api, options)) });
  return objectPage(context, SERVICES, { path, loadMore, details });
}
