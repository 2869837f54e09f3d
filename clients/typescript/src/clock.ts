// A clock and timers that count the time for which the machine was suspended.

import os from "node:os";

/** Node's timers stand still in a suspend, so we look this often for one that has just ended. */
const SUSPEND_POLL = 100;
/** setTimeout fires at once when it is given more. */
const LONGEST_TIMEOUT = 2 ** 31 - 1;

let suspended = -Infinity;

/**
 * Milliseconds from an arbitrary start. On Linux the monotonic clock leaves out a suspend, and the
 * uptime counts it but has steps of 10 ms. The largest gap seen between them gives both qualities.
 */
export function now(): number {
  // It is read first, so that a pause between the two readings is not taken for a suspend.
  const uptime = process.platform === "linux" ? os.uptime() * 1000 : 0;
  const monotonic = performance.now();
  suspended = Math.max(suspended, uptime - monotonic);
  return monotonic + suspended;
}

/** Calls back once, when `now()` has reached a time. */
export class Alarm {
  static readonly #pending = new Set<Alarm>();
  static #poll?: NodeJS.Timeout;
  #timer?: NodeJS.Timeout;

  /** Only an alarm with `ref` keeps the process running. */
  constructor(
    private readonly time: number,
    private readonly ring: () => void,
    private readonly ref = true,
  ) {
    Alarm.#pending.add(this);
    Alarm.#poll ??= Alarm.#watchForSuspend();
    this.#arm();
  }

  cancel(): void {
    clearTimeout(this.#timer);
    Alarm.#pending.delete(this);
  }

  #arm(): void {
    clearTimeout(this.#timer);
    const delay = Math.min(Math.max(Math.ceil(this.time - now()), 0), LONGEST_TIMEOUT);
    this.#timer = setTimeout(() => {
      if (now() < this.time) return this.#arm();
      this.cancel();
      this.ring();
    }, delay);
    if (!this.ref) this.#timer.unref();
  }

  static #watchForSuspend(): NodeJS.Timeout {
    now();
    let allowedFor = suspended;
    return setInterval(() => {
      now();
      if (Alarm.#pending.size === 0) {
        clearInterval(Alarm.#poll);
        Alarm.#poll = undefined;
      } else if (suspended > allowedFor + 1) {
        allowedFor = suspended;
        for (const alarm of Alarm.#pending) alarm.#arm();
      }
    }, SUSPEND_POLL).unref();
  }
}

/** Ends early, and without an error, when the signal is aborted. */
export function sleep(ms: number, signal?: AbortSignal, ref = true): Promise<void> {
  return new Promise((resolve) => {
    if (signal?.aborted) return resolve();
    const wake = (): void => {
      alarm.cancel();
      signal?.removeEventListener("abort", wake);
      resolve();
    };
    const alarm = new Alarm(now() + ms, wake, ref);
    signal?.addEventListener("abort", wake);
  });
}
