// The tables, and their columns.

import { $, count, duration, element, facts, several, show } from "./format.js";

/** @typedef {[title: string, className: string, cell: (row: object) => Node | string]} Column */

/** @type {(text?: string) => HTMLElement} */
const nothing = (text) => element("span", text ? "quiet" : "quiet blank", text ?? "–");

/** @type {(text: string | null | undefined, tag?: string) => HTMLElement} */
function name(text, tag = "span") {
  if (text == null) return nothing();
  return element(tag, "name", text || '""');
}

/** @type {(lock: { db: number, id?: string, name: string | null }) => HTMLElement} */
function link(lock) {
  if (lock.name === null) return nothing(`all of database ${lock.db}`);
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

/** @type {(lock: object) => string | HTMLElement} */
function keptOut({ waiter_count, since_try_ms }) {
  if (waiter_count) return several(waiter_count, "waiter");
  return since_try_ms === null ? "waiting for a signal" : `polled ${duration(since_try_ms)} ago`;
}

/** @type {(holder: { token: number, is_chosen: boolean }) => HTMLElement} */
function chooser({ token, is_chosen }) {
  const button = element("button", "", is_chosen ? "Chosen" : "Choose");
  const ariaLabel = `${button.textContent}: lease ${token}`;
  return Object.assign(button, { type: "button", value: token, ariaLabel, ariaPressed: is_chosen });
}

/** @type {(title: string, field: string) => Column} */
const time = (title, field) => [
  title,
  "number",
  (row) => (row[field] == null ? nothing() : duration(row[field])),
];

/** @type {(field: string) => Column} */
const endsIn = (field) => [
  "Ends in",
  "number",
  (row) => (row[field] == null ? element("b", "bad", "never") : duration(row[field])),
];

/** @type {(column: Column) => Column} */
const ofOldestHolder = ([title, kind, cell]) => [title, kind, (row) => cell(row.holders[0] ?? {})];

const LOCK = ["Lock", "text lead", link];
const HELD_BY = ["Held by", "text", heldBy];
const AGE = time("Held for", "age_ms");
const ENDS = time("Ends in", "next_end_ms");
const SINCE_RENEWAL = time("Since renewal", "since_renewal_ms");
const TYPE = ["Type", "", (row) => row.type ?? nothing()];
const OWNER = ["Owner", "text", (row) => name(row.owner)];
const CLIENT = ["Client", "text", (row) => client(row.client)];
const CLAIM = [
  "Claim",
  "",
  (row) => (row.session ? element("span", "", `${row.claim}, tied to `, link(row.session)) : row.claim),
];
const WAITERS = [
  "Waiters",
  "number",
  (row) => (row.waiter_count ? element("b", "warn", count(row.waiter_count)) : nothing("0")),
];
const BLOCKED = [
  LOCK,
  time("Blocked for", "blocked_ms"),
  ["Kept out", "", keptOut],
  HELD_BY,
  ofOldestHolder(["Address", "text", (holder) => name(holder.client?.address)]),
  ofOldestHolder(SINCE_RENEWAL),
  endsIn("next_end_ms"),
];
const EVENT = ["Event", "", (row) => element("span", "badge bad", row.event)];
const EXPIRY = [OWNER, CLIENT, time("Held for", "held_ms"), time("Ago", "ago_ms")];
const BREAK = [
  EVENT,
  ["Owner", "text", (row) => (row.leases === null ? name(row.owner) : several(row.leases, "lease"))],
  ...EXPIRY.slice(1),
  ["By", "text", (row) => client(row.broken_by)],
  ["Reason", "text", (row) => row.reason ?? nothing()],
];

/**
 * By the id of its element: what a table says when it is empty, and its columns.
 * @type {Record<string, [string, ...Column[]]>}
 */
const TABLES = {
  blocked: ["No holder is keeping anybody out.", ...BLOCKED],
  exempt: ["", ...BLOCKED],
  deadlocks: [
    "",
    LOCK,
    ["Cycle", "", (row) => row.cycle],
    ["Wanted by", "text", (row) => name(row.owner)],
    CLAIM,
    time("Has waited", "waited_ms"),
    ["Waits for", "text", (row) => name(row.waits_for)],
    ["Token", "", (row) => (row.token === null ? nothing("ahead in the queue") : name(String(row.token)))],
  ],
  contended: [
    "No lock has been found taken lately.",
    LOCK,
    HELD_BY,
    ["Found taken", "number", (row) => count(row.found_taken)],
    WAITERS,
  ],
  longest: ["No lease is held.", LOCK, HELD_BY, AGE, ENDS, WAITERS],
  lasting: ["Every key has a TTL.", LOCK, TYPE, HELD_BY, AGE, WAITERS],
  matches: ["No held lock has such a name or holder.", LOCK, TYPE, HELD_BY, AGE, ENDS, WAITERS],
  breaks: ["None.", LOCK, ...BREAK],
  expiries: ["None.", LOCK, ...EXPIRY],
  "lock-breaks": ["None.", ...BREAK],
  "lock-expiries": ["None.", ...EXPIRY],
  holders: [
    "Nobody holds it.",
    OWNER,
    CLIENT,
    CLAIM,
    ["Token", "", (row) => name(String(row.token))],
    AGE,
    SINCE_RENEWAL,
    endsIn("left_ms"),
    time("Max hold", "max_hold_ms"),
    ["To break", "", chooser],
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
  const cell = (row, [title, kind, content]) => {
    const made = element("td", kind, content(row));
    // A narrow screen shows it in place of the head.
    made.dataset.title = title;
    return made;
  };
  const line = (row) => element("tr", "", ...columns.map((column) => cell(row, column)));
  const parts = [element("thead", "", head), element("tbody", "", ...rows.map(line))];
  const table = rows.length ? element("table", "", ...parts) : nothing(empty);
  keepFocus($(id), () => show($(id), table));
}

/**
 * Puts words in the place of a table.
 * @type {(id: string, words: string) => void}
 */
export function replaceTable(id, words) {
  keepFocus($(id), () => show($(id), words));
}

/**
 * Rows move and go. The focus follows its link or button, or else stays in the table.
 * @type {(place: HTMLElement, change: () => void) => void}
 */
function keepFocus(place, change) {
  const focused = document.activeElement;
  change();
  if (focused.isConnected) return;
  const isSame = (other) => other.href === focused.href && other.value === focused.value;
  const heir = [...place.querySelectorAll("a, button")].find(isSame) ?? place;
  if (!place.hasAttribute("tabindex")) place.tabIndex = -1;
  heir.focus({ preventScroll: true });
}

/**
 * Fills the two tables of a history, and says how far back each goes.
 * @type {(breaks: string, expiries: string, past: object, overview?: object) => void}
 */
export function fillHistory(breaks, expiries, past, overview) {
  // A group keeps its history, and a lone server loses it when it stops.
  const isAlone = overview && !overview.info.cluster_role;
  const whole = isAlone ? "kept since the server started" : "all are kept";
  const part = (id, isExpiry, reach) => {
    const rows = past.history.filter((row) => (row.event === "expired") === isExpiry);
    const kept = reach === null ? whole : `kept for only the last ${duration(reach)}`;
    fill(id, rows);
    show($(`${id}-reach`), facts(rows.length > 1 && `the latest ${rows.length}`, kept));
  };
  part(breaks, false, past.breaks_reach_ms);
  part(expiries, true, past.expiries_reach_ms);
}
