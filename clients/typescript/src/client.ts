import type { Redis } from "ioredis";
import { Acquisition } from "./acquire.js";
import { Claim, type Kind, listOf, Owner, type Terms } from "./claim.js";
import type { Command, Reply } from "./connection.js";
import { follow, type Leader } from "./election.js";
import { ClientClosedError } from "./errors.js";
import { type Context, Holding } from "./holding.js";
import { Lease, Reservation, Session } from "./lease.js";
import { Notices } from "./notices.js";
import type * as options from "./options.js";
import * as reports from "./reports.js";
import { runReentrant, Scope } from "./scope.js";
import { Transport } from "./transport.js";
import * as validate from "./validate.js";

type Names = string | readonly string[];

/** Takes leases on one server, or on one replicated group. All times are in milliseconds. */
export class Client implements AsyncDisposable {
  readonly #transport: Transport;
  readonly #context: Context;
  /** Each wait under way, and the promise that it has left nothing behind. */
  readonly #waits = new Map<AbortController, Promise<unknown> | undefined>();
  #closing?: Promise<void>;

  /**
   * Takes a URL, a group's URLs in an array or with commas between, or an ioredis client, whose
   * settings are copied and whose connection is left alone. It connects on first use.
   */
  constructor(target: string | readonly string[] | Redis, settings: options.ClientOptions = {}) {
    const transport = new Transport(target, settings);
    this.#transport = transport;
    const notices = new Notices(transport);
    this.#context = { transport, notices, holdings: new Set(), endings: new Set() };
  }

