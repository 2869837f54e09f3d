// Runs a body under a lease, and lets calls inside that body share the lease on request.

import { AsyncLocalStorage } from "node:async_hooks";
import { LeaseLostError } from "./errors.js";
import type { Lease } from "./lease.js";

export type Body<T> = (lease: Lease) => T | PromiseLike<T>;

/** The bodies that run under one lease. The last to end releases it. */
export class Scope {
  readonly #lease: Lease;
  #bodies = 0;

  constructor(lease: Lease) {
    this.#lease = lease;
  }

  get isOpen(): boolean {
    return this.#bodies > 0;
  }

  /** A result that was reached after a loss is not to be trusted, so the loss is thrown. */
  async run<T>(body: Body<T>): Promise<T> {
    const lease = this.#lease;
    this.#bodies++;
    let result: T;
    let wasKept = true;
    try {
      if (!lease.held) throw lossOf(lease);
      result = await body(lease);
    } finally {
      if (--this.#bodies === 0) wasKept = await lease.release();
    }
    if (!wasKept || lease.signal.aborted) throw lossOf(lease);
    return result;
  }
}

function lossOf(lease: Lease): unknown {
  return lease.signal.reason ?? new LeaseLostError(`the lease on ${lease.name} has ended`);
}

interface Entry {
  client: object;
  /** The names and the kind of lease. */
  lock: string;
  scope: Scope;
}

const entered = new AsyncLocalStorage<readonly Entry[]>();

/** A callback would otherwise inherit the context of whichever task opened a socket or a timer. */
export function runAsStranger(callback: () => void): void {
  entered.run([], callback);
}

export async function runReentrant<T>(
  client: object,
  lock: string,
  acquire: () => Promise<Lease>,
  body: Body<T>,
): Promise<T> {
  // A callback can outlive the body that made it. It is then a stranger like any other.
  const open = entered.getStore()?.filter(({ scope }) => scope.isOpen) ?? [];
  const outer = open.find((entry) => entry.client === client && entry.lock === lock);
  if (outer) return outer.scope.run(body);
  const scope = new Scope(await acquire());
  return scope.run((lease) => entered.run([...open, { client, lock, scope }], body, lease));
}
