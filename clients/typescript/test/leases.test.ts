import assert from "node:assert/strict";
import { once } from "node:events";
import { test } from "node:test";
import { setImmediate as nextTurn, setTimeout as sleep } from "node:timers/promises";
import {
  ClientClosedError,
  DeadlockError,
  type Lease,
  LeaseLostError,
  NotAcquiredError,
  UnavailableError,
} from "../src/index.ts";
import { connect, intercept, LONG, setUp, standIn, suspend, until } from "./rig.ts";

const reentrant = { ttl: LONG, reentrant: true };

test("await using releases, also when the block throws", async (t) => {
  const { client, redis } = await setUp(t);
  let seen!: Lease;
  await assert.rejects(async () => {
    await using lease = await client.lock("job");
    seen = lease;
    assert.equal(await redis.get("job"), lease.owner);
    throw new Error("from the block");
  }, /from the block/);
  assert.equal(await redis.exists("job"), 0);
  assert.deepEqual([seen.held, seen.signal.aborted], [false, false]);
});

test("withLock gives its body's result or error, and releases", async (t) => {
  const { client, redis } = await setUp(t);
  assert.equal(await client.withLock("job", {}, () => 7), 7);
  const failing = client.withLock("job", {}, () => Promise.reject(new Error("from the body")));
  await assert.rejects(failing, /from the body/);
  assert.equal(await redis.exists("job"), 0);
});

test("withLock throws a loss that the body did not notice", async (t) => {
  const { client, redis } = await setUp(t);
  const overwritten = client.withLock("a", {}, () => redis.set("a", "usurper"));
  await assert.rejects(overwritten, LeaseLostError);
  const overdue = client.withLock("b", { ttl: LONG }, () => suspend(LONG));
  await assert.rejects(overdue, LeaseLostError);
  assert.equal(await client.withLock("c", {}, (lease) => lease.release()), true);
});

test("held goes false a tenth of the TTL early, with no turn of the event loop", async (t) => {
  const { client } = await setUp(t);
  const lease = await client.lock("job", { ttl: LONG });
  suspend(0.85 * LONG);
  assert.equal(lease.held, true);
  suspend(0.051 * LONG);
  assert.equal(lease.held, false);
  assert(lease.signal.reason instanceof LeaseLostError);
  assert.equal(await lease.release(), false);
});

test("a blocked event loop loses a lease and those that are tied to it", async (t) => {
  const { client } = await setUp(t);
  const session = await client.session({ ttl: 1500 });
  const tied = await client.lock("job", { session });
  Atomics.wait(new Int32Array(new SharedArrayBuffer(4)), 0, 0, 1400);
  assert.deepEqual([tied.held, session.held], [false, false]);
});

test("a loss in a suspend is signalled on waking, and frees nothing by itself", async (t) => {
  const { client, redis } = await setUp(t);
  const { signal, owner } = await client.lock("job", { ttl: LONG });
  suspend(LONG);
  await once(signal, "abort");
  assert.equal(await redis.get("job"), owner);
});

test("a renewal that fell due in a suspend is sent on waking", async (t) => {
  const { client, redis } = await setUp(t);
  const lease = await client.lock("job", { ttl: LONG });
  await redis.pexpire("job", LONG / 2);
  suspend(LONG / 2);
  await until(async () => (await redis.pttl("job")) > LONG / 2);
  await lease.check();
  suspend(LONG / 2);
  assert.equal(lease.held, true);
});

test("a TTL beyond what setTimeout takes is neither lost nor renewed at once", async (t) => {
  const { client } = await setUp(t);
  const warnings: Error[] = [];
  process.on("warning", (warning) => warnings.push(warning));
  const lease = await client.lock("job", { ttl: 2 ** 34 });
  await sleep(50);
  const [holder] = (await client.info("job")).holders;
  assert.equal(holder!.sinceRenewalMs, holder!.ageMs);
  assert.deepEqual([lease.held, warnings], [true, []]);
});

test("a token above 2^53 keeps every digit", async (t) => {
  const token = 2n ** 62n + 1n;
  const commands: string[][] = [];
  const { url } = await standIn(t, (words) => {
    commands.push(words);
    return words[0] === "LOCK.ACQUIRE" ? `:${token}` : ":1";
  });
  const lease = await connect(t, url).lock("job");
  await lease.release();
  assert.equal(lease.token, token);
  const release = commands.find(([verb]) => verb === "LOCK.RELEASE");
  assert.deepEqual(release, ["LOCK.RELEASE", "job", lease.owner, "TOKEN", String(token)]);
});

