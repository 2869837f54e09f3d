// Node's lock libraries, each behind the four steps that test_lock_libraries.py describes.
// Usage: node_locks.cjs LIBRARY PORT...   Reads "STEP MILLISECONDS" lines; answers true or false.
const { once } = require("node:events");
const { createInterface } = require("node:readline");
const { promisify } = require("node:util");

const { LOCK_NAME: NAME = "job", LOCK_USER: username, LOCK_PASSWORD: password } = process.env;
const RETRY_MS = 50;
const TRIES = 600;
const [library, ...ports] = process.argv.slice(2);
const connections = [];

/** Whether the promise is kept. Any failure but the library's own refusal is passed on. */
async function succeeds(promise, isRefusal) {
  try {
    await promise;
    return true;
  } catch (error) {
    if (isRefusal(error)) return false;
    throw error;
  }
}

function connectAll(more) {
  const Redis = require("ioredis");
  return Promise.all(
    ports.map(async (port) => {
      // Redlock wants a dead server to fail at once.
      const options = { enableOfflineQueue: false, maxRetriesPerRequest: 0, ...more };
      const client = new Redis(Number(port), "127.0.0.1", { username, password, ...options });
      await once(client, "ready");
      connections.push(client);
      return client.on("error", (error) => console.error(error.message));
    }),
  );
}

/** node-redlock and its fork: they differ in their names only. */
async function redlock(Redlock, refusal, release, clientOptions) {
  const clients = await connectAll(clientOptions);
  const manager = new Redlock(clients, { retryCount: 0, retryDelay: RETRY_MS, retryJitter: 0 });
  const patient = new Redlock(clients, { retryCount: TRIES, retryDelay: RETRY_MS, retryJitter: 0 });
  const isRefusal = (error) => error.name === refusal;
  let lock;
  const keep = (promise) => succeeds(promise.then((held) => (lock = held)), isRefusal);
  return {
    take: (ms) => keep(manager.acquire([NAME], ms)),
    wait: (ms) => keep(patient.acquire([NAME], ms)),
    extend: (ms) => keep(lock.extend(ms)),
    release: () => succeeds(manager[release](lock), isRefusal),
  };
}

async function redisSemaphore(kind, ...sizes) {
  const Lock = require("redis-semaphore")[kind];
  const clients = await connectAll();
  const target = kind.startsWith("Redlock") ? clients : clients[0];
  let lock;
  const make = (lockTimeout, options) =>
    new Lock(target, NAME, ...sizes, { lockTimeout, refreshInterval: 0, ...options });
  return {
    take: (ms) => (lock = make(ms, { acquireAttemptsLimit: 1 })).tryAcquire(),
    wait: (ms) => (lock = make(ms, { acquireTimeout: TRIES * RETRY_MS })).tryAcquire(),
    extend: (ms) => make(ms, { identifier: lock.identifier, acquiredExternally: true }).tryAcquire(),
    release: () => lock.release().then(() => true),
  };
}

async function warlock() {
  const [client] = await connectAll();
  const locks = require("node-redis-warlock")(client);
  const optimistic = promisify(locks.optimistic);
  let unlock, id;
  return {
    take: (ms) =>
      new Promise((resolve, reject) => {
        locks.lock(NAME, ms, (error, ...held) => {
          [unlock, id] = held;
          return error ? reject(error) : resolve(Boolean(unlock));
        });
      }),
    wait: async (ms) => Boolean((unlock = await optimistic(NAME, ms, TRIES, RETRY_MS))),
    extend: async (ms) => Boolean(await locks.touch(NAME, id, ms)),
    release: async () => (await promisify(unlock)()) === 1,
  };
}

async function verrou() {
  const { LockFactory } = require("@verrou/core");
  const { RedisStore } = require("@verrou/core/drivers/redis");
  const [connection] = await connectAll();
  const factory = new LockFactory(new RedisStore({ connection }));
  const isRefusal = (error) => error.message.includes("not acquired by you");
  let lock;
  return {
    take: (ms) => (lock = factory.createLock(NAME, ms)).acquireImmediately(),
    wait: (ms) => (lock = factory.createLock(NAME, ms)).acquire(),
    extend: (ms) => succeeds(lock.extend(ms), isRefusal),
    release: () => succeeds(lock.release(), isRefusal),
  };
}

const LIBRARIES = {
  "node-redlock-4": () => redlock(require("redlock"), "LockError", "unlock"),
  "node-redlock-5": () => redlock(require("redlock5").default, "ExecutionError", "release"),
  // It reports an error as a refusal, so a closed connection shows only if it stays closed.
  "node-redlock-5-one-connection": () =>
    redlock(require("redlock5").default, "ExecutionError", "release", { retryStrategy: null }),
  "sesamecare-redlock": () =>
    redlock(require("@sesamecare-oss/redlock").Redlock, "ExecutionError", "release"),
  "redis-semaphore-mutex": () => redisSemaphore("Mutex"),
  "redis-semaphore": () => redisSemaphore("Semaphore", 1),
  // Two permits of three, so that a second holder does not fit.
  "redis-semaphore-multi": () => redisSemaphore("MultiSemaphore", 3, 2),
  "redis-semaphore-redlock": () => redisSemaphore("RedlockMutex"),
  "node-redis-warlock": warlock,
  verrou,
};

/** ioredis dials again by itself, and with no offline queue it fails commands until then. */
async function reconnect() {
  const ready = (client) => new Promise((resolve) => client.once("ready", resolve));
  await Promise.all(connections.map((client) => client.ping().catch(() => ready(client))));
  return true;
}

async function main() {
  const steps = { reconnect, ...(await LIBRARIES[library]()) };
  console.log("ready");
  for await (const line of createInterface({ input: process.stdin })) {
    const [step, ms] = line.split(" ");
    console.log(JSON.stringify(await steps[step](Number(ms))));
  }
  process.exit();
}

main();
