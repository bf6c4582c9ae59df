// The frame around every page: navigation, who is signed in, and whether what is shown is current.
//
// A page is a function of its context that returns `{title, source, view}`. `view()` describes the whole page and is
// called again after each `redraw()`; `source` is the live data that it shows. Its `signal` ends when the user leaves.

import { findRoute, SECTIONS } from "./routes.js";
import { h, icon, morph } from "./ui/dom.js";
import { clockTime } from "./ui/format.js";
import { notice } from "./ui/parts.js";
import { themePicker } from "./ui/theme.js";

// However fast the fleet changes, drawing takes only a small share of the time.
const LEAST_REST_MS = 100;
const MOST_REST_MS = 1000;
const REST_PER_DRAW_TIME = 10;
const FRESHNESS = { loading: "Connecting", live: "Live", stale: "Out of date", failed: "Not updating" };

export function runShell(root, session) {
  const kept = new Map();
  // By path, how each page was left, so that coming back from an item finds the same search at the same place.
  const left = new Map();
  let visit, route, page, timer, place, awaitedScroll;
  let restMs = LEAST_REST_MS;

  function redraw() {
    clearTimeout(timer);
    timer = null;
    if (session.signal.aborted) return;
    const started = performance.now();
    morph(root, frame(session, route, page));
    if (awaitedScroll && page.source?.value !== undefined) {
      scrollTo(0, awaitedScroll);
      awaitedScroll = 0;
    }
    restMs = Math.max(LEAST_REST_MS, Math.min(REST_PER_DRAW_TIME * (performance.now() - started), MOST_REST_MS));
  }

  function open() {
    visit?.abort();
    visit = new AbortController();
    const [path, query] = splitHash();
    const params = new URLSearchParams(query);
    if (place && !route.args.length) left.set(place.path, { href: hrefOf(place), scroll: scrollY });
    place = { path, params };
    const isReturn = route?.args.length && left.get(path)?.href === hrefOf(place);
    route = findRoute(path);
    page = route.page({
      ...session,
      args: route.args,
      params,
      kept,
      signal: AbortSignal.any([session.signal, visit.signal]),
      redraw,
      hrefBackTo: (parent) => left.get(parent)?.href ?? `#${parent}`,
      redrawSoon: () => (timer ??= setTimeout(redraw, restMs)),
      setParams(changes) {
        for (const [name, value] of Object.entries(changes)) value ? params.set(name, value) : params.delete(name);
        history.replaceState(null, "", hrefOf({ path, params }));
      },
    });
    document.title = `${page.title} · cluster-registry`;
    root.replaceChildren();
    scrollTo(0, 0);
    awaitedScroll = isReturn && left.get(path).scroll;
    redraw();
    root.querySelector("h1").focus({ preventScroll: true });
  }

  history.scrollRestoration = "manual";
  addEventListener("hashchange", open, { signal: session.signal });
  open();
}

const hrefOf = ({ path, params }) => `#${path}${params.size ? `?${params}` : ""}`;

function splitHash() {
  const [path, ...query] = location.hash.slice(1).split("?");
  return [path || "/", query.join("?")];
}

function frame({ user, signOut }, route, page) {
  const { source } = page;
  return h("div.shell",
    h("button.skip", { onclick: () => document.querySelector("h1").focus() }, "Skip to content"),
    h("header.sidebar",
      h("a.brand", { href: "#/" }, h("img", { src: "console/logo.svg", alt: "" }), "cluster-registry"),
      h("nav", { "aria-label": "Sections" }, SECTIONS.map((section) =>
        h("a", { href: `#${section.path}`, "aria-current": section === route.section && "page" },
          icon(section.icon), section.title))),
      h("div.account",
        h("div.who", h("strong", user.name), h("span.muted", describeReach(user))),
        themePicker(),
        h("a", { href: "docs" }, "API reference"),
        h("button", { onclick: () => signOut() }, "Sign out"))),
    h("main",
      source && h(`div.freshness.${source.state}`, { role: "status" }, FRESHNESS[source.state]),
      source?.state === "stale" && h("div.outage", notice("warn",
        `Updates stopped at about ${clockTime(source.currentAt)}: ${source.error.message}. Trying again.`)),
      page.view()));
}

function describeReach({ role, clusterSets, namespaces }) {
  const limit = (title, names) => names && `${title}: ${names.join(", ") || "none"}`;
  return [`Role: ${role}`, limit("sets", clusterSets), limit("namespaces", namespaces)].filter(Boolean).join(" · ");
}