test("a signal gives up a wait with its reason, and spares a lease that was granted", async (t) => {
  const { client } = await setUp(t);
  const controller = new AbortController();
  const options = { wait: Infinity, signal: controller.signal };
  const lease = await client.lock("job", options);
  const waiting = client.lock("job", options);
  await until(async () => (await client.info("job")).waiterCount === 1);
  controller.abort(new Error("enough"));
  await assert.rejects(waiting, /enough/);
  await assert.rejects(client.lock("free", options), /enough/);
  assert.equal((await client.info("job")).waiterCount, 0);
  assert.equal(await lease.check(), true);
});

test("a signal that comes while a free name is being granted leaves nothing held", async (t) => {
  const { client, redis } = await setUp(t);
  const controller = new AbortController();
  const asking = client.lock("job", { signal: controller.signal });
  controller.abort();
  await assert.rejects(asking, { name: "AbortError" });
  assert.equal(await redis.exists("job"), 0);
});

test("waits beyond maxWaits poll, and all are served", async (t) => {
  const { client } = await setUp(t, { maxWaits: 2 });
  const first = await client.lock("job");
  const waits = Array.from({ length: 10 }, () => client.lock("job", { shared: true, wait: LONG }));
  await until(async () => (await client.info("job")).waiterCount >= 2);
  await assert.rejects(client.lock("job", { wait: 300 }), NotAcquiredError);
  assert.equal((await client.info("job")).waiterCount, 2);
  await first.release();
  assert((await Promise.all(waits)).every((lease) => lease.held));
});

test("re-entry follows the async context, and needs both calls to ask", async (t) => {
  const { client, url } = await setUp(t);
  const enter = (options: object = reentrant, by = client) =>
    by.withLock(["b", "a"], options, (lease) => lease.token);
  const inside = new AbortController();
  const stranger = once(inside.signal, "abort").then(() => enter());
  await client.withLock(["a", "b"], reentrant, async ({ token }) => {
    inside.abort();
    await assert.rejects(stranger, NotAcquiredError);
    assert.deepEqual(await Promise.all([enter(), nextTurn().then(() => enter())]), [token, token]);
    await assert.rejects(enter({}), NotAcquiredError);
    await assert.rejects(enter({ ...reentrant, shared: true }), NotAcquiredError);
    await assert.rejects(enter(reentrant, connect(t, url)), NotAcquiredError);
  });
  await client.withLock(["a", "b"], {}, () => assert.rejects(enter(), NotAcquiredError));
});

test("the last body to end releases, and a later callback is a new holder", async (t) => {
  const { client, redis } = await setUp(t);
  const finish = new AbortController();
  let inner!: Promise<unknown>;
  let later!: Promise<bigint>;
  const first = await client.withLock("job", reentrant, ({ token }) => {
    inner = client.withLock("job", reentrant, () => once(finish.signal, "abort"));
    later = inner.then(() => client.withLock("job", reentrant, (lease) => lease.token));
    return token;
  });
  assert.equal(await redis.exists("job"), 1);
  finish.abort();
  assert((await later) > first);
  assert.equal(await redis.exists("job"), 0);
});

test("another task's callbacks do not re-enter through the shared subscription", async (t) => {
  const { client, redis, url } = await setUp(t);
  const watcher = connect(t, url);
  const subscribed = (name: string) =>
    until(async () => (await redis.pubsub("CHANNELS", `*:${name}:*`)).length);
  const finish = new AbortController();
  const holder = client.withLock("job", reentrant, async () => {
    await watcher.lock("first");
    await once(finish.signal, "abort");
  });
  await subscribed("first");
  const outcomes: string[] = [];
  const enter = () =>
    void client
      .withLock("job", reentrant, () => "entered")
      .catch((error) => error.name)
      .then((outcome) => outcomes.push(outcome));
  const other = await watcher.lock("other", { onWanted: enter });
  other.signal.onabort = enter;
  await subscribed("other");
  await redis.call("LOCK.ACQUIRE", "other", "rival", LONG);
  await redis.del("other");
  await until(() => outcomes.length === 2);
  finish.abort();
  await holder;
  assert.deepEqual(outcomes, ["NotAcquiredError", "NotAcquiredError"]);
});

test("a listener does not re-enter as the task that happened to notice the loss", async (t) => {
  const { client } = await setUp(t);
  const session = await client.session();
  const tied = await client.lock("other", { session });
  let entering!: Promise<unknown>;
  tied.signal.onabort = () => void (entering = client.withLock("job", reentrant, () => {}));
  await client.withLock("job", reentrant, async () => {
    void session.release();
    await assert.rejects(entering, NotAcquiredError);
  });
});

test("a lost lease cannot be re-entered", async (t) => {
  const { client } = await setUp(t);
  const outer = client.withLock("job", reentrant, () => {
    suspend(LONG);
    return client.withLock("job", reentrant, () => assert.fail("it ran"));
  });
  await assert.rejects(outer, LeaseLostError);
});

