// Ask where a workload would go, and see why. The question is kept in the address, and stored only if it is saved.

import { LiveAnswer } from "../data/live-answer.js";
import { mayWrite } from "../data/roles.js";
import { h } from "../ui/dom.js";
import { submitting } from "../ui/forms.js";
import { nothing, notice, pageHeading, whenLoaded } from "../ui/parts.js";
import { divisionCard, loadRegions, outcome } from "./division.js";
import { queryFields } from "./playground-form.js";
import { queryOf } from "./playground-query.js";
import { saveAsPlacement, saveAsYaml } from "./playground-save.js";

// An explained answer has a line for every cluster, so a busy fleet is not asked about more often than this.
const REST_MS = 2000;

export function playgroundPage(context) {
  const { api, params, redraw } = context;
  const division = divisionCard(redraw, { explained: true });
  const page = { title: "Playground", view };
  // What the form holds. The address has what was last asked, which is what the answer is about.
  let typed = new URLSearchParams(params);
  let isEdited = false;
  let asking, query, problem;

  async function load(signal, minRevision) {
    const body = { ...query, explain: true };
    const asked = api.call("POST", "v1/placements:query", { body, query: { minRevision }, signal });
    const [{ document }, regions] = await Promise.all([asked, loadRegions(api, undefined, signal)]);
    return { found: document, regions };
  }

  function ask() {
    asking?.abort();
    asking = new AbortController();
    page.source = problem = undefined;
    try {
      query = queryOf(params);
      // Placements reserve room, so they change the answer as clusters do.
      page.source = new LiveAnswer(api, { watched: { kind: "Cluster,Placement" }, restMs: REST_MS, load })
        .follow(AbortSignal.any([context.signal, asking.signal]), context.redrawSoon);
    } catch (error) {
      problem = error.message;
    }
  }

  function oninput({ currentTarget: form }) {
    typed = new URLSearchParams(new FormData(form));
    isEdited = [...typed].some(([name, value]) => value !== (params.get(name) ?? ""));
    redraw();
  }

  const onsubmit = submitting((values) => {
    context.setParams(values);
    isEdited = false;
    ask();
    redraw();
    document.querySelector(".answer").scrollIntoView();
  });

  function answer() {
    if (problem) return notice("bad", problem);
    if (!page.source) return h("div.card", nothing("Describe a workload and press Place. Every field is optional."));
    return whenLoaded(page.source, "an answer", ({ found, regions }) => [
      outcome(found),
      h("div.actions", { inert: isEdited },
        h("button", { onclick: () => saveAsYaml(context, query) }, "Save as YAML"),
        mayWrite(context.user) && h("button", { onclick: () => saveAsPlacement(context, query) }, "Save as placement")),
      division(found, regions),
    ]);
  }

  function view() {
    const isOutdated = isEdited && Boolean(problem || page.source);
    return [
      pageHeading("Playground", { subtitle: "See where a workload would go, and why. Nothing is stored until you save it." }),
      h("div.columns.form-first",
        h("form.card.query", { "aria-label": "Query", onsubmit, oninput },
          h("div.groups", queryFields(typed)),
          h("button.primary", "Place")),
        h("div.answer.stack",
          isOutdated && notice("info", "This is the answer to the query before your edits. Press Place to apply them."),
          h(isOutdated ? "div.outdated" : "div", answer()))),
    ];
  }

  if (params.size) ask();
  return page;
}
