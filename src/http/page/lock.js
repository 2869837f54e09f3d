// The panel of one lock. The page's address names it, so that it can be sent to someone.

import { ask } from "./api.js";
import { breakCommand, needs } from "./command.js";
import { $, element, duration, facts, fromHex, say, several, show } from "./format.js";
import { fill, fillHistory } from "./tables.js";

const LINK = /^#db=(\d|1[0-5])&id=((?:[\da-f]{2})*)$/i;

/** The last overview, which says how to reach the server. */
let server;
/** The lock that the panel shows. */
let lock;
/** The holder that the command is for. It never changes by itself, or the command could hit the next. */
let chosen;

/** @type {(overview: object) => void} */
export function describeServer(overview) {
  server = overview;
  showTitle();
}

function showTitle() {
  const member = server?.info.cluster_node;
  document.title = facts(lock?.name, member, location.host, "Leasehold");
}

/** As much of a name as the address has. */
const linkedText = () => fromHex(/id=([\da-f]*)/i.exec(location.hash)?.[1] ?? "").text;

export async function refreshLock() {
  const { hash } = location;
  const [, db, id] = LINK.exec(hash) ?? [];
  if (!db) return;
  const answer = await ask("lock", { db, id }).catch((error) => error);
  if (hash !== location.hash) return;
  const failed = answer instanceof Error;
  $("lock-details").classList.toggle("stale", failed);
  if (failed) return say($("lock-problem"), `This lock is not known now: ${answer.message}.`);
  lock = answer;
  showLock();
}

function showLock() {
  const shown = (total, rows) => (total > rows.length ? ` (the first ${rows.length} are shown)` : "");
  const summary = facts(
    `database ${lock.db}`,
    lock.type ? `type ${lock.type}` : "free",
    lock.blocked_ms && `blocked for ${duration(lock.blocked_ms)}`,
    several(lock.holder_count, "holder") + shown(lock.holder_count, lock.holders),
    several(lock.waiter_count, "waiter") + shown(lock.waiter_count, lock.waiters),
    lock.tied_count > 0 && `the session of ${several(lock.tied_count, "lease")}`,
    lock.since_try_ms !== null && `polled ${duration(lock.since_try_ms)} ago`,
    lock.stock && `${lock.available} of a stock of ${lock.stock} available`,
  );
  // A link that has lost whole bytes is one to another name.
  const isUnknown = !lock.type && !lock.waiter_count && !lock.history.some((past) => past.name);
  say($("lock-problem"), isUnknown && "Nobody holds this name. Was the link cut short?");
  $("lock-search").hidden = !isUnknown;
  $("lock-details").hidden = false;
  chosen ??= lock.holders[0];
  show($("lock-name"), lock.name || '""');
  show($("lock-summary"), summary);
  showTitle();
  const mark = (holder) => ({ ...holder, is_chosen: holder.token === chosen.token });
  fill("holders", lock.holders.map(mark));
  fill("queue", lock.waiters);
  fillHistory("lock-breaks", "lock-expiries", lock, server);
  showRemedy();
}

function showRemedy() {
  $("remedy").hidden = !chosen || !server;
  if ($("remedy").hidden) return;
  const isHeld = lock.holders.some((holder) => holder.token === chosen.token);
  const command = isHeld && breakCommand(lock, chosen.token, server.dialling);
  const owner = element("bdi", "name", chosen.owner ?? "the holder");
  const how = command ? "this:" : "LOCK.BREAK. No shell can pass the zero byte in its name.";
  const next = lock.holder_count ? " Choose a holder for a new command." : "";
  const words = isHeld
    ? ["If ", owner, ` is dead, end its lease with ${how}`]
    : ["The lease of ", owner, ` has ended.${next}`];
  show($("remedy-text"), ...words);
  // Hiding the button would drop the focus.
  if (!command && $("command").contains(document.activeElement)) $("lock").focus();
  $("command").hidden = !command;
  show($("break-command"), command || "");
  say($("remedy-needs"), command && needs(server.dialling));
}

/** @type {(event?: HashChangeEvent) => void} */
function followAddress(event) {
  [lock, chosen] = [];
  const isWhole = LINK.test(location.hash);
  $("lock").hidden = !location.hash;
  $("lock-details").hidden = true;
  $("lock-search").hidden = isWhole || !linkedText();
  show($("lock-name"), "Lock");
  show($("copied"));
  say($("lock-problem"), !isWhole && "This link is cut short or damaged, so it names no lock.");
  showTitle();
  if (location.hash) {
    $("lock").focus();
    refreshLock();
  } else if (event) {
    const opener = [...document.links].find((link) => link.href === event.oldURL);
    (opener ?? $("home")).focus();
  }
}

async function copy() {
  const command = $("break-command");
  getSelection().selectAllChildren(command);
  // A page that came over plain HTTP from another machine has no navigator.clipboard.
  const writing = navigator.clipboard?.writeText(command.textContent) ?? Promise.reject();
  const isCopied = await writing.then(() => true, () => document.execCommand("copy"));
  show($("copied"), isCopied ? "Copied" : "Selected: copy it with the keyboard");
}

/** @type {(search: (text: string) => void) => void} */
export function startLockPanel(search) {
  const close = () => (location.hash = "");
  $("close").addEventListener("click", close);
  $("copy").addEventListener("click", copy);
  $("lock-search").addEventListener("click", () => search(linkedText()));
  $("holders").addEventListener("click", ({ target }) => {
    if (!target.matches("button")) return;
    chosen = lock.holders.find((holder) => String(holder.token) === target.value);
    show($("copied"));
    showLock();
    $("copy").focus();
  });
  addEventListener("keydown", ({ key, target }) => {
    // In the search box, it clears the text.
    if (key === "Escape" && location.hash && !target.matches("input")) close();
  });
  // A link to the lock that is open changes no address.
  addEventListener("click", ({ target }) => {
    if (location.hash && target.hash === location.hash) $("lock").focus();
  });
  addEventListener("hashchange", followAddress);
  followAddress();
}
