// A lease that renews itself and says when it is lost. Times are in seconds.
//
// tsx lease.ts URL NAME TTL WAIT [MAX_HOLD]

import { randomUUID } from "node:crypto";
import { createInterface } from "node:readline";
import { setTimeout as sleep } from "node:timers/promises";
import { Redis, ReplyError } from "ioredis";

const TIMEOUT_MS = 2000;
const MARGIN = 0.1; // The part of the TTL that is left for clock drift and for stopping.

export type Outcome = "granted" | "refused" | "unknown";

export class NotAcquired extends Error {}

export function connect(url: string): Redis {
  const client = new Redis(url, { commandTimeout: TIMEOUT_MS, retryStrategy: () => 100 });
  return client.on("error", () => {}); // The calls that fail report it.
}

/** Throws again if the server refused the request. Otherwise nobody knows what became of it. */
function allowNoAnswer(error: unknown): void {
  if (error instanceof ReplyError && !/LOADING|CLUSTERDOWN/.test(String(error))) throw error;
}

/** One holding of a lock. Make a new Lease for the next. */
export class Lease {
  readonly owner = randomUUID();
  token = 0;
  private readonly ttlMs: number;
  private deadline = 0;
  private ended = false;
  private watchdog?: NodeJS.Timeout;

  constructor(
    private readonly client: Redis,
    readonly name: string,
    ttl: number,
    private readonly wait = 0,
    private readonly onLost: () => void = () => {},
    private readonly maxHold?: number,
  ) {
    this.ttlMs = Math.round(ttl * 1000);
  }

  /** After "unknown" the lease may be ours: call this again, or release(). */
  async acquire(): Promise<Outcome> {
    if (this.token || this.ended) throw new Error("this Lease has been used");
    try {
      const token = await this.waitForGrant();
      // It was granted at some time during the wait. A renewal gives a start that we know.
      if (token === null || !(await this.renew())) return "refused";
      this.token = Number(token);
    } catch (error) {
      allowNoAnswer(error);
      return "unknown";
    }
    void this.keepRenewing();
    return "granted";
  }

  /** By our own clock. It asks nobody. */
  get held(): boolean {
    return !this.ended && performance.now() < this.deadline;
  }

  /** Asks the server too, and so notices a broken lease at once. */
  async check(): Promise<boolean> {
    if (this.held && (await this.call("LOCK.CHECK")) === null) this.lose();
    return this.held;
  }

  async release(): Promise<void> {
    this.end();
    await this.call("LOCK.RELEASE").catch(allowNoAnswer); // Then it lapses.
  }

  /** Acquires, works and releases. */
  async hold<T>(work: (lease: Lease) => Promise<T>): Promise<T> {
    try {
      const outcome = await this.acquire();
      if (outcome !== "granted") throw new NotAcquired(outcome);
      return await work(this);
    } finally {
      if (this.token && !this.held) this.lose();
      await this.release();
    }
  }

  private call(verb: string, ...rest: number[]): Promise<unknown> {
    return this.client.call(verb, this.name, this.owner, ...rest);
  }

  /** Blocks on a connection of its own, which holds up no renewal and has no socket timeout. */
  private async waitForGrant(): Promise<unknown> {
    const waitMs = Math.round(this.wait * 1000);
    const options = { socketTimeout: undefined, commandTimeout: waitMs + TIMEOUT_MS };
    const own = this.client.duplicate(options).on("error", () => {});
    try {
      const cap = this.maxHold === undefined ? [] : ["MAXHOLD", Math.round(this.maxHold * 1000)];
      const words = [this.name, this.owner, this.ttlMs, "WAIT", waitMs, ...cap];
      return await own.call("LOCK.ACQUIRE", ...words);
    } finally {
      own.disconnect();
    }
  }

  /** How long the lease lasts after a renewal, or null if it has ended. */
  private async extend(): Promise<number | null> {
    try {
      return (await this.call("LOCK.RENEW", this.ttlMs)) === null ? null : this.ttlMs;
    } catch (error) {
      if (!(error instanceof Error && error.message.startsWith("MAXHOLD"))) throw error;
      // It is held until its last deadline. After a wait, only the server knows that.
      const held = (await this.call("LOCK.CHECK")) as [number, number] | null;
      return held && held[1];
    }
  }

  private async renew(): Promise<boolean> {
    const sent = performance.now();
    const leftMs = await this.extend();
    if (leftMs === null || this.ended) return false;
    this.deadline = sent + leftMs - this.ttlMs * MARGIN;
    clearTimeout(this.watchdog);
    this.watchdog = setTimeout(() => this.lose(), this.deadline - performance.now());
    return true;
  }

  private async keepRenewing(): Promise<void> {
    while (!this.ended) {
      await sleep(this.ttlMs / 5, undefined, { ref: false });
      // After a failure, the deadline decides when to give up.
      if (!this.held || !(await this.renew().catch(() => true))) this.lose();
    }
  }

  private lose(): void {
    if (this.ended) return;
    this.end();
    this.onLost();
  }

  private end(): void {
    this.ended = true;
    clearTimeout(this.watchdog);
  }
}

async function main([url, name, ttl, wait, maxHold]: string[]): Promise<void> {
  const cap = maxHold ? Number(maxHold) : undefined;
  const client = connect(url);
  const lease = new Lease(client, name, Number(ttl), Number(wait), () => console.log("lost"), cap);
  try {
    await lease.hold(async ({ token }) => {
      console.log(`granted ${token}`);
      // Enter checks the lease, and Ctrl-D releases it.
      const lines = createInterface({ input: process.stdin })[Symbol.asyncIterator]();
      while (!(await lines.next()).done) console.log((await lease.check()) ? "held" : "not held");
    });
  } catch (error) {
    if (!(error instanceof NotAcquired)) throw error;
    console.log(error.message);
  } finally {
    client.disconnect();
  }
}

if (require.main === module) void main(process.argv.slice(2));
