// What the methods of a client take. All times are in milliseconds.

import type { ConnectionOptions } from "node:tls";
import type { Lease, Session } from "./lease.js";

export interface ClientOptions {
  /** For URLs that name no user. */
  username?: string;
  /** For URLs that hold no password. */
  password?: string;
  /** For `rediss://` URLs: the authorities to trust, a client certificate and so on. */
  tls?: ConnectionOptions;
  /** The longest that one try of a request may take. Default 2,000. */
  timeout?: number;
  /** How long a call goes on trying while no server answers. Default 5,000. */
  retryFor?: number;
  /** How many waits and observers may have connections of their own. Others poll. Default 256. */
  maxWaits?: number;
}

export interface WaitOptions {
  /** How long to queue. The default is 0, and `Infinity` is allowed. */
  wait?: number;
  /** Gives up the wait, leaving nothing held. It has no effect on a lease that was returned. */
  signal?: AbortSignal;
}

export interface LeaseOptions extends WaitOptions {
  /** How long the server keeps the lease after a renewal. Default 30,000, or `maxHold` if less. */
  ttl?: number;
  /** The server ends the lease this long after its grant at the latest. */
  maxHold?: number;
  /** The lease is lost with this session. A lock or a semaphore then has no use for `ttl`. */
  session?: Session;
  /** Fail with DeadlockError rather than close a cycle of waiting owners. */
  noDeadlock?: boolean;
  /** Share the owner of this lease. That is how the server can tell that one task wants both. */
  alongside?: Lease;
  /** Called when the lease is in the way of somebody's request. It is a hint, and may be missed. */
  onWanted?: () => void;
}

export interface LockOptions extends LeaseOptions {
  /** Other shared leases may hold the name too. */
  shared?: boolean;
  /** Lock only from `start` up to, and not including, `end`. */
  range?: readonly [start: number | bigint, end: number | bigint];
}

export interface WithLockOptions extends LockOptions {
  /** Inside the body of a re-entrant call for the same names, share that call's lease. */
  reentrant?: boolean;
}

export interface SemaphoreOptions extends LeaseOptions {
  /** How many units all holders may have together. */
  limit: number;
  /** Default 1. */
  units?: number;
}

export interface RateLimitOptions extends WaitOptions {
  /** At most this many turns are given in any `per` milliseconds. */
  limit: number;
  per: number;
}

export interface ReserveOptions extends LeaseOptions {
  /** Default 1. */
  units?: number;
}

export interface SessionOptions extends Pick<LeaseOptions, "ttl" | "maxHold" | "signal"> {
  /** The default is `session:` and the owner. */
  name?: string;
}

export interface CampaignOptions extends LeaseOptions {
  /** What observers are told about this candidate, such as its address. */
  value?: string;
}

export interface ListOptions {
  /** A glob pattern for the names. */
  match?: string;
  /** An owner, or the start of one and `*`. */
  owner?: string;
  /** A holder's address, or the start of one and `*`. */
  address?: string;
}

export interface ReportOptions {
  /** A glob pattern for the names. */
  match?: string;
  /** The most entries to return. Default 100. */
  count?: number;
}

export interface HistoryOptions extends ReportOptions {
  only?: "expiries" | "breaks";
}
