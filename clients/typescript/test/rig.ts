// Servers, stand-ins and a clock for the tests. All end with the test that made them.

import assert from "node:assert/strict";
import { spawn } from "node:child_process";
import { once } from "node:events";
import { mkdtempSync, rmSync } from "node:fs";
import net from "node:net";
import os from "node:os";
import { createInterface } from "node:readline";
import type { TestContext } from "node:test";
import { setTimeout as sleep } from "node:timers/promises";
import { Redis } from "ioredis";
import { Client, type ClientOptions } from "../src/index.ts";

export const LONG = 600_000;

const cleanups = new WeakMap<TestContext, (() => unknown)[]>();

/** The last to be registered runs first, so clients close before their servers. */
export function defer(t: TestContext, cleanup: () => unknown) {
  if (!cleanups.has(t)) {
    cleanups.set(t, []);
    t.after(async () => {
      for (const each of cleanups.get(t)!.reverse()) await each();
    });
  }
  cleanups.get(t)!.push(cleanup);
}

export function tempDir(t: TestContext) {
  const dir = mkdtempSync(`${os.tmpdir()}/leasehold-`);
  defer(t, () => rmSync(dir, { recursive: true }));
  return dir;
}

export async function startServer(t: TestContext, ...flags: string[]) {
  const program = process.env.LEASEHOLD_BIN;
  assert(program, "LEASEHOLD_BIN must name the server");
  const usual = ["--port", "0", "--durability", "memory", "--dir", tempDir(t)];
  const child = spawn(program, [...usual, ...flags], { stdio: ["ignore", "ignore", "pipe"] });
  defer(t, () => child.kill("SIGKILL"));
  for await (const line of createInterface({ input: child.stderr })) {
    const port = Number(/Leasehold \S+ is listening on 127.0.0.1:(\d+)/.exec(line)?.[1]);
    if (port) {
      child.stderr.resume();
      return { port, url: `redis://127.0.0.1:${port}`, child };
    }
  }
  assert.fail("the server did not start");
}

export function connect(t: TestContext, ...args: ConstructorParameters<typeof Client>) {
  const client = new Client(...args);
  defer(t, () => client.close());
  return client;
}

export function connectRedis(t: TestContext, options: object) {
  const redis = new Redis({ host: "127.0.0.1", ...options });
  defer(t, () => redis.disconnect());
  return redis;
}

/** A server, a client, and a plain connection to look with. */
export async function setUp(t: TestContext, options?: ClientOptions) {
  const server = await startServer(t);
  const redis = connectRedis(t, { port: server.port });
  return { ...server, redis, client: connect(t, server.url, options) };
}

export async function listen(t: TestContext, serve: (socket: net.Socket) => void) {
  const server = net.createServer((socket) => {
    defer(t, () => socket.destroy());
    serve(socket.on("error", () => {}));
  });
  defer(t, () => void server.close());
  await once(server.listen(0, "127.0.0.1"), "listening");
  const { port } = server.address() as net.AddressInfo;
  return { port, url: `redis://127.0.0.1:${port}` };
}

/** Answers each command with the raw reply that it is given, or hangs up for null. */
export function standIn(t: TestContext, answer: (words: string[]) => string | null) {
  return listen(t, (socket) => {
    socket.on("data", (data) => {
      for (const command of String(data).split(/\*\d+\r\n/).slice(1)) {
        const reply = answer(command.split("\r\n").filter((_, index) => index % 2 === 1));
        if (reply === null) socket.destroy();
        else socket.write(`${reply}\r\n`);
      }
    });
  });
}

/** Passes all on to a server, but for the requests that `answer` has a raw reply to. */
export function intercept(t: TestContext, port: number, answer: (request: string) => unknown) {
  return listen(t, (socket) => {
    const upstream = net.connect(port, "127.0.0.1").on("error", () => {});
    upstream.pipe(socket).on("close", () => upstream.destroy());
    socket.on("data", async (data) => {
      const reply = await answer(String(data));
      if (typeof reply === "string") socket.write(`${reply}\r\n`);
      else upstream.write(data);
    });
  });
}

export async function until(condition: () => unknown) {
  for (let tries = 0; !(await condition()); tries++) {
    assert(tries < 2000, `gave up on ${condition}`);
    await sleep(10);
  }
}

const realUptime = os.uptime;
let slept = 0;
os.uptime = () => realUptime() + slept / 1000;

/** As a suspend of this machine does, it moves the uptime and neither timers nor the server. */
export function suspend(ms: number) {
  slept += ms;
}
