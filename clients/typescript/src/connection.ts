// One socket, from its login to its first failure. It never reconnects and never resends.

import type { Redis, RedisOptions } from "ioredis";
import { Alarm, now } from "./clock.js";
import type { Endpoint } from "./endpoints.js";
import { ignore, translate, UnavailableError } from "./errors.js";

export type Command = readonly [name: string, ...args: (string | number | bigint)[]];
/** Integers come as strings, so that none loses precision. */
export type Reply = string | null | Reply[];

/** These replace the options of an application's client too. Some exist only in ioredis 6. */
const BARE_SOCKET = {
  lazyConnect: true,
  retryStrategy: null,
  sentinelRetryStrategy: () => null,
  failoverDetector: false,
  reconnectOnError: null,
  autoResendUnfulfilledCommands: false,
  autoResubscribe: false,
  enableOfflineQueue: false,
  enableAutoPipelining: false,
  enableReadyCheck: false,
  disconnectTimeout: 0,
  commandTimeout: undefined,
  socketTimeout: undefined,
  stringNumbers: true,
  keyPrefix: "",
  readOnly: false,
  monitor: false,
  protocol: 2,
  replyMapping: "legacy",
  maintNotifications: "disabled",
  himportFieldsets: undefined,
  // We log in ourselves. After a failed SELECT ioredis carries on, in the wrong database.
  username: undefined,
  password: undefined,
  db: 0,
  connectionName: undefined,
  disableClientInfo: true,
} as RedisOptions;

export class Connection {
  /** Settles when the socket has closed or has been given up. */
  readonly closed: Promise<void>;
  readonly #redis: Redis;
  readonly #address: string;
  readonly #ready: Promise<void>;
  readonly #pending = new Set<(cause: Error) => void>();
  #failure?: Error;
  #markClosed = ignore;

  constructor(endpoint: Endpoint) {
    this.#address = endpoint.address;
    this.closed = new Promise((resolve) => (this.#markClosed = resolve));
    this.#redis = endpoint.create(BARE_SOCKET);
    this.#redis.on("error", (error: Error) => this.close(error));
    this.#redis.on("close", () => this.close());
    this.#ready = this.#logIn(endpoint).catch((error: Error) => this.close(error));
  }

  get isOpen(): boolean {
    return !this.#failure;
  }

  /** The server may take `blocksFor` on top of the timeout. A timeout closes the connection. */
  send(command: Command, timeout: number, blocksFor = 0): Promise<Reply> {
    return new Promise((resolve, reject) => {
      let wasSent = false;
      const finish = (): void => {
        alarm.cancel();
        this.#pending.delete(fail);
      };
      const fail = (cause: Error): void => {
        finish();
        const error = translate(cause, this.#address, wasSent);
        reject(error);
        if (error instanceof UnavailableError) this.close();
      };
      // After a busy spell timers run before sockets are read, and the reply may be there.
      const giveUp = (): void => {
        setImmediate(() => this.#pending.has(fail) && fail(new Error("no answer in time")));
      };
      let alarm = new Alarm(now() + timeout, giveUp);
      this.#pending.add(fail);
      void this.#ready.then(() => {
        if (this.#failure) return fail(this.#failure);
        if (blocksFor > 0) {
          alarm.cancel();
          alarm = new Alarm(now() + blocksFor + timeout, giveUp);
        }
        wasSent = true;
        this.#call(command).then((reply) => {
          finish();
          resolve(reply);
        }, fail);
      });
    });
  }

  onMessage(listener: (channel: string, message: string) => void): void {
    this.#redis.on("message", listener);
  }

  /** Closes our half and waits for the server to close its own, by when it has ended any wait. */
  async hangUp(timeout: number): Promise<void> {
    if (this.#redis.status !== "ready") return this.close();
    const alarm = new Alarm(now() + timeout, () => this.close());
    this.#redis.stream.end();
    await this.closed;
    alarm.cancel();
  }

  close(cause = new Error("the connection was closed")): void {
    if (this.#failure) return;
    this.#failure = cause;
    this.#redis.disconnect();
    for (const fail of this.#pending) fail(cause);
    this.#markClosed();
  }

  async #logIn({ login, db, clientName }: Endpoint): Promise<void> {
    await this.#redis.connect();
    // The alarms of requests and leases keep the process running. An idle socket must not.
    this.#redis.stream.unref();
    await Promise.all([
      login.length > 0 && this.#call(["auth", ...login]),
      db !== 0 && this.#call(["select", db]),
      clientName && this.#call(["client", "setname", clientName]).catch(ignore),
    ]);
  }

  async #call([name, ...args]: Command): Promise<Reply> {
    return (await this.#redis.call(name, args.map(String))) as Reply;
  }
}
