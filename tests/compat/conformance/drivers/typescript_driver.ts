// Serves the conformance suite's requests with the TypeScript package. See ../README.md.

import { createInterface } from "node:readline";
import * as leasehold from "../../../../clients/typescript/src/index.ts";

interface Request {
  id: number;
  op: string;
  name: string;
  names?: string[];
  ttl?: number;
  wait?: number;
  shared?: boolean;
  range?: [number, number];
  max_hold?: number;
  no_deadlock?: boolean;
  session?: number;
  limit: number;
  units: number;
  per: number;
  value?: string;
  request: number;
  lease: number;
  set?: number;
  add?: number;
  token: string;
}

class Cancelled extends Error {}

const KINDS: [new (...args: never[]) => Error, string][] = [
  [leasehold.NotAcquiredError, "not_acquired"],
  [leasehold.LeaseLostError, "lost"],
  [leasehold.UnavailableError, "unavailable"],
  [leasehold.AuthenticationError, "authentication"],
  [leasehold.PermissionError, "permission"],
  [leasehold.NotLeaseholdError, "not_leasehold"],
  [leasehold.DeadlockError, "deadlock"],
  [leasehold.SessionEndedError, "session_ended"],
  [leasehold.MaxHoldError, "max_hold"],
  [leasehold.NoRoomError, "no_room"],
  [leasehold.ClientClosedError, "cancelled"],
  [Cancelled, "cancelled"],
  [TypeError, "invalid"],
  [RangeError, "invalid"],
];

const client = new leasehold.Client(process.argv[2]!);
const leases = new Map<number, leasehold.Lease>();
const controllers = new Map<number, AbortController>();

function write(message: object): void {
  console.log(JSON.stringify(message, (_, it) => (typeof it === "bigint" ? String(it) : it)));
}

function keep(id: number, lease: leasehold.Lease): object {
  leases.set(id, lease);
  return { token: lease.token, owner: lease.owner };
}

function watch(id: number, lease: leasehold.Lease): object {
  const tell = (): void => write({ event: "lost", id });
  if (lease.signal.aborted) tell();
  else lease.signal.addEventListener("abort", tell);
  return keep(id, lease);
}

async function observe({ id, name }: Request, signal: AbortSignal): Promise<void> {
  try {
    for await (const leader of client.observe(name, { signal })) {
      write({ event: "leader", id, token: leader?.token ?? null, value: leader?.value ?? null });
    }
  } catch (error) {
    if (!signal.aborted) throw error;
  }
}

function reenter({ name, ttl }: Request): Promise<object> {
  const options = { ttl, reentrant: true };
  return client.withLock(name, options, async (outer) => {
    const inner = await client.withLock(name, options, (lease) => lease.token);
    return { outer: outer.token, inner, held_between: await outer.check() };
  });
}

async function perform(request: Request, signal: AbortSignal): Promise<unknown> {
  const { id, name, ttl, wait, shared, range, limit, units, per, value } = request;
  const session = leases.get(request.session ?? NaN) as leasehold.Session | undefined;
  const { max_hold: maxHold, no_deadlock: noDeadlock } = request;
  const options = { ttl, wait, signal, session, maxHold, noDeadlock };
  const lease = leases.get(request.lease) as leasehold.Reservation;
  switch (request.op) {
    case "lock":
      return watch(id, await client.lock(request.names ?? [], { ...options, shared, range }));
    case "semaphore":
      return watch(id, await client.semaphore(name, { ...options, limit, units }));
    case "session": {
      const opened = await client.session({ ttl, signal });
      return { ...watch(id, opened), name: opened.name };
    }
    case "campaign":
      return watch(id, await client.campaign(name, { ...options, value }));
    case "reserve":
      return keep(id, await client.reserve(name, { ...options, units }));
    case "rate_limit":
      return client.rateLimit(name, { limit, per, wait, signal });
    case "cancel":
      return controllers.get(request.request)?.abort(new Cancelled());
    case "held":
      return lease.held;
    case "check":
      return lease.check();
    case "release":
      return void (await lease.release());
    case "resize":
      return lease.resize(units);
    case "commit":
      return lease.commit();
    case "stock":
      if (request.set !== undefined) return client.setStock(name, request.set);
      return request.add === undefined ? client.stock(name) : client.addStock(name, request.add);
    case "reenter":
      return reenter(request);
    case "observe":
      return void observe(request, signal);
    case "info": {
      const { holders, waiters } = await client.info(name);
      return { holders: holders.map((it) => it.owner), waiters: waiters.map((it) => it.owner) };
    }
    case "list": {
      const names = [];
      for await (const summary of client.list()) names.push(summary.name);
      return names;
    }
    case "blocked":
      return (await client.blocked()).map((it) => it.name);
    case "history":
      return (await client.history()).map((it) => it.name);
    case "deadlocks":
      return (await client.deadlocks()).map(({ waits }) => waits.map((it) => it.owner));
    case "break":
      return client.breakLease(name, BigInt(request.token));
    default:
      throw new TypeError(`unknown op ${request.op}`);
  }
}

async function answer(request: Request): Promise<void> {
  const { id } = request;
  const controller = new AbortController();
  controllers.set(id, controller);
  try {
    write({ id, ok: (await perform(request, controller.signal)) ?? null });
  } catch (error) {
    const kind = KINDS.find(([type]) => error instanceof type)?.[1] ?? "server";
    write({ id, error: kind, message: (error as Error).message });
  }
}

createInterface({ input: process.stdin })
  .on("line", (line) => void answer(JSON.parse(line)))
  .on("close", () => void client.close());
