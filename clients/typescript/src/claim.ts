// What one holding asks for, and the commands that act on it.

import { randomBytes } from "node:crypto";
import { hostname } from "node:os";
import type { Command } from "./connection.js";
import type { Session } from "./lease.js";
import type { LeaseOptions } from "./options.js";
import * as validate from "./validate.js";

const DEFAULT_TTL = 30_000;
/** A tied lease ends with its session, so its own TTL needs next to no renewing. */
const TIED_TTL = 24 * 60 * 60 * 1000;
const NAMES_PER_OWNER = 1000;

/** The words of LOCK.ACQUIRE that choose the kind of lease, such as SHARED. */
export type Kind = readonly (string | number | bigint)[];

export class Owner {
  readonly id: string;
  readonly #names = new Set<string>();

  constructor(value?: string) {
    const host = hostname().replaceAll(" ", "-");
    const id = `${host}:${process.pid}:${randomBytes(16).toString("hex")}`;
    this.id = value === undefined ? id : `${id} ${value}`;
  }

  /** The server would take a second request for a name as a repeat, and give both one lease. */
  use(names: readonly string[]): void {
    const used = names.find((name) => this.#names.has(name));
    if (used !== undefined) {
      throw new TypeError(`${used} can be asked for only once alongside the same lease`);
    }
    if (this.#names.size + names.length > NAMES_PER_OWNER) {
      throw new RangeError(`at most ${NAMES_PER_OWNER} names can be taken alongside one another`);
    }
    for (const name of names) this.#names.add(name);
  }
}

export interface Terms extends LeaseOptions {
  kind?: Kind;
  owner?: Owner;
  /** False for a reservation or a turn at a rate limit. */
  renews?: boolean;
}

export class Claim {
  /** As the caller gave them. */
  readonly names: readonly string[];
  /** As the server knows them. */
  readonly keys: readonly string[];
  readonly owner: Owner;
  readonly ttl: number;
  readonly wait: number;
  readonly renews: boolean;
  readonly session?: Session;
  readonly onWanted?: () => void;
  readonly acquire: Command;

  constructor(names: string | readonly string[], keyPrefix: string, terms: Terms) {
    const { kind = [], renews = true, session } = terms;
    this.names = listOf(names);
    this.keys = this.names.map((name) => keyPrefix + name);
    const cap = terms.maxHold === undefined ? null : validate.duration("maxHold", terms.maxHold);
    const ttl = validate.duration("ttl", terms.ttl ?? Math.min(DEFAULT_TTL, cap ?? Infinity));
    this.ttl = session && renews ? Math.min(TIED_TTL, cap ?? Infinity) : ttl;
    this.wait = validate.patience("wait", terms.wait ?? 0);
    this.renews = renews;
    this.session = session;
    this.onWanted = terms.onWanted;
    this.owner = terms.owner ?? terms.alongside?.holding.claim.owner ?? new Owner();
    this.owner.use(this.keys);
    this.acquire = this.#command("LOCK.ACQUIRE", [
      this.ttl,
      ...kind,
      ...(cap === null ? [] : ["MAXHOLD", cap]),
      ...(session ? ["SESSION", ...session.holding.claim.keys, session.token] : []),
      ...(terms.noDeadlock ? ["NODEADLOCK"] : []),
    ]);
  }

  toString(): string {
    return this.names.join(", ");
  }

  renew(token: bigint, ttl = this.ttl, units?: number): Command {
    return this.#command("LOCK.RENEW", [ttl, "TOKEN", token, ...(units ? ["UNITS", units] : [])]);
  }

  /** Without a token it also ends a grant that we never heard of. */
  release(token?: bigint): Command {
    return this.#command("LOCK.RELEASE", token === undefined ? [] : ["TOKEN", token]);
  }

  /** It names the units, since a late copy of a resize may have changed what the server holds. */
  commit(token: bigint, units: number): Command {
    return this.#command("LOCK.COMMIT", ["TOKEN", token, "UNITS", units]);
  }

  checks(token: bigint): Command[] {
    return this.keys.map((key) => ["LOCK.CHECK", key, this.owner.id, "TOKEN", token]);
  }

  #command(verb: string, words: Kind): Command {
    const [first, ...others] = this.keys;
    return [verb, first!, this.owner.id, ...words, ...others.flatMap((key) => ["ALSO", key])];
  }
}

export function listOf(names: string | readonly string[]): string[] {
  const list: string[] = Array.isArray(names) ? names : [names as string];
  if (list.length === 0) throw new TypeError("a lock needs at least one name");
  return [...new Set(list)].map((name) => validate.text("a name", name));
}
