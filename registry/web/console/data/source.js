// Data that is kept current, and that says so when it is not.
//
// `value` is undefined until the first whole answer, so a failure can never be taken for an empty result.

import { ApiError } from "./api.js";

const FIRST_RETRY_MS = 250;
const LAST_RETRY_MS = 5000;

/** A subclass has `attempt(signal)`, which follows the registry until the connection ends. */
export class Source {
  /** "loading", "live", "stale" (there is a value, and it may be old) or "failed" (refused, or no value yet). */
  state = "loading";
  value;
  error;
  currentAt;
  changed = () => {};
  #retryMs = FIRST_RETRY_MS;

  /** A browser has six connections to a host for all its tabs, so a tab that is out of sight gives its own up. */
  follow(signal, changed) {
    let shown;
    const onVisibility = () => {
      shown?.abort();
      if (document.hidden) return;
      shown = new AbortController();
      this.#keepTrying(AbortSignal.any([signal, shown.signal]));
    };
    this.changed = changed;
    document.addEventListener("visibilitychange", onVisibility, { signal });
    onVisibility();
    return this;
  }

  markLive() {
    this.#retryMs = FIRST_RETRY_MS;
    this.#become("live");
  }

  markFailed(error) {
    if (!(error instanceof ApiError)) reportError(error);
    if (!error.mayPass) this.value = undefined;
    this.#become(this.value === undefined ? "failed" : "stale", error);
  }

  async #keepTrying(signal) {
    signal.addEventListener("abort", () => this.#become("loading"));
    while (!signal.aborted) {
      try {
        await this.attempt(signal);
        this.#become("loading");
      } catch (error) {
        if (signal.aborted) return;
        this.markFailed(error);
        if (!error.mayPass) return;
      }
      await pause(this.#retryMs * (0.5 + Math.random()));
      this.#retryMs = Math.min(2 * this.#retryMs, LAST_RETRY_MS);
    }
  }

  #become(state, error) {
    if (this.state === "live") this.currentAt = new Date();
    this.currentAt ??= new Date();
    this.state = state;
    this.error = error;
    this.changed();
  }
}

export const pause = (milliseconds) => new Promise((resolve) => setTimeout(resolve, milliseconds));
