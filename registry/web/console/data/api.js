// The registry's public API, as one caller. Paths are relative, so a proxy may serve the registry under a prefix.

const TIMEOUT_MS = 60_000;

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

export class Api {
  #token;
  onRefusedToken = () => {};

  constructor(token) {
    this.#token = token;
  }

  async get(path, options) {
    return (await this.call("GET", path, options)).document;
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
