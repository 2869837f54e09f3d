// The life of one grant: its deadline, its renewals, and its end by loss or by release.

import { setMaxListeners } from "node:events";
import { type Grant, MARGIN } from "./acquire.js";
import type { Claim } from "./claim.js";
import { Alarm, now, sleep } from "./clock.js";
import type { Command, Reply } from "./connection.js";
import { ignore, LeaseLostError, MaxHoldError, PermissionError } from "./errors.js";
import type { Notices } from "./notices.js";
import { giveBack } from "./release.js";
import { runAsStranger } from "./scope.js";
import { type Retry, RETRY_PAUSE, type Transport } from "./transport.js";

/** The part of the TTL between two renewals. */
const RENEWAL_INTERVAL = 1 / 3;
/** A lease that is released sooner than this costs no subscription. */
const SUBSCRIBE_AFTER = 20;
const GONE = "the server no longer has it";

/** What the holdings of one client share. */
export interface Context {
  transport: Transport;
  notices: Notices;
  /** Those that have neither been lost nor released. */
  holdings: Set<Holding>;
  /** The releases and commits that have not been answered yet. */
  endings: Set<Promise<unknown>>;
}

export class Holding {
  readonly claim: Claim;
  readonly token: bigint;
  readonly transport: Transport;
  readonly #context: Context;
  readonly #lost = new AbortController();
  /** Aborted by a release too. */
  readonly #ended = new AbortController();
  /** If this is a session, the holdings that end with it. */
  readonly #tied = new Set<Holding>();
  readonly #subscription: Alarm;
  /** The keys whose notices we are not subscribed to. */
  readonly #unheard: Set<string>;
  #watchdog?: Alarm;
  #deadline = -Infinity;
  #whyOverdue: string;
  #renewalError?: unknown;
  #release?: Promise<boolean>;
  #unansweredHints = 0;
  #hasUncheckedHint = false;

