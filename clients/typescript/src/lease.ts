// What a holder is handed.

import { now } from "./clock.js";
import { ignore, LeaseLostError, MaxHoldError, UnavailableError } from "./errors.js";
import type { Holding } from "./holding.js";
import * as validate from "./validate.js";

/** The server keeps the receipt of a sale for 60 seconds. */
const RECEIPT_LASTS = 50_000;

/** One holding of a lock, a semaphore or a leadership. It renews itself until it is released. */
export class Lease implements AsyncDisposable {
  /** The first, if there are several. */
  readonly name: string;
  readonly names: readonly string[];
  readonly owner: string;
  /** Above that of every earlier grant. Send it with each write, for the resource to compare. */
  readonly token: bigint;
  readonly #holding: Holding;

  /** @internal */
  constructor(holding: Holding) {
    this.name = holding.claim.names[0]!;
    this.names = holding.claim.names;
    this.owner = holding.claim.owner.id;
    this.token = holding.token;
    this.#holding = holding;
  }

  /** @internal */
  get holding(): Holding {
    return this.#holding;
  }

  /** Aborted with a LeaseLostError when the lease is lost, and never after a release. */
  get signal(): AbortSignal {
    this.#holding.isHeld();
    return this.#holding.signal;
  }

  /** By the local clock. It asks nobody. */
  get held(): boolean {
    return this.#holding.isHeld();
  }

  /** Asks the server too. */
  check(): Promise<boolean> {
    return this.#holding.check();
  }

  /** Gives false if the lease had been lost. It never fails: an unreleased lease lapses. */
  release(): Promise<boolean> {
    return this.#holding.release();
  }

  async [Symbol.asyncDispose](): Promise<void> {
    await this.release();
  }
}

/** A lease that others can be tied to. One renewal keeps them all, and they are lost with it. */
export class Session extends Lease {
  /** Keeps the type checker from taking any lease for a session. */
  declare private readonly isSession: true;
}

/** Units of a stock, set aside for `ttl`. It does not renew itself. */
export class Reservation extends Lease {
  #units: number;
  #sale?: Promise<bigint>;
  /** When we first sent a commit whose outcome is not known. */
  #inDoubtSince?: number;

  /** @internal */
  constructor(holding: Holding, units: number) {
    super(holding);
    this.#units = units;
  }

  /** How many a commit sells: those of the last resize that succeeded, or else of the request. */
  get units(): number {
    return this.#units;
  }

  /** Changes the number of units, and starts the TTL again unless a cap forbids that. */
  async resize(units: number): Promise<void> {
    validate.integer("units", units);
    const { holding } = this;
    const { claim, transport } = holding;
    const renew = async (ttl: number): Promise<void> => {
      const sent = now();
      const reply = await transport.call(claim.renew(this.token, ttl, units), holding.retry());
      if (reply === null) holding.lose("the server no longer has it");
      else holding.extendTo(sent + ttl);
    };
    try {
      await renew(claim.ttl).catch((error: unknown) => {
        if (error instanceof MaxHoldError) return renew(1);
        throw error;
      });
    } catch (error) {
      if (this.held) throw error;
    }
    if (!this.held) throw this.signal.reason ?? this.#endedError();
    this.#units = units;
  }

  /**
   * Takes `units` off the stock for good, and gives the token. After an UnavailableError with
   * `mayHaveRun`, nobody here knows if it did. Any other error means that nothing was sold.
   */
  commit(): Promise<bigint> {
    return (this.#sale ??= this.holding.finishBeforeClose(this.#sell()).catch((error: unknown) => {
      this.#sale = undefined;
      throw error;
    }));
  }

  /** Lets a commit that is under way finish first. After a sale nothing was lost. */
  override async release(): Promise<boolean> {
    if (this.#sale && (await this.#sale.catch(ignore))) return true;
    return super.release();
  }

  /** The server decides, whatever our clock says: a sale is safe whenever it accepts one. */
  async #sell(): Promise<bigint> {
    const { claim, transport } = this.holding;
    this.holding.end();
    const until = (this.#inDoubtSince ?? now()) + RECEIPT_LASTS;
    const send = async (timeout: number): Promise<unknown> => {
      const sent = now();
      try {
        return await transport.requests.send(claim.commit(this.token, this.#units), timeout);
      } catch (error) {
        if (error instanceof UnavailableError && error.mayHaveRun) this.#inDoubtSince ??= sent;
        throw error;
      }
    };
    try {
      if ((await transport.retry(send, { until })) !== null) return this.token;
    } catch (error) {
      if (this.#inDoubtSince === undefined) throw error;
      throw this.#unknownError((error as Error).message);
    }
    if (now() < (this.#inDoubtSince ?? Infinity) + RECEIPT_LASTS) throw this.#endedError();
    throw this.#unknownError("its receipt would be gone by now");
  }

  #unknownError(why: string): UnavailableError {
    return new UnavailableError(`reservation ${this.token} may have been sold: ${why}`, true);
  }

  #endedError(): LeaseLostError {
    return new LeaseLostError(`the reservation on ${this.name} has ended`);
  }
}