  /** Takes one name, or several at one instant. */
  async lock(names: Names, settings: options.LockOptions = {}): Promise<Lease> {
    if ((settings as options.WithLockOptions).reentrant) {
      throw new TypeError("only withLock can be reentrant, because its body marks the holder");
    }
    return new Lease(await this.#hold(names, { ...settings, kind: lockKind(settings) }));
  }

  /** Takes the lock, runs the body and releases. Throws LeaseLostError if it was lost meanwhile. */
  async withLock<T>(
    names: Names,
    { reentrant, ...settings }: options.WithLockOptions,
    body: (lease: Lease) => T | PromiseLike<T>,
  ): Promise<T> {
    if (typeof body !== "function") throw new TypeError("withLock takes names, options and a body");
    const acquire = (): Promise<Lease> => this.lock(names, settings);
    if (!reentrant) return new Scope(await acquire()).run(body);
    settings.signal?.throwIfAborted();
    const lock = JSON.stringify([listOf(names).sort(), lockKind(settings).join()]);
    return runReentrant(this, lock, acquire, body);
  }

  /** Takes `units` of the `limit` that all holders share. */
  async semaphore(name: string, settings: options.SemaphoreOptions): Promise<Lease> {
    const limit = validate.integer("limit", settings.limit);
    const units = validate.integer("units", settings.units ?? 1);
    if (units > limit) throw new RangeError("units must not be above limit");
    const kind = ["LIMIT", limit, "UNITS", units];
    return new Lease(await this.#hold([name], { ...settings, kind }));
  }

  /** Takes a turn. There is nothing to release: its place comes free after `per`. */
  async rateLimit(name: string, settings: options.RateLimitOptions): Promise<void> {
    const kind = ["LIMIT", validate.integer("limit", settings.limit)];
    const terms = { kind, ttl: validate.duration("per", settings.per), wait: settings.wait };
    const claim = new Claim([name], this.#transport.keyPrefix, terms);
    await this.#acquire(claim, settings.signal, (acquisition) => acquisition.takeTurn());
  }

  /** Null if the name has no stock. */
  async stock(name: string): Promise<reports.Stock | null> {
    const reply = await this.#call(["LOCK.STOCK", this.#key(name)]);
    return reply === null ? null : reports.decodeStock(reply as Reply[]);
  }

  /** Is never sent twice, because a sale in between would be undone. */
  async setStock(name: string, stock: number): Promise<reports.Stock> {
    return this.#changeStock(name, "SET", validate.integer("stock", stock, 0));
  }

  /** Is never sent twice. The units may be negative. */
  async addStock(name: string, units: number): Promise<reports.Stock> {
    return this.#changeStock(name, "ADD", validate.integer("units", units, -Infinity));
  }

  async reserve(name: string, settings: options.ReserveOptions = {}): Promise<Reservation> {
    const units = validate.integer("units", settings.units ?? 1);
    const terms = { ...settings, kind: ["UNITS", units], renews: false };
    return new Reservation(await this.#hold([name], terms), units);
  }

  async session({ name, ttl, maxHold, signal }: options.SessionOptions = {}): Promise<Session> {
    const owner = new Owner();
    const terms = { ttl, maxHold, signal, owner };
    return new Session(await this.#hold([name ?? `session:${owner.id}`], terms));
  }

  /** Stands for election. The lease is the leadership, and its token numbers the term. */
  async campaign(name: string, settings: options.CampaignOptions = {}): Promise<Lease> {
    if (settings.alongside) throw new TypeError("a candidate has an owner of its own");
    return new Lease(await this.#hold([name], { ...settings, owner: new Owner(settings.value) }));
  }

  /** Yields the leader, or null for none, and then each change. It ends when the client closes. */
  async *observe(
    name: string,
    { signal }: { signal?: AbortSignal } = {},
  ): AsyncGenerator<Leader | null, void> {
    const { controller, finish } = this.#beginWait(signal);
    try {
      yield* follow(this.#transport, this.#key(name), controller.signal);
    } catch (error) {
      if (!(error instanceof ClientClosedError)) throw error;
    } finally {
      finish();
    }
  }

  /** A name's holders and waiters. */
  async info(name: string): Promise<reports.LockInfo> {
    return reports.decode(await this.#call(["LOCK.INFO", this.#key(name)]));
  }

  /** The names of this database, a page at a time as SCAN finds them. */
  async *list(filter: options.ListOptions = {}): AsyncGenerator<reports.Summary, void> {
    const words = given({ MATCH: filter.match, OWNER: filter.owner, ADDRESS: filter.address });
    let cursor = "0";
    do {
      const reply = await this.#call(["LOCK.LIST", cursor, "COUNT", 500, ...words]);
      const [next, page] = reply as [string, Reply];
      yield* reports.decodeAll<reports.Summary>(page);
      cursor = next;
    } while (cursor !== "0");
  }

  /** The names whose holder keeps somebody out, longest first. */
  async blocked({ match, count }: options.ReportOptions = {}): Promise<reports.BlockedName[]> {
    return this.#report(["LOCK.BLOCKED", ...given({ MATCH: match, COUNT: count })]);
  }

  /** The cycles of owners that wait for one another. */
  async deadlocks({ count }: { count?: number } = {}): Promise<reports.Deadlock[]> {
    return this.#report(["LOCK.DEADLOCKS", ...given({ COUNT: count })]);
  }

  /** The leases that expired or were broken, newest first. */
  async history({ only, match, count }: options.HistoryOptions = {}): Promise<reports.PastLease[]> {
    const words = given({ MATCH: match, COUNT: count });
    return this.#report(["LOCK.HISTORY", ...(only ? [only] : []), ...words]);
  }

  /** Ends the lease that has this token, whoever holds it. Gives false if none has. */
  async breakLease(name: string, token: bigint, reason?: string): Promise<boolean> {
    const words = given({ REASON: reason });
    return (await this.#call(["LOCK.BREAK", this.#key(name), token, ...words])) === "1";
  }

  /** Ends all waits. Leases that are still held are told that they are lost, and then released. */
  close(): Promise<void> {
    // The listeners of a loss must find the client closed, so they run a step later.
    return (this.#closing ??= Promise.resolve().then(() => this.#shutDown()));
  }

  [Symbol.asyncDispose](): Promise<void> {
    return this.close();
  }

  async #shutDown(): Promise<void> {
    for (const controller of this.#waits.keys()) controller.abort(new ClientClosedError());
    await Promise.allSettled(this.#waits.values());
    const holdings = [...this.#context.holdings];
    for (const holding of holdings) holding.lose("the client was closed");
    for (const holding of holdings) void holding.release();
    await Promise.allSettled(this.#context.endings);
    this.#transport.close();
  }

  #hold(names: Names, terms: Terms): Promise<Holding> {
    const claim = new Claim(names, this.#transport.keyPrefix, terms);
    return this.#acquire(claim, terms.signal, async (acquisition) => {
      return new Holding(this.#context, claim, await acquisition.takeLease());
    });
  }

  #acquire<T>(
    claim: Claim,
    signal: AbortSignal | undefined,
    take: (acquisition: Acquisition) => Promise<T>,
  ): Promise<T> {
    const { controller, finish } = this.#beginWait(signal);
    const outcome = take(new Acquisition(this.#transport, claim, controller.signal));
    this.#waits.set(controller, outcome);
    return outcome.finally(finish);
  }

  /** The controller is aborted by the caller's signal, and by `close`. */
  #beginWait(signal?: AbortSignal): { controller: AbortController; finish: () => void } {
    if (this.#closing) throw new ClientClosedError();
    signal?.throwIfAborted();
    const controller = new AbortController();
    const abort = (): void => controller.abort(signal?.reason);
    signal?.addEventListener("abort", abort);
    this.#waits.set(controller, undefined);
    const finish = (): void => {
      signal?.removeEventListener("abort", abort);
      this.#waits.delete(controller);
    };
    return { controller, finish };
  }

  async #changeStock(name: string, verb: string, units: number): Promise<reports.Stock> {
    const reply = await this.#call(["LOCK.STOCK", this.#key(name), verb, units], true);
    return reports.decodeStock(reply as Reply[]);
  }

  async #report<T>(command: Command): Promise<T[]> {
    return reports.decodeAll(await this.#call(command));
  }

  #call(command: Command, atMostOnce = false): Promise<Reply> {
    if (this.#closing) throw new ClientClosedError();
    return this.#transport.call(command, { atMostOnce });
  }

  #key(name: string): string {
    return this.#transport.keyPrefix + validate.text("a name", name);
  }
}

function lockKind({ shared, range }: options.LockOptions): Kind {
  return [...(shared ? ["SHARED"] : []), ...(range ? ["RANGE", ...validate.range(range)] : [])];
}

/** The words for those options that have a value. */
function given(values: Record<string, string | number | undefined>): (string | number)[] {
  return Object.entries(values).flatMap(([word, it]) => (it === undefined ? [] : [word, it]));
}