  constructor(context: Context, claim: Claim, { token, expiry }: Grant) {
    this.claim = claim;
    this.token = token;
    this.transport = context.transport;
    this.#context = context;
    this.#unheard = new Set(claim.keys);
    this.#whyOverdue = claim.renews ? "it was not renewed in time" : "its time ran out";
    // A check of many names listens to it once for each.
    setMaxListeners(0, this.#ended.signal);
    context.holdings.add(this);
    if (claim.session) claim.session.holding.#tied.add(this);
    this.#subscription = new Alarm(now() + SUBSCRIBE_AFTER, () => this.#subscribe(), false);
    this.extendTo(expiry);
    if (claim.renews) void this.#keepRenewing(expiry - claim.ttl);
  }

  get signal(): AbortSignal {
    return this.#lost.signal;
  }

  /** Reads the clock, because no timer runs while the event loop is blocked. */
  isHeld(): boolean {
    if (this.#ended.signal.aborted) return false;
    if (this.claim.session?.held === false) this.lose("its session ended");
    else if (now() >= this.#deadline) this.lose(this.#whyOverdue, this.#renewalError);
    return !this.#ended.signal.aborted;
  }

  async check(): Promise<boolean> {
    if (!this.isHeld()) return false;
    const retry = this.retry();
    const ask = (commands: Command[]): Promise<Reply[]> =>
      Promise.all(commands.map((it) => this.transport.call(it, retry)));
    try {
      const replies = await ask(this.claim.checks(this.token)).catch((error: unknown) => {
        if (!(error instanceof PermissionError)) throw error;
        // A user that may not read can ask with a renewal that is too short to move anything.
        return ask([this.claim.renew(this.token, 1)]);
      });
      if (replies.includes(null)) this.lose(GONE);
    } catch (error) {
      if (this.isHeld()) throw error;
    }
    return this.isHeld();
  }

  /** For requests that are pointless once the lease has ended. */
  retry(until?: number): Retry {
    const timeout = this.transport.timeoutFor(this.claim.ttl);
    return { timeout, until, signal: this.#ended.signal };
  }

  extendTo(expiry: number): void {
    const deadline = expiry - MARGIN * this.claim.ttl;
    if (deadline <= this.#deadline || (this.#watchdog && !this.isHeld())) return;
    this.#deadline = deadline;
    this.#watchdog?.cancel();
    this.#watchdog = new Alarm(deadline, () => this.isHeld(), this.claim.renews);
  }

  /** The server is told nothing, so the holder has what is left of the margin to stop in. */
  lose(why: string, cause?: unknown): void {
    if (this.#ended.signal.aborted) return;
    this.end();
    const message = `the lease on ${this.claim} was lost: ${why}`;
    runAsStranger(() => this.#lost.abort(new LeaseLostError(message, cause ? { cause } : {})));
  }

  /** Gives false if the lease had been lost. */
  release(): Promise<boolean> {
    return (this.#release ??= this.#giveBack());
  }

  /** Stops all that is done for the lease here, with no word of a loss. */
  end(): void {
    if (this.#ended.signal.aborted) return;
    this.#ended.abort();
    this.#watchdog?.cancel();
    this.#subscription.cancel();
    for (const key of this.claim.keys) this.#context.notices.forget(key, this.token);
    this.#context.holdings.delete(this);
    if (this.claim.session) this.claim.session.holding.#tied.delete(this);
    for (const holding of this.#tied) holding.lose("its session ended");
  }

  finishBeforeClose<T>(ending: Promise<T>): Promise<T> {
    this.#context.endings.add(ending);
    return ending.finally(() => this.#context.endings.delete(ending));
  }

  async #giveBack(): Promise<boolean> {
    const wasHeld = this.isHeld();
    this.end();
    const until = wasHeld ? Math.min(this.#deadline, now() + this.transport.retryFor) : 0;
    const release = giveBack(this.transport, this.claim, { token: this.token, until });
    return (await this.finishBeforeClose(release)) && wasHeld;
  }

  async #keepRenewing(start: number): Promise<void> {
    const interval = this.claim.ttl * RENEWAL_INTERVAL;
    let due = start + interval;
    for (;;) {
      await sleep(due - now(), this.#ended.signal);
      if (!this.isHeld()) return;
      try {
        const sent = await this.transport.retry((it) => this.#renew(it), this.retry(Infinity));
        due = sent + interval;
        // A tied lease's own renewal is hours away, so a missed notice has to be made up for here.
        for (const tied of this.#tied) {
          if (tied.#unheard.size > 0 || tied.#hasUncheckedHint) void tied.#followHint();
        }
      } catch (error) {
        // After any refusal the lease is still held, until its last deadline.
        const isCapped = error instanceof MaxHoldError;
        if (isCapped) this.#whyOverdue = "it reached its cap on hold time";
        due = now() + (isCapped ? interval : Math.max(interval / 5, RETRY_PAUSE));
      }
    }
  }

  /** Gives the time at which it was sent. The server began the TTL no earlier. */
  async #renew(timeout: number): Promise<number> {
    const sent = now();
    try {
      const reply = await this.transport.sendRenewal(this.claim.renew(this.token), timeout);
      this.#renewalError = undefined;
      if (reply === null) this.lose(GONE);
      else this.extendTo(sent + this.claim.ttl);
      return sent;
    } catch (error) {
      this.#renewalError = error;
      throw error;
    }
  }

  #subscribe(): void {
    const { keys, onWanted } = this.claim;
    for (const key of keys) {
      this.#context.notices.listen(key, this.token, (event) => {
        if (event === "unsubscribed") return void this.#unheard.add(key);
        this.#unheard.delete(key);
        if (event !== "wanted") void this.#followHint();
        else if (onWanted) runAsStranger(() => queueMicrotask(onWanted));
      });
    }
  }

  /** Anyone who may write the name can publish a notice, so we ask. One check runs at a time. */
  async #followHint(): Promise<void> {
    if (this.#unansweredHints++ > 0) return;
    while (this.#unansweredHints > 0) {
      const hints = this.#unansweredHints;
      this.#hasUncheckedHint = true;
      await this.check().then(() => (this.#hasUncheckedHint = false), ignore);
      this.#unansweredHints -= hints;
    }
  }
}
