// Connects with each Node client, takes a lock named after it, and prints what SET answered.
// Usage: node_clients.cjs URL
const [url] = process.argv.slice(2);

async function ioredis(module) {
  const Redis = require(module);
  const client = new Redis(url, { connectionName: module, retryStrategy: null });
  const reply = await client.set(module, "owner", "PX", 600000, "NX");
  await client.quit();
  return reply;
}

async function nodeRedis(module) {
  const options = { url, name: module, socket: { reconnectStrategy: false } };
  const client = await require(module).createClient(options).connect();
  const reply = await client.set(module, "owner", { PX: 600000, NX: true });
  await client.quit();
  return reply;
}

async function main() {
  for (const module of ["ioredis5", "ioredis"]) console.log(module, await ioredis(module));
  for (const module of ["redis4", "redis5", "redis"]) console.log(module, await nodeRedis(module));
}

main();
