// The server's reports. Their fields are those of docs/leases.md, in camel case.

import type { Reply } from "./connection.js";

export interface Stock {
  stock: number;
  /** What is not reserved. */
  available: number;
}

export interface Summary {
  name: string;
  /** As TYPE gives it: `none` for a free name. */
  type: string;
  /** Of the oldest lease. */
  token: bigint | null;
  ageMs: number | null;
  holderCount: number;
  waiterCount: number;
  stock: number | null;
  available: number | null;
  nextEndMs: number | null;
  /** Only a session has it. */
  tiedCount?: number;
}

interface Request {
  kind: "exclusive" | "shared" | "limit" | "stock";
  units: number | null;
  range: [start: bigint, end: bigint] | null;
}

interface Origin {
  address: string | null;
  clientName: string | null;
  user: string | null;
}

/** Only a tied lease has them. They are null to a user who may not read the session. */
interface Tie {
  session?: string | null;
  sessionToken?: bigint | null;
}

export interface Holder extends Request, Origin, Tie {
  owner: string | null;
  token: bigint;
  ageMs: number;
  sinceRenewalMs: number;
  /** -1 with no TTL. */
  leftMs: number;
  maxHoldMs: number | null;
}

export interface Waiter extends Request, Origin, Tie {
  owner: string;
  ttlMs: number;
  waitedMs: number;
}

export interface LockInfo extends Summary {
  /** Oldest first, and at most 1,000. */
  holders: Holder[];
  /** In queue order, and at most 1,000. */
  waiters: Waiter[];
  blockedMs: number | null;
  sinceTryMs: number | null;
}

export interface BlockedName extends Summary, Origin {
  db: number;
  blockedMs: number | null;
  sinceTryMs: number | null;
  owner: string | null;
  sinceRenewalMs: number | null;
}

export interface DeadlockWait extends Request {
  owner: string;
  name: string;
  waitsFor: string;
  /** Null if `waitsFor` is ahead in the queue, and not a holder. */
  token: bigint | null;
  waitedMs: number;
}

export interface Deadlock {
  db: number;
  length: number;
  waits: DeadlockWait[];
}

export interface PastLease extends Origin {
  /** Null for a flush. */
  name: string | null;
  owner: string | null;
  token: bigint | null;
  event: "expired" | "broken" | "flushed";
  heldMs: number | null;
  agoMs: number;
  brokenBy: string | null;
  brokenByUser: string | null;
  reason: string | null;
  /** How many a flush ended. */
  leases?: number;
}

const NUMBER = /_ms$|_count$|^(stock|available|units|db|length|leases)$/;

/** Makes an object of a flat array of names and values. */
export function decode<T>(reply: Reply): T {
  const words = reply as Reply[];
  const fields: [string, unknown][] = [];
  for (let index = 0; index < words.length; index += 2) {
    const name = words[index] as string;
    const camelCase = name.replace(/_(.)/g, (_, letter: string) => letter.toUpperCase());
    fields.push([camelCase, decodeField(name, words[index + 1] ?? null)]);
  }
  return Object.fromEntries(fields) as T;
}

export function decodeAll<T>(reply: Reply): T[] {
  return (reply as Reply[]).map(decode<T>);
}

export function decodeStock([stock, available]: Reply[]): Stock {
  return { stock: Number(stock), available: Number(available) };
}

function decodeField(name: string, value: Reply): unknown {
  if (value === null) return null;
  if (name === "range") return (value as string[]).map(BigInt);
  if (Array.isArray(value)) return decodeAll(value);
  if (name.endsWith("token")) return BigInt(value);
  return NUMBER.test(name) ? Number(value) : value;
}
