// As python_worker.py, with ioredis. Arguments: the HOST:PORT of every sentinel.
const { randomUUID } = require("node:crypto");
const { setTimeout: sleep } = require("node:timers/promises");
const Redis = require("ioredis");

const TTL = 1;
const LIFETIME = 300;

// The same clock as Python's time.monotonic().
const now = () => Number(process.hrtime.bigint()) / 1e9;

const redis = new Redis({
  name: "leasehold",
  sentinels: process.argv.slice(2).map((address) => {
    const [host, port] = address.split(":");
    return { host, port: Number(port) };
  }),
  failoverDetector: true,
  connectTimeout: 1000,
  commandTimeout: 1000,
  socketTimeout: 1000,
  sentinelCommandTimeout: 500,
  retryStrategy: () => 50,
  sentinelRetryStrategy: () => 50,
});
redis.on("error", (error) => console.error(error.message));

async function hold() {
  const [owner, safeUntil] = [randomUUID(), now() + TTL];
  if (!(await redis.set("job", owner, "PX", TTL * 1000, "NX"))) return;
  const began = now();
  let lost = false;
  try {
    await sleep(30);
    lost = (await redis.get("job")) !== owner && now() < safeUntil;
  } finally {
    console.log(JSON.stringify({ began, ended: Math.min(now(), safeUntil), lost }));
  }
  await redis.call("DELIFEQ", "job", owner);
}

async function main() {
  for (const stop = now() + LIFETIME; now() < stop; await sleep(20)) {
    await hold().catch((error) => console.error(error.message));
  }
  redis.disconnect();
}

main();
