// The registry's public API, as one caller. Paths are relative, so a proxy may serve the registry under a prefix.

const TIMEOUT_MS = 60_000;
const PAGE_SIZE = 2000;

/** `status` is 0 when no answer came. */
export class ApiError extends Error {
  constructor(status, message) {
    super(message);
    this.status = status;
  }

  get mayPass() {
    return this.status === 0 || this.status === 429 || this.status >= 500;
  }
}

export const unreachable = () => new ApiError(0, "the registry cannot be reached");

/** For `catch`, where a missing object is no failure. */
export const nullIfMissing = (error) => (error.status === 404 ? null : Promise.reject(error));

/** Puts the refusal of a stale ETag into words. */
export const unlessChanged = (name, answer) => answer.catch((error) => {
  throw error.status === 412 ? new Error(`${name} has changed since this opened, so nothing was done. Look again.`) : error;
});

export class Api {
  #token;
  onRefusedToken = () => {};

  constructor(token) {
    this.#token = token;
  }

  async get(path, options) {
    return (await this.call("GET", path, options)).document;
  }

  async *pages(path, { query, signal }) {
    let next;
    do {
      const page = await this.get(path, { query: { ...query, limit: PAGE_SIZE, continue: next }, signal });
      yield page;
      next = page.continue;
    } while (next);
  }

  async everyItem(path, options) {
    return (await Array.fromAsync(this.pages(path, options))).flatMap((page) => page.items);
  }

  /** Resolves to the reply's document and its ETag, which an edit passes back as `ifMatch`. */
  async call(method, path, { signal, ...options } = {}) {
    const limited = AbortSignal.any([AbortSignal.timeout(TIMEOUT_MS), signal].filter(Boolean));
    const response = await this.open(method, path, { ...options, signal: limited });
    const document = response.status === 204 ? null : await response.json().catch(() => Promise.reject(unreachable()));
    return { document, etag: response.headers.get("ETag") };
  }

  /** Resolves to the preview of a write, which is not made. */
  async dryRun(method, path, { query, ...options } = {}) {
    return (await this.call(method, path, { ...options, query: { ...query, dryRun: true } })).document;
  }

  /** Resolves to a successful response whose body is still to be read. */
  async open(method, path, { query = {}, body, ifMatch, signal }) {
    const search = new URLSearchParams(Object.entries(query).filter(([, value]) => value != null && value !== ""));
    const headers = this.#token ? { Authorization: `Bearer ${this.#token}` } : {};
    if (body) headers["Content-Type"] = "application/json";
    if (ifMatch) headers["If-Match"] = ifMatch;
    const request = { method, headers, signal, body: body && JSON.stringify(body), cache: "no-store" };
    const response = await fetch(search.size ? `${path}?${search}` : path, request)
      .catch(() => Promise.reject(unreachable()));
    if (response.ok) return response;

    // A proxy's error is not a problem document.
    const problem = await response.json().catch(() => null);
    const error = new ApiError(response.status, problem?.detail ?? `the answer was HTTP ${response.status}`);
    if (error.status === 401) this.onRefusedToken(error);
    throw error;
  }
}