test("names that are taken alongside one another can be found to deadlock", async (t) => {
  const { client } = await setUp(t);
  const [x, y] = [await client.lock("x"), await client.lock("y")];
  const waiting = client.lock("y", { alongside: x, wait: LONG });
  await until(async () => (await client.info("y")).waiterCount === 1);
  const closing = client.lock("x", { alongside: y, wait: LONG, noDeadlock: true });
  await assert.rejects(closing, DeadlockError);
  await assert.rejects(client.lock("x", { alongside: x }), TypeError);
  await y.release();
  assert.equal((await waiting).owner, x.owner);
});

test("one owner asks for a thousand names at most", async (t) => {
  const { client, redis } = await setUp(t);
  const alongside = await client.lock("first");
  for (let batch = 0; batch < 27; batch++) {
    const names = Array.from({ length: 37 }, (_, n) => `job:${batch}:${n}`);
    await (await client.lock(names, { alongside })).release();
  }
  await assert.rejects(client.lock("last", { alongside }), /^RangeError: at most 1000 names/);
  assert.deepEqual([alongside.held, await redis.dbsize()], [true, 1]);
});

test("a capped lease that waited outlasts its session's TTL", async (t) => {
  const { client } = await setUp(t);
  const session = await client.session({ ttl: LONG });
  const first = await client.lock("job");
  const waiting = client.lock("job", { session, maxHold: 10 * LONG, wait: LONG });
  await until(async () => (await client.info("job")).waiterCount === 1);
  await first.release();
  const lease = await waiting;
  for (let step = 0; step < 3; step++) {
    const renewedAgo = async () => (await client.info(session.name)).holders[0]!.sinceRenewalMs;
    await until(async () => (await renewedAgo()) > 100);
    const [before, began] = [await renewedAgo(), performance.now()];
    suspend(0.4 * LONG);
    await until(async () => {
      const least = before + performance.now() - began;
      return (await renewedAgo()) < least - 90;
    });
  }
  assert.equal(lease.held, true);
});

test("a tied lease that may not subscribe is checked when its session is renewed", async (t) => {
  const { port, redis } = await setUp(t);
  const { url } = await intercept(t, port, (it) => it.includes("subscribe") && "-NOPERM no");
  const client = connect(t, url);
  const session = await client.session({ ttl: LONG });
  const lease = await client.lock("job", { session });
  await redis.del("job");
  suspend(LONG / 2);
  await until(() => !lease.held);
  assert.equal(session.held, true);
});

test("a tied lease whose notice could not be confirmed asks again", async (t) => {
  const { port, redis } = await setUp(t);
  let refusals = 0;
  let isDown = false;
  const { url } = await intercept(t, port, (request) => {
    if (isDown && request.includes("LOCK.CHECK") && ++refusals) return "-LOADING";
  });
  const client = connect(t, url, { retryFor: 0 });
  const session = await client.session({ ttl: LONG });
  const lease = await client.lock("job", { session });
  await until(async () => (await redis.info("commandstats")).includes("lock.check:calls=2"));
  isDown = true;
  await redis.del("job");
  await until(() => refusals > 0);
  isDown = false;
  suspend(LONG / 2);
  await until(() => !lease.held);
  assert.equal(session.held, true);
});

test("a release that was first turned away still finds that the lease was lost", async (t) => {
  const { port, redis } = await setUp(t);
  let releases = 0;
  const { url } = await intercept(t, port, (request) => {
    if (request.includes("LOCK.RELEASE") && releases++ === 0) return "-CLUSTERDOWN no leader";
  });
  const overwritten = connect(t, url).withLock("job", {}, () => redis.set("job", "usurper"));
  await assert.rejects(overwritten, LeaseLostError);
});

test("a short period does not cut short the requests of a rate limit", async (t) => {
  const { port } = await setUp(t);
  let requests = 0;
  const { url } = await intercept(t, port, () => sleep(150, ++requests));
  await connect(t, url, { timeout: 20_000 }).rateLimit("api", { limit: 1, per: 100 });
  assert.equal(requests, 1);
});

for (const ending of ["release", "close"]) {
  test(`a ${ending} does not overtake a commit that is being retried`, async (t) => {
    const { port, client: direct } = await setUp(t);
    let commits = 0;
    const { url } = await intercept(t, port, (request) => {
      if (request.includes("LOCK.COMMIT") && commits++ === 0) return "-CLUSTERDOWN no leader";
    });
    await direct.setStock("seats", 5);
    const client = connect(t, url);
    const cart = await client.reserve("seats", { ttl: LONG });
    const sale = cart.commit().catch((error) => error);
    await until(() => commits > 0);
    if (ending === "close") await client.close();
    else assert.equal(await cart.release(), true);
    assert.equal(await sale, cart.token);
    assert.deepEqual(await direct.stock("seats"), { stock: 4, available: 4 });
  });
}

