// A long job that one worker does at a time, and that stops when its lease is lost.
//
// tsx batch.ts URL TTL MAX_HOLD
//
// Times are in seconds. Each line of input is one item of work.

import { createInterface } from "node:readline";
import { Client, LeaseLostError } from "leasehold";

async function main(url: string, ttl: number, maxHold: number): Promise<void> {
  await using client = new Client(url);
  try {
    await client.withLock("batch", { ttl, wait: 60_000, maxHold }, async (lease) => {
      lease.signal.addEventListener("abort", () => console.log("lost"));
      console.log(`granted ${lease.token}`);
      for await (const item of createInterface({ input: process.stdin, signal: lease.signal })) {
        if (!lease.held) break;
        console.log(`did ${item}`);
      }
    });
  } catch (error) {
    if (!(error instanceof LeaseLostError)) throw error;
    console.error("stopped: another worker may have the lock");
    process.exitCode = 1;
  }
}

const [url, ttl, maxHold] = process.argv.slice(2);
void main(url, Number(ttl) * 1000, Number(maxHold) * 1000);
