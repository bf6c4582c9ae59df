// One answer, asked for again when the watch shows a change that concerns it.

import { pause, Source } from "./source.js";
import { watch } from "./watch.js";

// Heartbeats and some counts change without an event.
const POLL_MS = 10_000;
const CHANGING_POLL_MS = 1000;
// A costly answer is asked for less often, so that an open tab cannot keep the registry busy.
const REST_PER_LOAD_TIME = 4;

export class LiveAnswer extends Source {
  #api;
  #options;
  /** Loads again without a rest, for a user who is waiting. With no connection it does nothing: a new one loads anyway. */
  refresh = () => {};

  /**
   * `load(signal, minRevision)` gives the value. It should pass `minRevision` on, or a replica that lags may answer
   * with what the watch has just outdated. However much changes, two loads are at least `restMs` apart.
   * While `isChanging(value)`, it is loaded again without waiting for an event.
   */
  constructor(api, { load, watched, concerns = () => true, isChanging = () => false, restMs = 250 }) {
    super();
    this.#api = api;
    this.#options = { load, watched, concerns, isChanging, restMs };
  }

  async attempt(signal) {
    const { watched, concerns } = this.#options;
    const over = new AbortController();
    const seen = {};
    const refresh = this.#loader(AbortSignal.any([signal, over.signal]), seen);
    this.refresh = () => refresh({ hurry: true });
    const poll = setInterval(refresh, POLL_MS);
    const onEvent = ({ object, revision }) => {
      if (!concerns(object)) return;
      seen.revision = revision;
      refresh();
    };
    try {
      // Loading only once the watch is open leaves no gap for a change to fall into.
      await watch(this.#api, watched, { signal, onOpen: refresh, onEvent });
    } finally {
      clearInterval(poll);
      over.abort();
    }
  }

  #loader(signal, seen) {
    const { load, isChanging, restMs } = this.#options;
    let wanted = false;
    let running = false;
    let endRest;
    const refresh = async ({ hurry } = {}) => {
      wanted = true;
      if (hurry) endRest?.();
      if (running) return;
      running = true;
      while (wanted && !signal.aborted) {
        wanted = false;
        const started = performance.now();
        const hurried = new Promise((resolve) => (endRest = resolve));
        try {
          this.value = await load(signal, seen.revision);
          this.markLive();
          if (isChanging(this.value)) pause(CHANGING_POLL_MS).then(refresh);
        } catch (error) {
          if (!signal.aborted) this.markFailed(error);
        }
        const earnedMs = Math.min(REST_PER_LOAD_TIME * (performance.now() - started), POLL_MS);
        await Promise.race([hurried, pause(Math.max(restMs, earnedMs))]);
      }
      running = false;
    };
    return refresh;
  }
}
