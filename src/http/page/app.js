// Asks the server once a second and keeps the page current. A hidden or paused page asks nothing.

import { count, duration, element, several, shellWord, show, size } from "./format.js";
import { plot, SPANS } from "./plot.js";
import { fill } from "./tables.js";

const REFRESH_MS = 1000;
const PATIENCE_MS = 60_000;
const TYPING_MS = 250;

/** @type {(id: string) => HTMLElement} */
const $ = (id) => document.getElementById(id);
const searchBox = $("search").elements.text;

let paused = false;
let hasLocks = false;
/** @type {import("./plot.js").Sample[]} */
let samples = [];
/** The last overview, and when it came. */
let previous;

/** @type {(path: string, query?: object, signal?: AbortSignal) => Promise<any>} */
async function ask(path, query = {}, signal = AbortSignal.timeout(PATIENCE_MS)) {
  // Not a relative URL: fetch refuses one when the page's address holds a password.
  const url = new URL(`api/${path}`, location.origin + location.pathname);
  url.search = new URLSearchParams(query);
  const response = await fetch(url, { signal });
  if (response.ok) return response.json();
  throw Object.assign(new Error((await response.text()).trim()), { status: response.status });
}

/** @type {(state: string, colour: string, notice?: string) => void} */
function announce(state, colour, notice) {
  show($("state"), state);
  $("state").className = `badge ${colour}`;
  $("notice").hidden = !notice;
  show($("notice"), notice ?? "");
}

/** @type {(overview: object) => void} */
function showStanding({ serving, obstacle, why_no_locks, info, version }) {
  if (obstacle) announce("Not ready", "warn", `Not ready: ${obstacle}.`);
  else if (serving) announce("Serving", "good");
  else announce("Ready", "good", why_no_locks && `No locks are shown, because ${why_no_locks}.`);
  const uptime = `up ${duration(info.uptime_in_seconds * 1000)}`;
  const durability = info.durability && `durability ${info.durability}`;
  show($("about"), [version, durability, uptime].filter(Boolean).join(" · "));
}

