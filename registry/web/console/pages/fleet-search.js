// The fleet's search. The address holds what is applied, and every filter in it is shown and narrows the whole page.

import { STATUSES } from "../data/clusters.js";
import { h } from "../ui/dom.js";
import { choice, field, submitting } from "../ui/forms.js";

const FILTERS = { labels: "Labels", claims: "Claims", name: "Name", status: "Status", region: "Region" };

const STATUS_FILTERS = new Map([
  ["Unhealthy", { title: "Unhealthy", test: (row) => STATUSES[row.status].isUnhealthy }],
  ["Warnings", { title: "With warnings", test: (row) => row.warnings.length > 0 }],
  ...Object.entries(STATUSES).map(([status, { title }]) => [status, { title, test: (row) => row.status === status }]),
]);

// A label's value has no space, so this cannot be a real region.
export const NO_REGION = "no region";
export const regionKey = (region) => region || NO_REGION;

export class FleetSearch {
  #context;
  #changed;
  /** The selectors as typed. They are applied only when whole, since the registry refuses half of one. */
  #typed = {};

  constructor(context, changed) {
    this.#context = context;
    this.#changed = changed;
  }

  get(name) {
    return this.#context.params.get(name) ?? "";
  }

  get isApplied() {
    return Object.keys(FILTERS).some((name) => this.get(name));
  }

  /** Applies these changes, and with them whatever has been typed. */
  narrow(changes = {}) {
    this.#context.setParams({ ...this.#typed, ...changes });
    this.#typed = {};
    this.#changed();
    // A redraw leaves a field's value alone, so that it cannot disturb typing.
    const { elements } = document.querySelector("form.search");
    for (const name of Object.keys(changes)) {
      if (elements[name].value.trim() !== this.get(name)) elements[name].value = this.get(name);
    }
  }

  /** The rows that pass the filters other than the selectors, which the registry applies. */
  filter(rows) {
    const [part, status, region] = [this.get("name").toLowerCase(), this.get("status"), this.get("region")];
    const hasStatus = (row) => !status || STATUS_FILTERS.get(status)?.test(row);
    const hasRegion = (row) => !region || regionKey(row.region) === region;
    return rows.filter((row) => row.name.includes(part) && hasStatus(row) && hasRegion(row));
  }

  form(rows) {
    const atOnce = ({ target }) => this.narrow({ [target.name]: target.value.trim() });
    const clear = () => this.narrow(Object.fromEntries(Object.keys(FILTERS).map((name) => [name, ""])));
    const regions = [...new Set(rows.map((row) => regionKey(row.region)))].sort();
    const menu = (name, options) =>
      choice(FILTERS[name], [["", "Any"], ...options], { name, value: this.get(name), onchange: atOnce });
    return h("form.search", { role: "search", onsubmit: submitting(() => this.narrow()) },
      this.#selector("labels", "Label selector", "env=prod,tier in (gold,silver)"),
      this.#selector("claims", "Claim selector", "platform=aws"),
      field("Name contains", { name: "name", value: this.get("name"), oninput: atOnce }),
      menu("status", [...STATUS_FILTERS].map(([status, { title }]) => [status, title])),
      menu("region", regions.map((region) => [region, region])),
      h("div.actions", h("button.primary", "Search"), h("button", { type: "button", onclick: clear }, "Clear")));
  }

  /** What is applied, for beside the result, where the form may be out of sight. */
  summary() {
    const text = (name) => (name === "status" && STATUS_FILTERS.get(this.get(name))?.title) || this.get(name);
    return h("span.chips.applied", Object.keys(FILTERS).filter((name) => this.get(name)).map((name) =>
      h("span.chip", `${FILTERS[name]}: ${text(name)}`)));
  }

  #selector(name, title, placeholder) {
    const oninput = ({ target }) => {
      this.#typed[name] = target.value.trim();
      this.#context.redrawSoon();
    };
    const isWaiting = (this.#typed[name] ?? this.get(name)) !== this.get(name);
    return field([title, isWaiting && h("em.warn", " Not applied: press Enter")],
      { name, value: this.get(name), placeholder, class: "code", oninput });
  }
}
