// Gets a grant whose deadline we know, or fails and leaves nothing held.

import type { Claim } from "./claim.js";
import { now } from "./clock.js";
import type { Reply } from "./connection.js";
import { MaxHoldError, NotAcquiredError, SessionEndedError, UnavailableError } from "./errors.js";
import { giveBack } from "./release.js";
import { decode, type LockInfo } from "./reports.js";
import type { Retry, Transport } from "./transport.js";
import { LONGEST_BLOCK, Wait } from "./wait.js";

/** The part of the TTL that is left for clock drift, for late timers and for stopping work. */
export const MARGIN = 0.1;

export interface Grant {
  token: bigint;
  /** By our clock, the server keeps the lease at least until then. */
  expiry: number;
}

/** One run of requests for a claim, all with the same owner. */
export class Acquisition {
  readonly #transport: Transport;
  readonly #claim: Claim;
  readonly #signal: AbortSignal;
  readonly #wait: Wait;
  readonly #giveUpAt: number;
  readonly #began = now();
  #timeout: number;
  #tries = 0;
  #isQueueing = false;
  /** The server may hold or queue something for us that no reply has ruled out. */
  #isInDoubt = false;

  constructor(transport: Transport, claim: Claim, signal: AbortSignal) {
    this.#transport = transport;
    this.#claim = claim;
    this.#signal = signal;
    this.#wait = new Wait(transport, signal);
    this.#giveUpAt = now() + claim.wait;
    this.#timeout = transport.timeoutFor(claim.ttl);
  }

  /** A turn at a rate limit is over at once, so its deadline does not matter. */
  takeTurn(): Promise<bigint> {
    this.#timeout = this.#transport.timeout;
    return this.#orGiveBack(() => this.#token());
  }

  takeLease(): Promise<Grant> {
    return this.#orGiveBack(async () => {
      for (;;) {
        const token = await this.#token();
        const expiry = await this.#expiry(token);
        this.#requireSession();
        if (now() < expiry - MARGIN * this.#claim.ttl) return { token, expiry };
        // We were paused or cut off, and heard of the grant too late to use it.
        await this.#transport.call(this.#claim.release(token), this.#retry());
        if (now() >= this.#giveUpAt) {
          throw new NotAcquiredError(`${this.#claim} was granted, but too late to be used`);
        }
      }
    });
  }

  async #orGiveBack<T>(work: () => Promise<T>): Promise<T> {
    try {
      const result = await work().finally(() => this.#wait.end());
      this.#signal.throwIfAborted();
      return result;
    } catch (error) {
      if (this.#isInDoubt) {
        // A request that is still on its way, or still queued, can be granted after a release.
        const repeatFor = LONGEST_BLOCK + this.#transport.timeout;
        await giveBack(this.#transport, this.#claim, { until: 0, repeatFor });
      }
      throw error;
    }
  }

  async #token(): Promise<bigint> {
    for (;;) {
      const reply = await this.#transport.retry((timeout) => this.#ask(timeout), this.#retry());
      if (reply) {
        this.#isInDoubt = true;
        return BigInt(reply as string);
      }
      if (reply === undefined) continue;
      // The server cuts a wait short only if it is for more than the whole stock.
      if (now() >= this.#giveUpAt || this.#wait.wasCutShort) {
        throw new NotAcquiredError(`${this.#claim} is not available`);
      }
      this.#isQueueing = true;
    }
  }

  /** The first request does not wait, so a name that is free costs no connection. */
  async #ask(timeout: number): Promise<Reply | undefined> {
    this.#requireSession();
    this.#tries++;
    const { acquire } = this.#claim;
    try {
      const reply = await (this.#isQueueing
        ? this.#wait.slice(acquire, this.#giveUpAt, timeout)
        : this.#transport.requests.send(acquire, timeout));
      if (reply === undefined) this.#isInDoubt = true;
      return reply;
    } catch (error) {
      const mayHaveRun = error instanceof UnavailableError && error.mayHaveRun;
      this.#isInDoubt ||= mayHaveRun || this.#isQueueing;
      throw error;
    }
  }

  /** After a wait or a repeat we cannot know when the TTL began, so we renew once. */
  async #expiry(token: bigint): Promise<number> {
    const { requests } = this.#transport;
    const claim = this.#claim;
    const earliest = this.#began + claim.ttl;
    if (this.#tries === 1 && now() < earliest - claim.ttl / 2) return earliest;
    return this.#transport.retry(async (timeout) => {
      const sent = now();
      try {
        return (await requests.send(claim.renew(token), timeout)) ? sent + claim.ttl : -Infinity;
      } catch (error) {
        if (!(error instanceof MaxHoldError)) throw error;
      }
      // It is held until its last deadline, which only the server knows.
      const checks = await Promise.all(claim.checks(token).map((it) => requests.send(it, timeout)));
      if (checks.includes(null)) return -Infinity;
      const checked = sent + Math.min(...checks.map((check) => Number(check![1])));
      if (!claim.session) return checked;
      // Of a tied lease that may be the session's deadline, which will move. Its age tells more.
      return Math.max(checked, (await this.#grantTime(token, timeout)) + claim.ttl);
    }, this.#retry());
  }

  async #grantTime(token: bigint, timeout: number): Promise<number> {
    const sent = now();
    const info = await this.#transport.requests.send(["LOCK.INFO", this.#claim.keys[0]!], timeout);
    const holder = decode<LockInfo>(info).holders.find((it) => it.token === token);
    return holder ? sent - holder.ageMs - 1 : this.#began;
  }

  #retry(): Retry {
    return {
      timeout: this.#timeout,
      until: Math.max(this.#giveUpAt, now() + this.#transport.retryFor),
      signal: this.#signal,
    };
  }

  #requireSession(): void {
    if (this.#claim.session?.held === false) throw new SessionEndedError("that session has ended");
  }
}
