// Chooses a member, replaces connections that fail, and repeats requests that got no answer.

import { now, sleep } from "./clock.js";
import { type Command, Connection, type Reply } from "./connection.js";
import { DEFAULT_TIMEOUT, type Endpoint, endpointsOf, type Target } from "./endpoints.js";
import { ClientClosedError, UnavailableError } from "./errors.js";
import type { ClientOptions } from "./options.js";
import * as validate from "./validate.js";

/** Between two rounds of the members. */
export const RETRY_PAUSE = 100;
const SHORTEST_TIMEOUT = 100;

export interface Retry {
  /** Of the first tries. It doubles while no member is that quick. */
  timeout?: number;
  /** Once every member has been tried, no try begins after this time. */
  until?: number;
  signal?: AbortSignal;
  /** Give up when a try may have run. */
  atMostOnce?: boolean;
}

export class Transport {
  readonly db: number;
  readonly keyPrefix: string;
  readonly timeout: number;
  readonly retryFor: number;
  /** For requests that do not block. */
  readonly requests = new Link(this);
  /** Renewals go apart, where no report and no request for a lease can be ahead of them. */
  readonly #renewals = new Link(this);
  readonly #endpoints: Endpoint[];
  readonly #connections = new Set<Connection>();
  #preferred = 0;
  #freeWaits: number;
  #isClosed = false;

  constructor(target: Target, options: ClientOptions) {
    const endpoints = endpointsOf(target, options);
    this.#endpoints = endpoints;
    this.db = endpoints[0].db;
    this.keyPrefix = endpoints[0].keyPrefix;
    this.timeout = validate.duration("timeout", options.timeout ?? DEFAULT_TIMEOUT);
    this.retryFor = validate.patience("retryFor", options.retryFor ?? 5000);
    this.#freeWaits = validate.integer("maxWaits", options.maxWaits ?? 256, 0);
  }

  get isClosed(): boolean {
    return this.#isClosed;
  }

  /** Leaves time to try other members before a lease with this TTL ends. */
  timeoutFor(ttl: number): number {
    return Math.min(Math.max(ttl / 5, SHORTEST_TIMEOUT), this.timeout);
  }

  call(command: Command, retry?: Retry): Promise<Reply> {
    return this.retry((timeout) => this.requests.send(command, timeout), retry);
  }

  async retry<T>(attempt: (timeout: number) => Promise<T>, retry: Retry = {}): Promise<T> {
    const { until = now() + this.retryFor, signal, atMostOnce } = retry;
    let { timeout = this.timeout } = retry;
    let mayHaveRun = false;
    let wasSlow = false;
    for (let tries = 1; ; tries++) {
      signal?.throwIfAborted();
      const began = now();
      try {
        return await attempt(timeout);
      } catch (error) {
        signal?.throwIfAborted();
        if (!(error instanceof UnavailableError)) throw error;
        mayHaveRun ||= error.mayHaveRun;
        const isOver = tries >= this.#endpoints.length && now() >= until;
        if (isOver || (atMostOnce && mayHaveRun) || this.#isClosed) {
          throw new UnavailableError(error.message, mayHaveRun);
        }
      }
      wasSlow ||= now() - began >= timeout;
      if (tries % this.#endpoints.length === 0) {
        if (wasSlow) timeout = Math.min(2 * timeout, this.timeout);
        wasSlow = false;
        await sleep(RETRY_PAUSE, signal);
      }
    }
  }

  /** At a limit on connections, the one for renewals may be impossible to open. */
  async sendRenewal(command: Command, timeout: number): Promise<Reply> {
    const began = now();
    try {
      return await this.#renewals.send(command, timeout);
    } catch (error) {
      const left = began + timeout - now();
      const wasTurnedAway = error instanceof UnavailableError && left > timeout / 2;
      if (!wasTurnedAway || !this.requests.isOpen) throw error;
      return this.requests.send(command, left);
    }
  }

  /** Opens a connection to the preferred member. Call `passOver` if that member fails you. */
  connect(): { connection: Connection; passOver: () => void } {
    if (this.#isClosed) throw new ClientClosedError();
    const index = this.#preferred;
    const connection = new Connection(this.#endpoints[index]!);
    this.#connections.add(connection);
    void connection.closed.then(() => this.#connections.delete(connection));
    const passOver = (): void => {
      if (this.#preferred === index) this.#preferred = (index + 1) % this.#endpoints.length;
    };
    return { connection, passOver };
  }

  /** Whether one more wait may have connections of its own. If so, call `endWait` after it. */
  beginWait(): boolean {
    if (this.#freeWaits === 0) return false;
    this.#freeWaits--;
    return true;
  }

  endWait(): void {
    this.#freeWaits++;
  }

  close(): void {
    this.#isClosed = true;
    for (const connection of this.#connections) connection.close();
  }
}

/** A connection that is opened on first use, and again on the next member after a failure. */
export class Link {
  readonly #transport: Transport;
  #current?: ReturnType<Transport["connect"]>;

  constructor(transport: Transport) {
    this.#transport = transport;
  }

  get isOpen(): boolean {
    return this.#current?.connection.isOpen ?? false;
  }

  async send(command: Command, timeout: number, blocksFor = 0): Promise<Reply> {
    if (!this.#current?.connection.isOpen) this.#current = this.#transport.connect();
    const current = this.#current;
    try {
      return await current.connection.send(command, timeout, blocksFor);
    } catch (error) {
      if (!current.connection.isOpen && current === this.#current) current.passOver();
      throw error;
    }
  }

  /** Waits up to `timeout` for the server to have seen it. */
  async hangUp(timeout = 0): Promise<void> {
    const connection = this.#current?.connection;
    this.#current = undefined;
    if (timeout > 0) await connection?.hangUp(timeout);
    else connection?.close();
  }
}
