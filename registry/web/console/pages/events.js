// What happened across the fleet, newest first. The filters are kept in the address.

import { LiveAnswer } from "../data/live-answer.js";
import { h } from "../ui/dom.js";
import { choice, field } from "../ui/forms.js";
import { nothing, pageHeading, whenLoaded } from "../ui/parts.js";
import { EVENT_KINDS, timeline } from "./event-list.js";

const PAGE_SIZE = 50;
const REST_MS = 2000;
const TYPING_MS = 250;
const HOUR_MS = 3_600_000;
const KINDS = [["", "Any"], ...Object.entries(EVENT_KINDS).map(([kind, { title }]) => [kind, title])];
const PERIODS = [["", "Any time"], ["1", "Last hour"], ["24", "Last day"], ["168", "Last week"]];

export function eventsPage(context) {
  const { api, params } = context;
  const page = { title: "Events", view };
  // A choice that the form does not offer could not be seen, so it is not applied.
  const chosen = (name, options) => options.find(([value]) => value === params.get(name))?.[0] ?? "";
  const typed = (name) => params.get(name) ?? "";
  let pages, asking, timer;

  async function load(signal, minRevision) {
    const hours = chosen("hours", PERIODS);
    const query = {
      ...Object.fromEntries(["namespace", "name", "cluster"].map((name) => [name, typed(name).toLowerCase()])),
      kind: chosen("kind", KINDS),
      since: hours && new Date(Date.now() - hours * HOUR_MS).toISOString(),
      limit: PAGE_SIZE,
      minRevision,
    };
    const events = [];
    for (let read = 0; read < pages; read++) {
      const found = await api.get("v1/events", { query, signal });
      events.push(...found.items);
      query.continue = found.continue;
      if (!found.continue) break;
    }
    return { events, hasOlder: Boolean(query.continue) };
  }

  function ask(delayMs) {
    asking?.abort();
    asking = new AbortController();
    pages = 1;
    const watched = { kind: chosen("kind", KINDS) || Object.keys(EVENT_KINDS).join() };
    page.source = new LiveAnswer(api, { watched, load, restMs: REST_MS });
    clearTimeout(timer);
    timer = setTimeout(() => page.source.follow(AbortSignal.any([context.signal, asking.signal]), context.redrawSoon),
      delayMs);
  }

  function oninput({ target }) {
    context.setParams({ [target.name]: target.value.trim() });
    ask(TYPING_MS);
    context.redraw();
  }

  function showOlder() {
    pages++;
    page.source.refresh();
  }

  const list = ({ events, hasOlder }) => h("div",
    events.length ? timeline(events) : nothing("No event matches. Names must be whole."),
    hasOlder && h("div.more", h("button", { onclick: showOlder }, "Show older")));

  function view() {
    const text = (title, name) => field(title, { name, value: typed(name) });
    return [
      pageHeading("Events", { subtitle: "What happened to clusters, placements, works and job pools, and why." }),
      h("div.card.events",
        h("div.filters", { role: "search", oninput },
          choice("Kind", KINDS, { name: "kind", value: chosen("kind", KINDS) }),
          text("Namespace", "namespace"), text("Name", "name"), text("Cluster", "cluster"),
          choice("Period", PERIODS, { name: "hours", value: chosen("hours", PERIODS) })),
        whenLoaded(page.source, "events", list)),
    ];
  }

  ask(0);
  return page;
}
