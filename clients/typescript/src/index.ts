/// <reference lib="esnext.disposable" preserve="true" />
export { Client } from "./client.js";
export type { Leader } from "./election.js";
export {
  AuthenticationError,
  ClientClosedError,
  DeadlockError,
  LeaseholdError,
  LeaseLostError,
  MaxHoldError,
  NoRoomError,
  NotAcquiredError,
  NotLeaseholdError,
  PermissionError,
  ServerError,
  SessionEndedError,
  UnavailableError,
} from "./errors.js";
export type { Lease, Reservation, Session } from "./lease.js";
export type * from "./options.js";
export type {
  BlockedName,
  Deadlock,
  DeadlockWait,
  Holder,
  LockInfo,
  PastLease,
  Stock,
  Summary,
  Waiter,
} from "./reports.js";
