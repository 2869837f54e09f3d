// Sends one long wait as short requests, so that no proxy finds it idle and a frozen member shows.

import { Alarm, now, sleep } from "./clock.js";
import type { Command, Reply } from "./connection.js";
import { ignore } from "./errors.js";
import { Link, type Transport } from "./transport.js";

const SLICE = 3000;
/** A request that runs out loses its place, so the next joins it first, on a second connection. */
const OVERLAP = 1000;
export const LONGEST_BLOCK = SLICE + OVERLAP;
/** Of a wait beyond `maxWaits`, which has no connection to block on. */
const POLL_INTERVAL = 250;

export class Wait {
  /** The last request was refused well before its time was up. */
  wasCutShort = false;
  readonly #transport: Transport;
  readonly #signal: AbortSignal;
  #links?: [next: Link, other: Link];
  #earlier?: Promise<Reply>;

  constructor(transport: Transport, signal: AbortSignal) {
    this.#transport = transport;
    this.#signal = signal;
  }

  /** Sends the command with WAIT. Gives undefined when it is time to send it again. */
  async slice(command: Command, until: number, timeout: number): Promise<Reply | undefined> {
    const transport = this.#transport;
    if (!this.#links && transport.beginWait()) {
      this.#links = [new Link(transport), new Link(transport)];
    }
    if (!this.#links) {
      await sleep(Math.min(POLL_INTERVAL, until - now()), this.#signal);
      this.#signal.throwIfAborted();
      return transport.requests.send(command, timeout);
    }

    const sent = now();
    const blocksFor = Math.max(Math.ceil(Math.min(until - sent, LONGEST_BLOCK)), 0);
    const reply = this.#links[0].send([...command, "WAIT", blocksFor], timeout, blocksFor);
    try {
      const answer = await this.#race(reply, blocksFor < LONGEST_BLOCK ? Infinity : SLICE);
      this.wasCutShort = answer === null && now() - sent < blocksFor / 2;
      this.#earlier = answer === undefined ? reply : undefined;
      if (answer === undefined) this.#links.reverse();
      return answer;
    } catch (error) {
      this.#earlier = undefined;
      await this.#hangUp(this.#signal.aborted ? timeout : 0);
      throw error;
    }
  }

  end(): void {
    if (!this.#links) return;
    void this.#hangUp(0);
    this.#links = undefined;
    this.#transport.endWait();
  }

  /** The earlier request hears nothing that this one does not. Only its failure is news. */
  #race(reply: Promise<Reply>, ms: number): Promise<Reply | undefined> {
    let tidy = ignore;
    return new Promise<Reply | undefined>((resolve, reject) => {
      const alarm = new Alarm(now() + ms, () => resolve(undefined));
      const abort = (): void => reject(this.#signal.reason);
      this.#signal.addEventListener("abort", abort);
      tidy = () => {
        alarm.cancel();
        this.#signal.removeEventListener("abort", abort);
      };
      reply.then(resolve, reject);
      this.#earlier?.catch(reject);
    }).finally(tidy);
  }

  async #hangUp(timeout: number): Promise<void> {
    await Promise.all(this.#links?.map((link) => link.hangUp(timeout)) ?? []);
  }
}
