// One connection to `/v1/watch`. EventSource cannot send a token, so the stream is read with fetch.

import { unreachable } from "./api.js";

// The registry says something every 15 seconds. Two missed turns mean that the connection is dead.
const SILENCE_MS = 35_000;

/** Calls `onOpen` once the registry has accepted the watch, then `onEvent` for each change. Resolves at its end. */
export async function watch(api, query, { signal, onOpen, onEvent }) {
  const connection = new AbortController();
  let timer;
  const heard = () => {
    clearTimeout(timer);
    timer = setTimeout(() => connection.abort(), SILENCE_MS);
  };

  try {
    heard();
    const response = await api.open("GET", "v1/watch", { query, signal: AbortSignal.any([signal, connection.signal]) });
    onOpen();
    const reader = response.body.pipeThrough(new TextDecoderStream()).getReader();
    let unfinished = "";
    for (;;) {
      const { done, value } = await reader.read().catch(() => Promise.reject(unreachable()));
      if (done) return;
      heard();
      const lines = (unfinished + value).split("\n");
      unfinished = lines.pop();
      for (const line of lines) if (line.startsWith("data: ")) onEvent(JSON.parse(line.slice("data: ".length)));
    }
  } finally {
    clearTimeout(timer);
    connection.abort();
  }
}
