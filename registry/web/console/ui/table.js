// Tables of any length. Only one page of rows is ever in the document.

import { h } from "./dom.js";
import { ago, number } from "./format.js";
import { badge, longText, nothing } from "./parts.js";

/** Where a table keeps its order and page: in the address, given a page's context, and otherwise to itself. */
function memoryOf(context) {
  if (!context) return new Map();
  return { get: (name) => context.params.get(name), set: (name, value) => context.setParams({ [name]: value }) };
}

export class Pager {
  #memory;

  constructor(title, size, redraw, memory = memoryOf()) {
    Object.assign(this, { title, size, redraw });
    this.#memory = memory;
  }

  rewind() {
    this.#memory.set("page", "");
  }

  /** The items of the present page, and the controls that turn it. */
  cut(items) {
    const last = Math.max(Math.ceil(items.length / this.size) - 1, 0);
    const present = Math.min(Math.max(parseInt(this.#memory.get("page")) - 1 || 0, 0), last);
    const start = present * this.size;
    const shown = items.slice(start, start + this.size);
    // A button that is really disabled would drop the keyboard's focus on the last page.
    const turn = (text, page) => h("button", {
      type: "button",
      "aria-disabled": (page < 0 || page > last) && "true",
      onclick: () => {
        this.#memory.set("page", page > 0 ? Math.min(page, last) + 1 : "");
        this.redraw();
      },
    }, text);
    const controls = last > 0 && h("nav.pager", { "aria-label": `Pages of ${this.title}` },
      h("span.muted", `${number(start + 1)}–${number(start + shown.length)} of ${number(items.length)}`),
      turn("Previous", present - 1),
      turn("Next", present + 1));
    return [shown, controls];
  }
}

/** A column is `{title, cell(row), sortBy?(row), numeric?, sortsFirst?}`. The first one names its row. */
export class Table {
  #options;
  #pager;
  #memory;

  /**
   * Rows start out sorted by the column with `sortsFirst`, or else by the first if it can be, or else as given.
   * `address` is the page's context, for the one table of a page whose order and page the address keeps.
   */
  constructor(redraw, { title, columns, keyOf, empty, address, pageSize = 25 }) {
    this.#options = { redraw, title, columns: columns.filter(Boolean), keyOf, empty };
    this.#memory = memoryOf(address);
    this.#pager = new Pager(title, pageSize, redraw, this.#memory);
  }

  get #sort() {
    const { columns } = this.#options;
    const order = this.#memory.get("sort") ?? "";
    const chosen = columns.find(({ title, sortBy }) => sortBy && title === order.replace(/^-/, ""));
    if (chosen) return { column: chosen, descending: order.startsWith("-") };
    return { column: columns.find((column) => column.sortsFirst) ?? columns[0], descending: false };
  }

  rewind() {
    this.#pager.rewind();
  }

  view(rows) {
    const { title, columns, keyOf, empty } = this.#options;
    if (!rows.length) return nothing(empty);
    const [shown, controls] = this.#pager.cut(this.#sorted(rows));
    const cell = (row) => (column, index) =>
      h(index ? "td" : "th", { scope: !index && "row", class: column.numeric && "numeric" }, column.cell(row));
    return h("div",
      h("div.scroller", h("table", { "aria-label": title },
        h("thead", h("tr", columns.map((column) => this.#heading(column)))),
        h("tbody", shown.map((row) => h("tr", { key: keyOf(row) }, columns.map(cell(row))))))),
      controls);
  }

  #sorted(rows) {
    const { column: { sortBy }, descending } = this.#sort;
    if (!sortBy) return rows;
    const { keyOf } = this.#options;
    const compare = (a, b) => (a < b ? -1 : Number(a > b));
    const direction = descending ? -1 : 1;
    return rows.toSorted((a, b) => direction * compare(sortBy(a), sortBy(b)) || compare(keyOf(a), keyOf(b)));
  }

  #heading(column) {
    const chosen = column.sortBy && column === this.#sort.column;
    const onclick = () => {
      this.#memory.set("sort", chosen && !this.#sort.descending ? `-${column.title}` : column.title);
      this.rewind();
      this.#options.redraw();
    };
    const order = chosen && (this.#sort.descending ? "descending" : "ascending");
    return h("th", { scope: "col", "aria-sort": order, class: column.numeric && "numeric" },
      column.sortBy ? h("button", { type: "button", onclick }, column.title) : column.title);
  }
}

/** For `Object.entries` of a map of strings. */
export function pairTable(redraw, title, empty, ...moreColumns) {
  const columns = [
    { title: "Name", cell: ([name]) => h("code", name) },
    { title: "Value", cell: ([, value]) => longText(value) },
    ...moreColumns,
  ];
  return new Table(redraw, { title, empty, columns, keyOf: ([name]) => name });
}

const GOOD_WHEN_TRUE = new Set(["Applied", "Available", "Placed"]);

function conditionTone({ type, status }) {
  if (status === "Unknown") return "plain";
  if (type === "Progressing") return status === "True" ? "info" : "plain";
  return GOOD_WHEN_TRUE.has(type) === (status === "True") ? "good" : "warn";
}

export function conditionTable(redraw) {
  return new Table(redraw, {
    title: "Conditions",
    empty: "No problem is reported.",
    keyOf: (condition) => condition.type,
    columns: [
      { title: "Type", cell: (condition) => condition.type },
      { title: "Status", cell: (condition) => badge(conditionTone(condition), condition.status) },
      { title: "Reason", cell: ({ reason, message }) => [reason, h("div.muted", longText(message))] },
      { title: "Changed", cell: (condition) => ago(condition.lastTransitionTime) },
    ],
  });
}
