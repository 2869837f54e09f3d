// Asks the server once a second and keeps the page current. A hidden or paused page asks nothing.

import { ask, REFRESH_MS } from "./api.js";
import { $, clock, count, duration, element, facts, say, several, show, size } from "./format.js";
import { showGroup, trouble } from "./group.js";
import { describeServer, refreshLock, startLockPanel } from "./lock.js";
import { breakOff, drawPlots, sample } from "./plot.js";
import { fill, fillHistory, replaceTable } from "./tables.js";

const TYPING_MS = 250;
/** A search reads every key, so it rests for this many times what it took. */
const REST_PER_SEARCH = 4;

const searchBox = $("search").elements.text;

let isPaused = false;
/** Asking on with a wrong password would fill the server's log. */
let isLoggedOut = false;
let hasLocks = false;
/** When all that is shown was last current. */
let currentAt;

/** @type {(state: string, colour: string) => void} */
function showState(state, colour) {
  show($("state"), state);
  $("state").className = `badge ${colour}`;
}

/** @type {(state: string, colour: string, notice?: string) => void} */
function announce(state, colour, notice) {
  // An answer may have been on its way.
  if (isPaused) return;
  showState(state, colour);
  say($("notice"), notice);
}

/** @type {(overview: object) => void} */
function showStanding({ serving, obstacle, why_no_locks, leadership, info, version }) {
  const weakness = trouble(leadership);
  const why = `No locks are shown, because ${why_no_locks}. The leader is ${info.cluster_leader}.`;
  if (obstacle) announce("Not ready", "warn", `Not ready: ${obstacle}.`);
  else if (weakness) announce("Degraded", "warn", weakness);
  else announce(serving ? "Serving" : "Ready", "good", why_no_locks && why);
  const uptime = `up ${duration(info.uptime_in_seconds * 1000)}`;
  show($("about"), facts(version, info.durability && `durability ${info.durability}`, uptime));
}

/** @type {(error: Error) => void} */
function showFailure({ status, message }) {
  isLoggedOut = status === 401;
  const since = currentAt ? `has been current since ${clock(currentAt)}` : "is current";
  const refusal = "the server no longer accepts your password. Reload the page to log in again";
  const why = isLoggedOut ? refusal : `${message}. Trying again`;
  const state = { 401: "Logged out", 403: "Not allowed" }[status] ?? "No answer";
  announce(state, "bad", `Nothing here ${since}: ${why}.`);
  document.body.classList.add("stale");
  breakOff();
  drawPlots();
}

/** @type {(overview: object) => void} */
function showFigures({ population, clients, memory, max_memory, expiries, breaks }) {
  const figures = [
    ["Holders", count(population.holders)],
    ["Waiters", count(population.waiters), "", population.waiters > 0],
    ["Expiries", count(expiries), " since start"],
    ["Breaks", count(breaks), " since start"],
    ["Clients", count(clients)],
    ["Memory", size(memory), ` of ${size(max_memory)}`, memory > 0.8 * max_memory],
  ];
  const tile = ([title, value, note = "", alarming]) => {
    const figure = element("dd", alarming ? "warn" : "", value, element("small", "", note));
    return element("div", "", element("dt", "", title), figure);
  };
  show($("figures"), ...figures.map(tile));
}

/** @type {(activity: object) => void} */
function showDeadlocks({ deadlocks = [], deadlock_count: total }) {
  const rows = ({ length, waits }, index) => {
    const cycle = facts(index + 1, length > waits.length && `${waits.length} of ${count(length)} waits`);
    return waits.map((wait) => ({ cycle, ...wait }));
  };
  fill("deadlocks", deadlocks.flatMap(rows));
  show($("deadlocks-count"), total > deadlocks.length ? ` · the first ${deadlocks.length} of ${count(total)}` : "");
  $("deadlocks").parentNode.hidden = !total;
}

/** @type {(activity: object, overview: object) => void} */
function showActivity(activity, overview) {
  showDeadlocks(activity);
  for (const list of ["blocked", "exempt"]) {
    const [rows, total] = [activity[list], activity[`${list}_count`]];
    fill(list, rows);
    show($(`${list}-count`), total > rows.length ? ` · the first ${rows.length} of ${count(total)}` : "");
  }
  $("blocked").parentNode.classList.toggle("alarming", activity.blocked_count > 0);
  $("exempt").parentNode.hidden = !activity.exempt_count;
  fill("contended", activity.contended);
  fillHistory("breaks", "expiries", activity, overview);
}

async function refreshOverview() {
  const overview = await ask("overview", {}, 5 * REFRESH_MS);
  hasLocks = overview.population !== null;
  const activity = hasLocks && (await ask("activity", {}, 5 * REFRESH_MS));
  if (isPaused) return;
  currentAt = new Date();
  document.body.classList.remove("stale");
  describeServer(overview);
  showStanding(overview);
  showGroup(overview);
  $("locks").hidden = !hasLocks;
  if (!hasLocks) return breakOff();
  showFigures(overview);
  showActivity(activity, overview);
  sample(overview);
  drawPlots();
}

async function refreshLongest() {
  if (!hasLocks) return;
  try {
    const { expiring, lasting } = await ask("longest");
    fill("longest", expiring);
    fill("lasting", lasting);
  } catch (error) {
    for (const id of ["longest", "lasting"]) replaceTable(id, `Not known: ${error.message}.`);
  }
}

let searching = new AbortController();
let nextSearch = 0;
async function search() {
  searching.abort();
  const { signal } = (searching = new AbortController());
  const [text, began] = [searchBox.value.trim(), performance.now()];
  $("found").hidden = !text;
  nextSearch = Infinity;
  if (!text) return;
  try {
    const { locks, more } = await ask("search", { text }, undefined, signal);
    show($("found-count"), `${several(locks.length, "lock")}${more ? " and more" : ""}`);
    fill("matches", locks);
  } catch (error) {
    if (signal.aborted) return;
    show($("found-count"), `failed: ${error.message}`);
    replaceTable("matches", "");
  }
  nextSearch = performance.now() + REST_PER_SEARCH * (performance.now() - began);
}

let typing;
/** @type {(text?: string) => void} */
function searchAnew(text) {
  clearTimeout(typing);
  if (text) searchBox.value = text;
  show($("found-count"), "searching…");
  search();
}

/** @type {(refresh: () => Promise<void>) => Promise<never>} */
async function repeat(refresh) {
  for (;;) {
    await new Promise((resolve) => setTimeout(resolve, REFRESH_MS));
    if (!isPaused && !isLoggedOut && !document.hidden) await refresh();
  }
}

searchBox.addEventListener("input", () => {
  clearTimeout(typing);
  typing = setTimeout(searchAnew, TYPING_MS);
});
$("search").addEventListener("submit", (event) => {
  event.preventDefault();
  searchAnew();
});
$("pause").addEventListener("click", () => {
  isPaused = !isPaused;
  showState(isPaused ? `Paused at ${clock(new Date())}` : "Connecting", "quiet");
  show($("pause"), isPaused ? "Resume" : "Pause");
  isLoggedOut = false;
  breakOff();
});
new ResizeObserver(drawPlots).observe($("rates"));

const refresh = () => refreshOverview().catch(showFailure);
await refresh();
startLockPanel(searchAnew);
repeat(refresh);
repeat(refreshLock);
repeat(async () => performance.now() >= nextSearch && search());
await refreshLongest();
repeat(refreshLongest);