test("a reservation hears that it is wanted, and a hopeless wait ends early", async (t) => {
  const { client } = await setUp(t);
  await client.setStock("seats", 2);
  let wanted = 0;
  const cart = await client.reserve("seats", { units: 2, ttl: LONG, onWanted: () => wanted++ });
  await until(async () => {
    await assert.rejects(client.reserve("seats"), NotAcquiredError);
    return wanted > 0;
  });
  await assert.rejects(client.reserve("seats", { units: 3, wait: Infinity }), NotAcquiredError);
  assert.deepEqual([await cart.commit(), await cart.commit()], [cart.token, cart.token]);
  assert.deepEqual(await client.stock("seats"), { stock: 0, available: 0 });
  assert.deepEqual([cart.held, cart.signal.aborted], [false, false]);
});

test("a reservation at its cap can be resized, and a lapsed one cannot", async (t) => {
  const { client } = await setUp(t);
  await client.setStock("seats", 5);
  const cart = await client.reserve("seats", { ttl: LONG, maxHold: LONG });
  await sleep(5);
  await cart.resize(3);
  assert.deepEqual(await client.stock("seats"), { stock: 5, available: 2 });
  suspend(LONG);
  assert.equal(cart.held, false);
  await assert.rejects(cart.resize(1), LeaseLostError);
  assert.equal(cart.units, 3);
});

test("a commit whose receipt may be gone is unknown, and not called unsold", async (t) => {
  let commits = 0;
  const { url } = await standIn(t, ([verb]) => {
    if (verb !== "LOCK.COMMIT") return ":1";
    if (commits++ > 0) return "$-1";
    suspend(61_000);
    return null;
  });
  const cart = await connect(t, url).reserve("seats", { ttl: LONG });
  const isUnknown = (error: unknown) => error instanceof UnavailableError && error.mayHaveRun;
  await assert.rejects(cart.commit(), isUnknown);
  await assert.rejects(cart.commit(), isUnknown);
  assert.equal(commits, 2);
});

test("close ends waits and observers, and tells holders before it releases", async (t) => {
  const { client, redis } = await setUp(t);
  const lease = await client.campaign("leader", { value: "web 1" });
  const waiting = assert.rejects(client.lock("leader", { wait: Infinity }), ClientClosedError);
  const observer = client.observe("leader");
  assert.equal((await observer.next()).value?.value, "web 1");
  const observed = observer.next();
  void (await client.lock("other")).release();
  await client.close();
  await waiting;
  assert.equal((await observed).done, true);
  assert.match(lease.signal.reason.message, /the client was closed/);
  assert.equal(await redis.dbsize(), 0);
  await assert.rejects(client.lock("job"), ClientClosedError);
  await assert.rejects(client.info("job"), ClientClosedError);
});

test("reports have numbers, bigints and text where their types say", async (t) => {
  const { client } = await setUp(t);
  const lease = await client.lock("123", { range: [-1, 2n ** 62n], maxHold: LONG });
  const { name, holderCount, holders } = await client.info("123");
  const { token, range, maxHoldMs, units } = holders[0]!;
  assert.deepEqual([name, holderCount], ["123", 1]);
  assert.deepEqual([token, range, maxHoldMs, units], [lease.token, [-1n, 2n ** 62n], LONG, null]);
  assert.equal(await client.breakLease("123", token, "42"), true);
  const [past] = await client.history({ only: "breaks", match: "1*", count: 1 });
  assert.deepEqual([past!.event, past!.reason, past!.token], ["broken", "42", token]);
});

test("bad arguments are refused before anything is sent", async (t) => {
  const { url } = await standIn(t, (words) => assert.fail(`it sent ${words}`));
  const client = connect(t, url);
  for (const ttl of [0, -1, NaN, Infinity, "5" as never]) {
    await assert.rejects(client.lock("job", { ttl }), /ttl must be a positive number/);
  }
  for (const names of [[], "", ["job", ""], undefined as never]) {
    await assert.rejects(client.lock(names), TypeError);
  }
  await assert.rejects(client.lock("job", { wait: NaN }), RangeError);
  await assert.rejects(client.lock("job", { range: [2, 2] }), RangeError);
  await assert.rejects(client.lock("job", reentrant), /only withLock/);
  await assert.rejects(client.semaphore("job", { limit: 1, units: 2 }), RangeError);
  await assert.rejects(client.rateLimit("job", { limit: 1.5, per: 1 }), RangeError);
  await assert.rejects(client.setStock("job", -1), RangeError);
});
