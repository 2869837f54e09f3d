import assert from "node:assert/strict";
import { execFile } from "node:child_process";
import { once } from "node:events";
import { readFileSync, writeFileSync } from "node:fs";
import net from "node:net";
import { test } from "node:test";
import { inspect, promisify } from "node:util";
import { Cluster } from "ioredis";
import {
  AuthenticationError,
  Client,
  PermissionError,
  ServerError,
  UnavailableError,
} from "../src/index.ts";
import * as rig from "./rig.ts";

const { connect, connectRedis, LONG, setUp, startServer, until } = rig;
const run = promisify(execFile);

test("an application's client lends its login, database, name and prefix", async (t) => {
  const { port } = await startServer(t, "--password=sesame");
  const own = { port, password: "sesame", db: 1, keyPrefix: "app:", connectionName: "shop" };
  const redis = connectRedis(t, own);
  await redis.select(2);
  const client = connect(t, redis);
  const session = await client.session();
  const lease = await client.lock(["job", "other"], { session });
  assert.equal(await redis.get("other"), lease.owner);
  const { name, holders } = await client.info("job");
  assert.deepEqual([name, holders[0]!.clientName], ["app:job", "shop"]);
  await until(async () => (await redis.pubsub("CHANNELS", "__holder@2__:app:job:*")).length);
  await Promise.all([once(lease.signal, "abort"), redis.del("job")]);
  await client.close();
  assert.equal(await redis.ping(), "PONG");
});

test("its timeouts do not cut a wait, and its resending does not repeat an addition", async (t) => {
  const server = await setUp(t);
  let connections = 0;
  const { port } = await rig.listen(t, (socket) => {
    connections++;
    const upstream = net.connect(server.port, "127.0.0.1").on("error", () => {});
    let isAdding = false;
    socket.on("data", (data) => (isAdding ||= data.includes("ADD"))).pipe(upstream);
    upstream.on("data", (data) => (isAdding ? socket.destroy() : socket.write(data)));
  });
  const hasty = { port, lazyConnect: true, commandTimeout: 1, socketTimeout: 1 };
  const client = connect(t, connectRedis(t, hasty), { timeout: 20_000 });
  await server.redis.set("job", "rival", "PX", 500);
  await client.lock("job", { ttl: LONG, wait: LONG });
  assert(connections <= 3);
  await client.setStock("seats", 5);
  await assert.rejects(client.addStock("seats", 1), { name: "UnavailableError", mayHaveRun: true });
  assert.deepEqual(await client.stock("seats"), { stock: 6, available: 6 });
});

test("an application's client may go through Sentinel, past a frozen one", async (t) => {
  const server = await setUp(t);
  const sentinel = await rig.standIn(t, ([, question]) => {
    const port = String(server.port);
    const address = `*2\r\n$9\r\n127.0.0.1\r\n$${port.length}\r\n${port}`;
    return question === "get-master-addr-by-name" ? address : "*0";
  });
  const frozen = await rig.listen(t, (socket) => socket.resume());
  const sentinels = [frozen, sentinel].map(({ port }) => ({ host: "127.0.0.1", port }));
  const redis = connectRedis(t, { sentinels, name: "leasehold", lazyConnect: true });
  const lease = await connect(t, redis, { timeout: 500 }).lock("job");
  assert.equal(await server.redis.get("job"), lease.owner);
});

test("a database that cannot be selected is an error, and not database 0", async (t) => {
  const users = `${rig.tempDir(t)}/users`;
  writeFileSync(users, "user ann on >sesame ~* +@lock\nuser bob on >sesame ~* +@all\n");
  const { url } = await startServer(t, "--users-file", users);
  const as = (username: string, path: string) =>
    connect(t, url + path, { username, password: "sesame" });
  await assert.rejects(as("ann", "/1").lock("job"), PermissionError);
  await assert.rejects(as("bob", "/99999").lock("job"), ServerError);
  assert.equal((await as("ann", "").lock("job")).held, true);
});

test("no password shows in an error, a client or a lease", async (t) => {
  const { port } = await startServer(t, "--password=secret-right");
  const [good, bad] = ["right", "wrong"].map((it) =>
    connect(t, `redis://:secret-${it}@127.0.0.1:${port}`),
  );
  const error = await bad!.lock("job", { wait: Infinity }).catch((it) => it);
  assert(error instanceof AuthenticationError);
  const all = [error, good, await good!.lock("job")];
  assert.doesNotMatch(inspect(all, { depth: Infinity, showHidden: true }), /secret/);
});

test("a bad target is refused, and is not quoted", () => {
  const host = ":secret@127.0.0.1:1";
  const targets = [
    ...["", `http://${host}`, `redis://${host}/x`, `redis://${host}?db=1`, `redis://${host},`],
    ...[`redis://${host}/1,redis://${host}/2`, "redis://:secret%@127.0.0.1:1", [], undefined],
    new Cluster([{ host: "127.0.0.1", port: 1 }], { lazyConnect: true }),
  ];
  const isDiscreet = (error: unknown) =>
    error instanceof TypeError && !inspect(error).includes("secret");
  for (const target of targets) assert.throws(() => new Client(target as never), isDiscreet);
  assert.throws(() => new Client(`redis://${host}`, { tls: {} }), /rediss/);
});

