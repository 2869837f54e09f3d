// The tables, and their columns.

import { count, duration, element, show } from "./format.js";

/** @typedef {[title: string, className: string, cell: (row: object) => Node | string]} Column */

/** @type {(text?: string) => HTMLElement} */
const nothing = (text = "–") => element("span", "quiet", text);

/** @type {(text: string | null | undefined, tag?: string) => HTMLElement} */
function name(text, tag = "span") {
  if (text == null) return nothing();
  return Object.assign(element(tag, "name", text || '""'), { title: text });
}

/** @type {(lock: { db: number, id?: string, name: string }) => HTMLElement} */
function link(lock) {
  const made = name(lock.name, lock.id == null ? "span" : "a");
  if (lock.id != null) made.setAttribute("href", `#db=${lock.db}&id=${lock.id}`);
  return lock.db ? element("span", "", nothing(`db${lock.db} `), made) : made;
}

/** @type {(origin: { address: string, name: string, user: string } | null) => HTMLElement} */
function client(origin) {
  if (!origin) return nothing();
  const user = origin.user === "default" ? [] : [" as ", element("bdi", "", origin.user)];
  const who = [element("bdi", "", origin.name), " ", nothing(origin.address), ...user];
  return element("span", "", ...who);
}

/** @type {(lock: object) => HTMLElement} */
function heldBy(lock) {
  if (lock.holder_count === 0) return nothing("free");
  if (lock.holder_count > 1) return nothing(`${count(lock.holder_count)} holders`);
  const holder = lock.holders?.[0];
  return name(holder?.client?.name || holder?.owner);
}

/** @type {(title: string, field: string) => Column} */
const time = (title, field) => [
  title,
  "number",
  (row) => (row[field] == null ? nothing() : duration(row[field])),
];

const LOCK = ["Lock", "text", link];
const HELD_BY = ["Held by", "text", heldBy];
const AGE = time("Held for", "age_ms");
const ENDS = time("Ends in", "next_end_ms");
const TYPE = ["Type", "", (row) => row.type ?? nothing()];
const OWNER = ["Owner", "text", (row) => name(row.owner)];
const CLIENT = ["Client", "text", (row) => client(row.client)];
const CLAIM = ["Claim", "", (row) => row.claim];
const WAITERS = [
  "Waiters",
  "number",
  (row) => (row.waiter_count ? element("b", "warn", count(row.waiter_count)) : nothing("0")),
];
const EVENT = [
  "Event",
  "",
  (row) => element("span", `badge ${row.event === "broken" ? "bad" : "warn"}`, row.event),
];
const PAST = [
  OWNER,
  CLIENT,
  time("Held for", "held_ms"),
  time("Ago", "ago_ms"),
  ["Broken by", "text", (row) => client(row.broken_by)],
  ["Reason", "text", (row) => row.reason ?? nothing()],
];

/**
 * By the id of its element: what a table says when it is empty, and its columns.
 * @type {Record<string, [string, ...Column[]]>}
 */
const TABLES = {
  contended: [
    "No lock has been found taken lately.",
    LOCK,
    HELD_BY,
    ["Found taken", "number", (row) => count(row.found_taken)],
    WAITERS,
  ],
  longest: ["No lease is held.", LOCK, HELD_BY, AGE, ENDS, WAITERS],
  lasting: ["Every key has a TTL.", LOCK, TYPE, HELD_BY, AGE, WAITERS],
  matches: ["No held lock has such a name.", LOCK, TYPE, HELD_BY, AGE, ENDS, WAITERS],
  history: ["No lease has expired or been broken.", EVENT, LOCK, ...PAST],
  "lock-history": ["None lately.", EVENT, ...PAST],
  holders: [
    "Nobody holds it.",
    OWNER,
    CLIENT,
    CLAIM,
    ["Token", "", (row) => name(String(row.token))],
    AGE,
    time("Since renewal", "since_renewal_ms"),
    [
      "Ends in",
      "number",
      (row) => (row.left_ms == null ? element("b", "bad", "never") : duration(row.left_ms)),
    ],
  ],
  queue: [
    "Nobody is queued. Clients that retry SET NX do not queue.",
    OWNER,
    CLIENT,
    CLAIM,
    time("Wants it for", "ttl_ms"),
    time("Has waited", "waited_ms"),
  ],
};

/** @type {(id: string, rows: object[]) => void} */
export function fill(id, rows) {
  const [empty, ...columns] = TABLES[id];
  const head = element("tr", "", ...columns.map(([title, kind]) => element("th", kind, title)));
  const line = (row) =>
    element("tr", "", ...columns.map(([, kind, cell]) => element("td", kind, cell(row))));
  const parts = [element("thead", "", head), element("tbody", "", ...rows.map(line))];
  show(document.getElementById(id), rows.length ? element("table", "", ...parts) : nothing(empty));
}
