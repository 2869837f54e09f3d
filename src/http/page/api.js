// Questions to the server. Every failure has a message that can be shown.

export const REFRESH_MS = 1000;
const PATIENCE_MS = 60_000;

/** @type {(path: string, query?: object, patience?: number, stop?: AbortSignal) => Promise<any>} */
export async function ask(path, query = {}, patience = PATIENCE_MS, stop = undefined) {
  // Not a relative URL: fetch refuses one when the page's address holds a password.
  const url = new URL(`api/${path}`, location.origin + location.pathname);
  url.search = new URLSearchParams(query);
  const signal = AbortSignal.any([AbortSignal.timeout(patience), stop].filter(Boolean));
  let response, text;
  try {
    response = await fetch(url, { signal, headers: { "x-requested-with": "page" } });
    if (response.ok) return await response.json();
    text = await response.text();
  } catch (cause) {
    const why = signal.aborted ? "does not answer" : "cannot be reached";
    throw new Error(`the server ${why}`, { cause });
  }
  // A proxy's error is a whole page of its own.
  const isOurs = response.headers.get("content-type")?.startsWith("text/plain");
  const why = isOurs ? text.trim() : `a proxy answers with status ${response.status}`;
  throw Object.assign(new Error(why), { status: response.status });
}