test("TLS takes an authority and a client certificate, from options or a client", async (t) => {
  const dir = rig.tempDir(t);
  const make = (name: string, more: string) => {
    const key = `-newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -keyout ${name}.key`;
    const words = `req -x509 ${key} -subj /CN=${name} -out ${name}.pem ${more}`;
    return run("openssl", words.split(" "), { cwd: dir });
  };
  await make("ca", "-addext keyUsage=keyCertSign");
  const signed = "-CA ca.pem -CAkey ca.key -addext basicConstraints=CA:FALSE";
  await make("peer", `${signed} -addext subjectAltName=IP:127.0.0.1`);
  const [ca, cert, key] = ["ca.pem", "peer.pem", "peer.key"].map((file) => `${dir}/${file}`);
  const flags = [`--tls-client-ca=${ca}`, `--tls-cert=${cert}`, `--tls-key=${key}`];
  const { port } = await startServer(t, ...flags);
  const url = `rediss://127.0.0.1:${port}`;
  const tls = { ca: readFileSync(ca!), cert: readFileSync(cert!), key: readFileSync(key!) };
  assert.equal((await connect(t, url, { tls }).lock("a")).held, true);
  assert.equal((await connect(t, connectRedis(t, { port, tls })).lock("b")).held, true);
  await assert.rejects(connect(t, url).lock("c", { wait: LONG }), AuthenticationError);
  const anonymous = connect(t, url, { tls: { ca: tls.ca } });
  await assert.rejects(anonymous.lock("c", { wait: LONG }), AuthenticationError);
});

test("a Unix socket has a URL", async (t) => {
  const path = `${rig.tempDir(t)}/socket`;
  await startServer(t, "--unix-socket", path);
  assert.equal(await (await connect(t, `unix://${path}`).lock("job")).check(), true);
});

test("members that are silent or have no leader are passed over, with one owner", async (t) => {
  const { url } = await startServer(t);
  const owners: string[] = [];
  const silent = await rig.listen(t, (socket) => socket.resume());
  const leaderless = await rig.standIn(t, ([, , owner]) => {
    owners.push(owner!);
    return "-CLUSTERDOWN no leader";
  });
  const lease = await connect(t, [silent.url, leaderless.url, url], { timeout: 500 }).lock("job");
  assert.equal(owners[0], lease.owner);
  const stranded = connect(t, leaderless.url, { retryFor: 0 }).addStock("seats", 1);
  await assert.rejects(stranded, (it) => it instanceof UnavailableError && !it.mayHaveRun);
});

test("a lease is renewed while no further connection can be opened", async (t) => {
  const { port, redis } = await setUp(t);
  let connections = 0;
  let requests = "";
  const { url } = await rig.listen(t, (socket) => {
    if (++connections > 1) return void socket.destroy();
    const upstream = net.connect(port, "127.0.0.1").on("error", () => {});
    socket.on("data", (data) => (requests += data)).pipe(upstream).pipe(socket);
  });
  const client = connect(t, url, { timeout: 20_000, retryFor: 0 });
  const lease = await client.lock("job", { ttl: LONG });
  await redis.set("busy", "rival");
  await assert.rejects(client.lock("busy", { wait: 1000 }));
  rig.suspend(LONG / 2);
  await until(() => requests.includes("LOCK.RENEW"));
  assert.equal(await lease.check(), true);
});

test("a late release of a grant that could not be used does not end the next", async (t) => {
  const { port, redis } = await setUp(t);
  // A repeated request makes the client renew, and the answer makes it give the grant back.
  const replies = new Map([
    ["LOCK.ACQUIRE", "-LOADING not yet"],
    ["LOCK.RENEW", "$-1"],
  ]);
  let late: string[] | undefined;
  const { url } = await rig.intercept(t, port, (request) => {
    const words = request.split("\r\n").filter((_, index) => index > 0 && index % 2 === 0);
    if (words[0] === "LOCK.RELEASE" && !late) {
      late = words;
      return new Promise(() => {});
    }
    const reply = replies.get(words[0]!);
    replies.delete(words[0]!);
    return reply;
  });
  const lease = await connect(t, url).lock("job", { ttl: LONG, wait: LONG });
  assert.equal(await redis.call(late![0]!, late!.slice(1)), 0);
  assert.equal(await lease.check(), true);
});

test("a thousand leases that were asked for at once, with waits, share connections", async (t) => {
  const { client, redis } = await setUp(t, { timeout: 20_000 });
  const names = Array.from({ length: 1000 }, (_, index) => `job:${index}`);
  const leases = await Promise.all(names.map((it) => client.lock(it, { ttl: LONG, wait: LONG })));
  await until(async () => (await redis.pubsub("CHANNELS")).length === 1000);
  const opened = /total_connections_received:(\d+)/.exec(await redis.info("stats"))![1];
  assert.equal(opened, "3");
  await Promise.all(leases.map((lease) => lease.release()));
  await until(async () => (await redis.pubsub("CHANNELS")).length === 0);
});

test("an idle client lets the process exit, and a held lease does not", async (t) => {
  const { url, redis } = await setUp(t);
  const script = `
    const { Client } = require(${JSON.stringify(`${__dirname}/../src/index.ts`)});
    const client = new Client(${JSON.stringify(url)});
    (async () => {
      await client.setStock("seats", 1);
      await client.reserve("seats", { ttl: ${LONG} });
      await client.lock("seats:busy", { wait: 50 }).catch(() => {});
      const lease = await client.lock("job");
      lease.signal.onabort = () => console.log("lost");
    })();`;
  await redis.set("seats:busy", "rival");
  const exited = run(process.execPath, [...process.execArgv, "-e", script], { timeout: 60_000 });
  await until(async () => (await redis.pubsub("CHANNELS", "*:job:*")).length);
  await redis.del("job");
  assert.deepEqual({ ...(await exited) }, { stdout: "lost\n", stderr: "" });
});
