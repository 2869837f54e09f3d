// The one subscription on which all leases of a client hear their notices.

import { sleep } from "./clock.js";
import type { Command, Connection } from "./connection.js";
import { ignore } from "./errors.js";
import type { Transport } from "./transport.js";

/** Pings keep a proxy from closing the connection, and find a member that has frozen. */
const PING_INTERVAL = 3000;
const RECONNECT_PAUSE = 250;

/** Gets each event, and two of ours: `unsubscribed` and `subscribed` enclose a time with none. */
export type Listener = (event: string) => void;

export class Notices {
  readonly #transport: Transport;
  readonly #listeners = new Map<string, Listener>();
  #connection?: Connection;
  #isRunning = false;

  constructor(transport: Transport) {
    this.#transport = transport;
  }

  listen(key: string, token: bigint, listener: Listener): void {
    const channel = this.#channel(key, token);
    this.#listeners.set(channel, listener);
    if (this.#isRunning) this.#subscribe(channel);
    else void this.#run();
  }

  forget(key: string, token: bigint): void {
    const channel = this.#channel(key, token);
    if (this.#listeners.delete(channel)) this.#send(["unsubscribe", channel]).catch(ignore);
  }

  async #run(): Promise<void> {
    this.#isRunning = true;
    while (this.#listeners.size > 0 && !this.#transport.isClosed) {
      const { connection, passOver } = this.#transport.connect();
      const closed = new AbortController();
      void connection.closed.then(() => closed.abort());
      connection.onMessage((channel, message) => {
        this.#listeners.get(channel)?.(message.split(" ")[0]!);
      });
      this.#connection = connection;
      for (const channel of this.#listeners.keys()) this.#subscribe(channel);
      while (connection.isOpen) {
        await sleep(PING_INTERVAL, closed.signal, false);
        if (this.#listeners.size === 0) break;
        await this.#send(["ping"]).catch(ignore);
      }
      this.#connection = undefined;
      for (const listener of this.#listeners.values()) listener("unsubscribed");
      if (connection.isOpen) {
        connection.close();
      } else {
        passOver();
        await sleep(RECONNECT_PAUSE, undefined, false);
      }
    }
    this.#isRunning = false;
  }

  /** A user who may not subscribe learns of a loss from the next renewal. */
  #subscribe(channel: string): void {
    const tell = (): void => this.#listeners.get(channel)?.("subscribed");
    if (this.#connection) this.#send(["subscribe", channel]).then(tell, ignore);
  }

  async #send(command: Command): Promise<void> {
    await this.#connection?.send(command, this.#transport.timeout);
  }

  #channel(key: string, token: bigint): string {
    return `__holder@${this.#transport.db}__:${key}:${token}`;
  }
}
