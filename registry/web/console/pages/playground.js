// Ask where a workload would go, and see why. Nothing is stored; the question is kept in the address.

import { LiveAnswer } from "../data/live-answer.js";
import { h } from "../ui/dom.js";
import { counted, number, words } from "../ui/format.js";
import { choice, field, submitting } from "../ui/forms.js";
import { card, clusterLink, longText, nothing, notice, pageHeading, whenLoaded } from "../ui/parts.js";
import { Table } from "../ui/table.js";
import { divisionCard, outcome } from "./division.js";
import { queryFields, queryOf } from "./playground-form.js";

// An explained answer has a line for every cluster, so a busy fleet is not asked about more often than this.
const REST_MS = 2000;

export function playgroundPage(context) {
  const { api, params, redraw } = context;
  const division = divisionCard(redraw);
  const losers = losersCard(redraw);
  const page = { title: "Playground", view };
  let asking, problem;

  function ask() {
    asking?.abort();
    asking = new AbortController();
    page.source = problem = undefined;
    try {
      const body = { ...queryOf(params), explain: true };
      page.source = new LiveAnswer(api, {
        // Placements reserve room, so they change the answer as clusters do.
        watched: { kind: "Cluster,Placement" },
        restMs: REST_MS,
        load: async (signal) => (await api.call("POST", "v1/placements:query", { body, signal })).document,
      }).follow(AbortSignal.any([context.signal, asking.signal]), context.redrawSoon);
    } catch (error) {
      problem = error.message;
    }
  }

  const onsubmit = submitting((values) => {
    context.setParams(values);
    ask();
    redraw();
  });

  function answer() {
    if (problem) return notice("bad", problem);
    if (!page.source) return h("div.card", nothing("Describe a workload and press Place. Every field is optional."));
    return whenLoaded(page.source, "an answer", (found) => [outcome(found), division(found), losers(found)]);
  }

  function view() {
    return [
      pageHeading("Playground", { subtitle: "See where a workload would go, and why. Nothing is stored or reserved." }),
      h("div.columns.form-first",
        h("form.card.query", { "aria-label": "Query", onsubmit }, queryFields(params), h("button.primary", "Place")),
        h("div", answer())),
    ];
  }

  if (params.size) ask();
  return page;
}

function losersCard(redraw) {
  const wanted = { name: "", reason: "" };
  const table = new Table(redraw, {
    title: "Clusters not chosen",
    empty: "No cluster matches.",
    keyOf: (verdict) => verdict.cluster,
    columns: [
      { title: "Cluster", cell: (verdict) => clusterLink(verdict.cluster) },
      { title: "Reason", cell: (verdict) => h("span.chip", words(verdict.reason)) },
      { title: "Why", cell: (verdict) => longText(verdict.message) },
    ],
  });

  function narrow({ target }) {
    wanted[target.name] = target.value.trim();
    table.rewind();
    redraw();
  }

  return ({ explanation }) => {
    const lost = explanation.filter((verdict) => !verdict.selected);
    if (!lost.length) return null;
    const byReason = Map.groupBy(lost, (verdict) => verdict.reason);
    const reasons = [...byReason].sort(([, a], [, b]) => b.length - a.length)
      .map(([reason, { length }]) => [reason, `${words(reason)} (${number(length)})`]);
    const shown = (byReason.get(wanted.reason) ?? lost)
      .filter(({ cluster }) => cluster.includes(wanted.name.toLowerCase()));
    return card("Why the others lost", [
      h("div.filters",
        choice("Reason", [["", "Any"], ...reasons], { name: "reason", value: wanted.reason, onchange: narrow }),
        field("Name contains", { name: "name", value: wanted.name, oninput: narrow })),
      table.view(shown),
    ], h("span.muted", counted(lost.length, "cluster")));
  };
}
