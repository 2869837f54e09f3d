// Node's clients, behind the steps that remote.py describes.
const { createInterface } = require("node:readline");

const [library, mode, ...ports] = process.argv.slice(2);
const nodes = ports.map((port) => ({ host: "127.0.0.1", port: Number(port) }));
const password = process.env.LOCK_PASSWORD || undefined;
const { RELEASE_SCRIPT } = process.env;
const TTL = 600;
const log = (error) => console.error(`${library}: ${error}`);

function ioredis() {
  const Redis = require("ioredis");
  const options = { password, commandTimeout: 2000 };
  const sentinel = { name: "leasehold", sentinels: nodes, sentinelPassword: password };
  const client = {
    plain: () => new Redis({ ...nodes[0], ...options }),
    sentinel: () => new Redis({ ...sentinel, failoverDetector: true, ...options }),
    cluster: () => new Redis.Cluster(nodes, { redisOptions: options }),
  }[mode]();
  client.on("error", log);
  client.defineCommand("release", { numberOfKeys: 1, lua: RELEASE_SCRIPT });
  return {
    take: (name) => client.set(name, "me", "EX", TTL, "NX"),
    release: (name) => client.release(name, "me"),
  };
}

async function nodeRedis() {
  const { createClient, createCluster, createSentinel } = require("redis");
  const client = {
    plain: () => createClient({ socket: nodes[0], password }),
    sentinel: () =>
      createSentinel({
        name: "leasehold",
        sentinelRootNodes: nodes,
        nodeClientOptions: { password },
        sentinelClientOptions: { password },
      }),
    cluster: () =>
      createCluster({
        rootNodes: nodes.map((socket) => ({ socket })),
        defaults: { password },
        topologyRefreshOnReconnectionAttemptStrategy: 200,
      }),
  }[mode]();
  await client.on("error", log).connect();
  return {
    take: (name) => client.set(name, "me", { EX: TTL, NX: true }),
    release: (name) => client.eval(RELEASE_SCRIPT, { keys: [name], arguments: ["me"] }),
  };
}

async function main() {
  const steps = await { ioredis, "node-redis": nodeRedis }[library]();
  for await (const line of createInterface({ input: process.stdin })) {
    const [step, name] = line.split(" ");
    console.log(await steps[step](name).then((done) => `${Boolean(done)}`, String));
  }
  process.exit();
}

main();
