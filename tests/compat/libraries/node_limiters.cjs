// Takes one limiter through its story: node node_limiters.cjs NAME PORT

const assert = require("node:assert/strict");
const { setTimeout: sleep } = require("node:timers/promises");
const Bottleneck = require("bottleneck");
const Redis = require("ioredis");
const { RateLimiterRedis, RateLimiterRes } = require("rate-limiter-flexible");
const { createClient } = require("redis");

const [name, port] = [process.argv[2], Number(process.argv[3])];
const host = "127.0.0.1";
const HOUR = 3600;

async function until(condition) {
  while (!(await condition())) await sleep(10);
}

async function flexible(connect) {
  const limiter = async (options) => new RateLimiterRedis({ ...(await connect()), ...options });
  const refused = (outcome) => {
    assert(outcome instanceof RateLimiterRes, outcome);
    return false;
  };
  const admits = (limiter, points) => limiter.consume("api", points).then(() => true, refused);

  const hourly = { points: 3, duration: HOUR };
  const [ours, theirs] = [await limiter(hourly), await limiter(hourly)];
  assert.equal((await ours.consume("api", 2)).remainingPoints, 1);
  assert.deepEqual([await admits(theirs, 1), await admits(ours, 1)], [true, false]);
  await ours.reward("api", 3);
  assert.equal((await theirs.penalty("api", 1)).consumedPoints, 2);
  await ours.block("api", 2 * HOUR);
  assert((await theirs.get("api")).msBeforeNext > HOUR * 1000);
  assert(await ours.delete("api"));
  assert(await admits(theirs, 3));

  const brief = await limiter({ points: 1, duration: 1, keyPrefix: "brief" });
  assert(await admits(brief, 1));
  await until(() => admits(brief, 1));
}

async function bottleneck() {
  const connect = () => {
    const connection = new Bottleneck.IORedisConnection({ Redis, clientOptions: { host, port } });
    connection.on("error", assert.ifError);
    return connection;
  };
  const limiter = async (options) => {
    const made = new Bottleneck({ connection: connect(), heartbeatInterval: 50, ...options });
    made.on("error", assert.ifError);
    await made.ready();
    return made;
  };

  const shared = { id: "api", maxConcurrent: 2, reservoir: 12 };
  const pair = [await limiter(shared), await limiter(shared)];
  let [running, most, started] = [0, 0, 0];
  const job = async () => {
    most = Math.max(most, ++running);
    started++;
    await until(() => most >= 2);
    await sleep(5);
    running--;
  };
  const jobs = Array.from({ length: 14 }, (_, n) => pair[n % 2].schedule(job));
  await until(async () => (await pair[0].done()) === 12);
  assert.deepEqual([started, await pair[1].currentReservoir()], [12, 0]);
  await pair[1].incrementReservoir(2);
  await Promise.all(jobs);
  assert.equal(most, 2);

  // A job that never ends gives up its place when it expires.
  await pair[0].updateSettings({ maxConcurrent: 1, reservoir: null });
  const stuck = pair[0].schedule({ expiration: 100 }, () => new Promise(() => {}));
  await assert.rejects(stuck, Bottleneck.BottleneckError);
  assert.equal(await pair[1].schedule(async () => "ran"), "ran");

  const group = new Bottleneck.Group({ id: "users", connection: connect(), maxConcurrent: 1 });
  await group.key("ann").schedule(async () => {});
  assert.deepEqual(await group.clusterKeys(), ["ann"]);
  assert(await group.deleteKey("ann"));
  assert.deepEqual(await group.clusterKeys(), []);
}

const STORIES = {
  "rate-limiter-flexible/ioredis": () => flexible(() => ({ storeClient: new Redis(port, host) })),
  "rate-limiter-flexible/node-redis": () =>
    flexible(async () => ({
      storeClient: await createClient({ socket: { host, port } }).connect(),
      useRedisPackage: true,
    })),
  bottleneck,
};

STORIES[name]().then(() => {
  console.log("done");
  process.exit(0);
});
