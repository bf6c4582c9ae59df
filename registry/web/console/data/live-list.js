// A whole list, read once and then kept current by the watch. Its `value` is a Map by key.

import { Source } from "./source.js";
import { watch } from "./watch.js";

export class LiveList extends Source {
  #api;
  #options;
  #revision = null;

  /** `filter` goes to the list and the watch, `listQuery` to the list alone. `slim` picks what to keep of an item. */
  constructor(api, { path, kind, keyOf, filter = {}, listQuery = {}, slim = (item) => item }) {
    super();
    this.#api = api;
    this.#options = { path, kind, keyOf, filter, listQuery, slim };
  }

  async attempt(signal) {
    const { kind, filter } = this.#options;
    if (this.#revision === null || this.value === undefined) await this.#list(signal);
    try {
      await watch(this.#api, { kind, ...filter, since: this.#revision }, {
        signal,
        onOpen: () => this.markLive(),
        onEvent: (event) => this.#apply(event),
      });
    } catch (error) {
      if (error.status !== 410) throw error;
      this.#revision = null;
    }
  }

  async #list(signal) {
    const { path, keyOf, filter, listQuery, slim } = this.#options;
    const items = new Map();
    let revision;
    for await (const page of this.#api.pages(path, { query: { ...filter, ...listQuery }, signal })) {
      for (const item of page.items) items.set(keyOf(item), slim(item));
      // Watching from the first page's revision replays whatever changed while the others were read.
      revision ??= page.revision;
    }
    this.value = items;
    this.#revision = revision;
    this.changed();
  }

  #apply({ type, revision, object }) {
    const { keyOf, slim } = this.#options;
    if (type === "DELETED") this.value.delete(keyOf(object));
    else this.value.set(keyOf(object), slim(object));
    this.#revision = revision;
    this.changed();
  }
}