/** @type {(info: Record<string, string>) => void} */
function showGroup(info) {
  $("group").hidden = !info.cluster_role;
  if (!info.cluster_role) return;
  const members = (list, role) =>
    list
      .split(",")
      .filter(Boolean)
      .map((name) => {
        const leads = name === info.cluster_leader;
        const badge = element("span", `badge ${leads ? "good" : "quiet"}`, leads ? "leader" : role);
        const note = element("small", "", name === info.cluster_node ? " this member" : "");
        return element("li", leads ? "leader" : "", element("b", "", name), " ", badge, note);
      });
  const voters = members(info.cluster_voters, "voter");
  show($("members"), ...voters, ...members(info.cluster_learners, "learner"));
  const facts = [
    `this member is ${info.cluster_node} (${info.cluster_role})`,
    !info.cluster_leader && "no leader",
    `term ${info.cluster_term}`,
    `committed to ${info.cluster_commit_index}`,
  ];
  show($("group-facts"), facts.filter(Boolean).join(" · "));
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

/** @type {(overview: object) => void} */
function sample(overview) {
  const at = performance.now() / 1000;
  // After a restart the counters begin again.
  const rate = (field) => Math.max(0, overview[field] - previous[field]) / (at - previous.at);
  // Each leader has counters of its own.
  if (previous && previous.info.cluster_term === overview.info.cluster_term) {
    const [grants, refusals, expiries] = ["grants", "refusals", "expiries"].map(rate);
    samples.push({ at, grants, refusals, expiries, waiters: overview.population.waiters });
  }
  previous = { ...overview, at };
  samples = samples.filter((each) => at - each.at <= SPANS.at(-1));
}

function drawPlots() {
  plot($("rates"), samples, { grants: "accent", refusals: "warn", expiries: "bad" });
  plot($("levels"), samples, { waiters: "warn" });
}

async function refreshOverview() {
  const overview = await ask("overview", {}, AbortSignal.timeout(5 * REFRESH_MS));
  hasLocks = overview.population !== null;
  showStanding(overview);
  showGroup(overview.info);
  $("locks").hidden = !hasLocks;
  $("locks").classList.remove("stale");
  if (!hasLocks) return;
  if (searchFailed) search();
  showFigures(overview);
  sample(overview);
  drawPlots();
  const { contended, history } = await ask("activity");
  fill("contended", contended);
  fill("history", history);
  await refreshLock();
}

async function refreshLongest() {
  if (!hasLocks) return;
  const { expiring, lasting } = await ask("longest");
  fill("longest", expiring);
  fill("lasting", lasting);
}

/** The address names the open lock, so that it can be sent to someone. */
async function refreshLock() {
  const { hash } = location;
  const { db, id } = Object.fromEntries(new URLSearchParams(hash.slice(1)));
  const lock = /^(\d|1[0-5])$/.test(db) && /^([\da-f]{2})*$/.test(id) && (await ask("lock", { db, id }));
  if (hash !== location.hash) return;
  $("lock").hidden = !lock;
  if (!lock) return;
  const shown = (total, rows) => (total > rows.length ? ` (the first ${rows.length} are shown)` : "");
  const facts = [
    `database ${lock.db}`,
    lock.type ? `type ${lock.type}` : "free",
    several(lock.holder_count, "holder") + shown(lock.holder_count, lock.holders),
    several(lock.waiter_count, "waiter") + shown(lock.waiter_count, lock.waiters),
    lock.stock && `${lock.available} of a stock of ${lock.stock} available`,
  ];
  show($("lock-name"), lock.name);
  show($("lock-summary"), facts.filter(Boolean).join(" · "));
  fill("holders", lock.holders);
  fill("queue", lock.waiters);
  fill("lock-history", lock.history);

  // An argument cannot hold a zero byte: the shell would cut the name there.
  const word = shellWord(lock.id);
  $("remedy").hidden = lock.holder_count === 0 || word.includes("\\x00");
  const words = [
    "leasehold break",
    lock.db !== 0 && `--url redis://HOST:PORT/${lock.db}`,
    lock.name.startsWith("-") && "--",
    word,
    lock.holder_count === 1 ? lock.holders[0].token : "TOKEN",
  ];
  show($("break-command"), words.filter(Boolean).join(" "));
}

/** A search reads every key, so it runs when it is typed and is repeated only if it failed. */
let searching = new AbortController();
let searchFailed = false;
async function search() {
  searchFailed = false;
  searching.abort();
  const { signal } = (searching = new AbortController());
  const text = searchBox.value.trim();
  $("found").hidden = !text;
  if (!text) return;
  show($("found-count"), "searching…");
  try {
    const { locks, more } = await ask("search", { text }, signal);
    const found = `${several(locks.length, "lock")}${more ? " and more" : ""}`;
    show($("found-count"), `${found} at ${new Date().toLocaleTimeString()}; Enter looks again`);
    fill("matches", locks);
  } catch (error) {
    if (signal.aborted) return;
    searchFailed = error.status !== 400;
    show($("found-count"), `failed: ${error.message}`);
    show($("matches"));
  }
}

/** @type {(error: Error) => void} */
function showFailure(error) {
  const why = error.name === "Error" ? error.message : "the server cannot be reached";
  announce("No answer", "bad", `Nothing here is current: ${why}. Trying again.`);
  $("locks").classList.add("stale");
}

/** @type {(refresh: () => Promise<void>, failed: (error: Error) => void) => Promise<never>} */
async function repeat(refresh, failed) {
  for (;;) {
    await new Promise((resolve) => setTimeout(resolve, REFRESH_MS));
    if (!paused && !document.hidden) await refresh().catch(failed);
  }
}

let typing;
searchBox.addEventListener("input", () => {
  clearTimeout(typing);
  typing = setTimeout(search, TYPING_MS);
});
$("search").addEventListener("submit", (event) => {
  event.preventDefault();
  clearTimeout(typing);
  search();
});
$("pause").addEventListener("click", () => {
  paused = !paused;
  $("pause").ariaPressed = paused;
  show($("pause"), paused ? "Resume" : "Pause");
});
addEventListener("hashchange", () => refreshLock().then(() => scrollTo(0, 0), showFailure));
addEventListener("resize", drawPlots);

/** @type {(error: Error) => void} */
function dropRanking(error) {
  for (const id of ["longest", "lasting"]) show($(id), `Not known: ${error.message}.`);
}

await refreshOverview().catch(showFailure);
repeat(refreshOverview, showFailure);
await refreshLongest().catch(dropRanking);
repeat(refreshLongest, dropRanking);
