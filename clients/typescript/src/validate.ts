// Checks of arguments, for the callers that no type checker has seen too.

export function integer(what: string, value: number, least = 1): number {
  if (Number.isSafeInteger(value) && value >= least) return value;
  const bound = least === -Infinity ? "" : ` of at least ${least}`;
  throw new RangeError(`${what} must be an integer${bound}, not ${String(value)}`);
}

/** Rounds up, so that the server never counts less than the caller does. */
export function duration(what: string, ms: number): number {
  if (typeof ms === "number" && ms > 0 && ms <= Number.MAX_SAFE_INTEGER) return Math.ceil(ms);
  throw new RangeError(`${what} must be a positive number of milliseconds, not ${String(ms)}`);
}

/** A time that may also be 0 or Infinity. */
export function patience(what: string, ms: number): number {
  if (typeof ms === "number" && ms >= 0) return ms;
  throw new RangeError(`${what} must be 0 or more milliseconds, not ${String(ms)}`);
}

export function text(what: string, value: string): string {
  if (typeof value === "string" && value !== "") return value;
  throw new TypeError(`${what} must be a string that is not empty`);
}

export function range(ends: readonly (number | bigint)[]): [bigint, bigint] {
  const [start, end] = ends.map((it) =>
    typeof it === "bigint" ? it : BigInt(integer("an end of a range", it, -Infinity)),
  );
  if (start !== undefined && end !== undefined && start < end) return [start, end];
  throw new RangeError("a range must be [start, end], with start below end");
}
